import math
from collections.abc import Sequence

from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import DTYPE_CODES, Tensor, empty
from opsieve.reference.dtypes import FLOATS, INT64, DType

__all__ = ["amax", "cumsum", "softmax", "sum"]

_REDUCE, _SCAN = Kernels("reduce.cl"), Kernels("scan.cl")
_PER_LANE = 16  # elements that a lane combines by itself, before the tree

Dims = int | Sequence[int] | None


def _reduce(input: Tensor, dim: Dims, keepdim: bool, dtype: DType, maximum: bool) -> Tensor:
    dims = [dim] if isinstance(dim, int) else dim or range(input.ndim)
    gone = sorted(dim % input.ndim for dim in dims) if input.ndim else []
    shape = [1 if axis in gone else n for axis, n in enumerate(input.shape) if keepdim or axis not in gone]
    out, x, n = empty(shape, dtype), along(input, gone), math.prod(input.shape[axis] for axis in gone)
    rows, convert = out.size, dtype
    while x is not out:
        width = team_width(n)
        span = width * _PER_LANE
        sections = max(-(-n // span), 1)
        target = out if sections == 1 else empty((rows, sections), working(dtype))
        args = rows, n, sections, width, span, *described(target, x), DTYPE_CODES[convert], maximum
        _REDUCE.run("reduce", dtype, rows * sections * width, *args)
        x, n, convert = target, sections, working(dtype)
    return out


def _sum_dtype(input: Tensor, dtype: DType | None) -> DType:
    if dtype is not None:
        return dtype
    return input.dtype if input.dtype in FLOATS else INT64


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return _reduce(input, dim, keepdim, _sum_dtype(input, dtype), maximum=False)


def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return _reduce(input, dim, keepdim, input.dtype, maximum=True)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    out, x = empty(input.shape, input.dtype if dtype is None else dtype), along(input, [dim])
    if n := x.shape[-1]:
        rows, width = x.size // n, team_width(n)
        _REDUCE.run("softmax", out.dtype, rows * width, rows, n, width, *described(along(out, [dim]), x))
    return out


def scan(out: Tensor, x: Tensor, n: int) -> None:
    """Writes the running sums of each `n` consecutive elements of `x` to `out`."""
    if not x.size:
        return
    rows, width, dtype = x.size // n, team_width(n), out.dtype
    sections = -(-n // width)
    totals = empty((rows, sections), working(dtype))
    partial = out if sections == 1 else empty((rows, n), working(dtype))
    args = rows, n, sections, width, *described(partial), totals, *described(x), DTYPE_CODES[dtype]
    _SCAN.run("scan_sections", dtype, rows * sections * width, *args)
    if sections > 1:
        carries = empty(totals.shape, totals.dtype)
        scan(carries, totals, sections)
        _SCAN.run("add_carries", dtype, x.size, x.size, n, sections, width, *described(out), partial, carries)


def cumsum(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    out, x = empty(input.shape, _sum_dtype(input, dtype)), along(input, [dim])
    scan(along(out, [dim]), x, x.shape[-1])
    return out
