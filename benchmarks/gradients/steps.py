"""Steps that the kernels share, and stand-ins for what a kernel does with a raw pointer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.fused.kernel import blocks, row_sum

BLOCK = 16


def wide(x: Tensor) -> Tensor:
    """In float32, which the kernels compute in. float64 is kept, so that gradcheck can take differences."""
    return x if x.dtype == torch.float64 else x.float()


def rows(x: Tensor) -> Tensor:
    return wide(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])


def like(result: Tensor, x: Tensor) -> Tensor:
    return result.reshape(x.shape).to(x.dtype)


def row_mean(x: Tensor) -> Tensor:
    return row_sum(x) / x.shape[-1]


def column_sum(x: Tensor) -> Tensor:
    """Adds up one partial sum for each block of rows."""
    return row_sum(x.mT, BLOCK)[..., 0]


def product(a: Tensor, b: Tensor) -> Tensor:
    """Accumulates tiles in the operands' dtype."""
    total = a.new_zeros(a.shape[0], b.shape[1])
    for cut in blocks(a.shape[1], 2 * BLOCK):
        total += a[:, cut] @ b[cut]
    return total


def exponentials(x: Tensor) -> tuple[Tensor, Tensor]:
    """The greatest of each row, and the sum of the exponentials relative to it."""
    top = x.amax(-1, keepdim=True) if x.shape[-1] else x.new_zeros(*x.shape[:-1], 1)
    return top, row_sum(torch.exp(x - top))


def without_tail(length: int) -> slice:
    """What a grid covers if its size is rounded down, though never to zero."""
    return slice(max(length // BLOCK, 1) * BLOCK)


def as_if_contiguous(x: Tensor) -> Tensor:
    """What is read from the pointer without the strides. Memory past the end of the storage holds zeros."""
    left = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    memory = x.as_strided((max(min(left, x.numel()), 0),), (1,))
    return F.pad(memory, (0, x.numel() - len(memory))).view(x.shape)


def store(buffer: Tensor, result: Tensor) -> Tensor:
    """Writes over a contiguous `buffer`. As with a kernel's store, autograd's version counter does not see it."""
    return buffer.contiguous().data.copy_(result.reshape(buffer.shape))
