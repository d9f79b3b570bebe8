import math
from typing import Any

import numpy as np

from opsieve.backends.opencl.ops.arguments import optional, scalar
from opsieve.backends.opencl.plan import Kernels, along, described, group_size
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case import Shape

_KERNELS = Kernels("matmul.cl")


def transposed(matrices: Tensor) -> Tensor:
    """The view with the last two axes swapped. A vector stays as it is."""
    return along(matrices, [-2])


def _broadcast(a: Tensor, b: Tensor) -> tuple[Shape, Tensor, Tensor]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return batch, a.expand(batch + a.shape[-2:]), b.expand(batch + b.shape[-2:])


def _tiled(kernel: str, out: Tensor, a: Tensor, b: Tensor, *rest: Any, sizes: Shape = ()) -> Tensor:
    """`a` and `b` hold equally many matrices. `sizes` are given where their rows or columns span several axes."""
    (*batch, rows, inner, columns), tile = sizes or (*a.shape, b.shape[-1]), math.isqrt(group_size())
    groups = math.prod(batch) * -(-rows // tile) * -(-columns // tile)
    args = rows, inner, columns, tile, *described(out, a, b), *rest
    _KERNELS.run(kernel, out.dtype, groups * tile**2, *args, lanes=tile**2)
    return out


def multiply_into(
    out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None, alpha: float = 1, beta: float = 1, sizes: Shape = ()
) -> Tensor:
    """Writes alpha * (a @ b) + beta * bias, where `a` and `b` hold equally many matrices."""
    factors = scalar(alpha, out.dtype), scalar(0 if bias is None else beta, out.dtype)
    return _tiled("matmul", out, a, b, *optional(bias, out), *factors, sizes=sizes)


def _product(input: Tensor, other: Tensor, bias: Tensor | None = None, alpha: float = 1, beta: float = 1) -> Tensor:
    batch, a, b = _broadcast(
        input if input.ndim > 1 else input.expand((1, *input.shape)),
        other if other.ndim > 1 else transposed(other.expand((1, *other.shape))),
    )
    out = empty(batch + input.shape[-2:-1] + other.shape[1:][-1:], input.dtype)
    return multiply_into(out, a, b, bias, alpha, beta)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    return _product(input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product(input, mat2)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return _product(mat1, mat2, input, alpha, beta)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _product(input, transposed(weight), bias)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Every mode subtracts first, which is the more accurate way."""
    batch, a, b = _broadcast(x1, transposed(x2))
    out = empty((*batch, x1.shape[-2], x2.shape[-2]), x1.dtype)
    return _tiled("distances", out, a, b, scalar(p, out.dtype), False)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    out = empty((math.comb(input.shape[0], 2),), input.dtype)
    return _tiled("distances", out, input, transposed(input), scalar(p, out.dtype), True)
