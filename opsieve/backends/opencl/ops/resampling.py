"""Ops that read images between their elements."""

import math
from collections.abc import Sequence

import numpy as np

from opsieve.backends.opencl.ops.windows import adaptive_avg_pool, volumes
from opsieve.backends.opencl.plan import Kernels, along, described, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case.dtypes import FLOAT32, is_float

_KERNELS = Kernels("resample.cl")
_RADII = {"nearest": 0, "nearest-exact": 0, "linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2, "lanczos": 3}


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes one axis after another, those that shrink first."""
    extents = np.array(input.shape[2:])
    factors = np.broadcast_to(scale_factor or 1, extents.shape)
    sizes = np.broadcast_to(size or extents * factors, extents.shape).astype(int)
    if mode == "area":
        return adaptive_avg_pool(len(sizes), input, sizes.tolist())
    if align_corners:
        steps = (extents - 1) / np.maximum(sizes - 1, 1) * (sizes > 1)
    else:
        is_copy = mode == "nearest" and (sizes == extents).all()
        steps = extents / sizes if size or recompute_scale_factor or is_copy else 1 / factors
    work, radius = working(input.dtype) if is_float(input.dtype) else FLOAT32, _RADII[mode]
    centred = mode != "nearest" and (antialias or not align_corners)
    x, order = input, np.argsort(sizes / extents).tolist()
    for axis in order:
        dim, n = axis + 2, int(sizes[axis])
        out = empty((*x.shape[:dim], n, *x.shape[dim + 1 :]), work if radius and axis != order[-1] else input.dtype)
        args = x.shape[dim], n, work.type(steps[axis]), radius, centred, antialias
        _KERNELS.run("resize", work, out.size, out.size, *args, *described(along(out, [dim]), along(x, [dim])))
        x = out
    return x


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    _, *points, rank = grid.shape
    out = empty([*input.shape[:2], *points], input.dtype)
    args = math.prod(points), rank, _RADII[mode], _KERNELS.codes[padding_mode], bool(align_corners)
    _KERNELS.run("warp", out.dtype, out.size, out.size, *args, *described(out, volumes(input, rank), grid))
    return out
