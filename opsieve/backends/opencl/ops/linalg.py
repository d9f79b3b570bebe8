import math

import numpy as np

from opsieve.backends.opencl.plan import Kernels, described, group_size
from opsieve.backends.opencl.tensor import Tensor, empty

__all__ = ["matmul"]

_KERNELS = Kernels("matmul.cl")


def matmul(input: Tensor, other: Tensor) -> Tensor:
    a = input if input.ndim > 1 else input.expand((1, *input.shape))
    b = other if other.ndim > 1 else other.expand((1, *other.shape)).permute((1, 0))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    out = empty(batch + (rows,) * (input.ndim > 1) + (columns,) * (other.ndim > 1), input.dtype)
    tile = math.isqrt(group_size())
    groups = math.prod(batch) * -(-rows // tile) * -(-columns // tile)
    tensors = described(out, a.expand((*batch, rows, inner)), b.expand((*batch, inner, columns)))
    _KERNELS.run("matmul", out.dtype, groups * tile**2, rows, inner, columns, tile, *tensors, lanes=tile**2)
    return out
