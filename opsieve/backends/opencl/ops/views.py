"""Each op copies its view, so that the device has written the result."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from opsieve.backends.opencl.ops.maps import REMAP, as_bits, assign, flat
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case import dense_strides
from opsieve.case.dtypes import INT64, DType

__all__ = [
    "as_strided", "clone", "diagonal", "expand", "flip", "narrow", "permute", "select", "slice", "split", "squeeze",
    "unsqueeze", "view",
]  # fmt: skip


def listed(numbers: int | Sequence[int]) -> Sequence[int]:
    return [numbers] if isinstance(numbers, int) else numbers


def sliced(tensor: Tensor, dim: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    """The view of `start:end:step` along one axis."""
    shape, strides, places = list(tensor.shape), list(tensor.strides), range(tensor.shape[dim])[start:end:step]
    shape[dim], strides[dim] = len(places), strides[dim] * step
    return tensor.view(shape, strides, tensor.offset + places.start * tensor.strides[dim])


def selected(tensor: Tensor, dim: int, index: int) -> Tensor:
    """The view at one place along an axis, without that axis."""
    shape, strides = list(tensor.shape), list(tensor.strides)
    offset = tensor.offset + index % shape.pop(dim) * strides.pop(dim)
    return tensor.view(shape, strides, offset)


def inserted(shape: Sequence[int], dim: int, extent: int) -> list[int]:
    axis = dim % (len(shape) + 1)
    return [*shape[:axis], extent, *shape[axis:]]


def reshaped(input: Tensor, shape: Sequence[int]) -> Tensor:
    return clone(input).view(shape, dense_strides(shape), 0)


def clone(input: Tensor) -> Tensor:
    return assign(empty(input.shape, input.dtype), input)


def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    return clone(input.view(size, stride, input.offset if storage_offset is None else storage_offset))


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    corner = sliced(input, dim2 if offset > 0 else dim1, abs(offset), None)
    others = [axis for axis in range(input.ndim) if axis not in (dim1 % input.ndim, dim2 % input.ndim)]
    x = corner.permute([*others, dim1, dim2])
    return clone(x.view([*x.shape[:-2], min(x.shape[-2:])], [*x.strides[:-2], sum(x.strides[-2:])], x.offset))


def expand(input: Tensor, size: Sequence[int]) -> Tensor:
    return clone(input.expand([input.shape[axis] if n == -1 else n for axis, n in enumerate(size, -len(size))]))


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    return clone(input.permute(dims))


def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims if input.ndim else ():
        input = sliced(input, dim, None, None, -1)
    return clone(input)


def slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return clone(sliced(input, dim, start, end, step))


def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    if not isinstance(start, Tensor):
        return slice(sliced(input, dim, start, None), dim, 0, length)
    x = sliced(input, dim, 0, length)
    out = empty(x.shape, x.dtype)
    args = *flat(as_bits(out), as_bits(x), start), input.shape[dim], input.strides[dim]
    REMAP.run("slide", INT64, out.size, out.size, *args)
    return out


def select(input: Tensor, dim: int, index: int) -> Tensor:
    return clone(selected(input, dim, index))


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    extent, sizes = tensor.shape[dim], split_size_or_sections
    ends = [*range(sizes, extent, sizes or 1), extent] if isinstance(sizes, int) else itertools.accumulate(sizes)
    return tuple(slice(tensor, dim, start, end) for start, end in itertools.pairwise([0, *ends]))


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    axes = range(input.ndim) if dim is None else [place % (input.ndim or 1) for place in listed(dim)]
    return reshaped(input, [n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return reshaped(input, inserted(input.shape, dim, 1))


def view(input: Tensor, size: Sequence[int] | DType) -> Tensor:
    if not isinstance(size, np.dtype):
        return reshaped(input, [input.size // -math.prod(size) if n == -1 else n for n in size])
    shape = (*input.shape[:-1], *(n * input.dtype.itemsize // size.itemsize for n in input.shape[-1:]))
    return Tensor(clone(input).block, size, shape, dense_strides(shape))
