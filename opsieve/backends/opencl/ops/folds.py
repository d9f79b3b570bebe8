"""Plans reductions and scans. A `fold` names a way to combine elements, in kernels/fold.h or kernels/reduce.cl."""

import math
from collections.abc import Sequence
from typing import Any

from opsieve.backends.opencl.ops.arguments import scalar
from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import DTYPE_CODES, Tensor, empty
from opsieve.case import Shape
from opsieve.case.dtypes import INT64, DType

_KERNELS = {name: Kernels(f"{name}.cl") for name in ("reduce", "scan")}
_PER_LANE = 16  # elements that a lane combines by itself

Dims = int | Sequence[int] | None
Entries = tuple[Tensor, Tensor | None]  # values, and where in its row each came from


def entries(shape: Sequence[int], dtype: DType) -> tuple[Tensor, Tensor]:
    return empty(shape, dtype), empty(shape, INT64)


def axes(input: Tensor, dim: Dims) -> list[int]:
    """The axes that `dim` names, in order. Naming none means all."""
    dims = [dim] if isinstance(dim, int) else dim or range(input.ndim)
    return sorted(dim % input.ndim for dim in dims) if input.ndim else []


def row_length(input: Tensor, over: Sequence[int]) -> int:
    return math.prod(input.shape[axis] for axis in over)


def reduced_shape(input: Tensor, over: Sequence[int], keepdim: bool) -> Shape:
    return tuple(1 if axis in over else n for axis, n in enumerate(input.shape) if keepdim or axis not in over)


def _sections(n: int) -> int:
    return max(-(-n // (team_width(n) * _PER_LANE)), 1)


def _launch(kernel: str, fold: str, dtype: DType, rows: int, n: int, out: Entries, x: Entries, *rest: Any) -> None:
    (results, places), (elements, origins) = out, x
    kernels, sections, width = _KERNELS[kernel], _sections(n), team_width(n)
    plan = rows, n, sections, width, width * _PER_LANE, kernels.codes[fold]
    convert = DTYPE_CODES[dtype if origins is None else working(dtype)]  # partial results are not rounded
    tensors = *described(results), places, *described(elements), origins
    kernels.run(kernel, dtype, rows * sections * width, *plan, convert, *tensors, *rest)


def reduce_into(
    out: Entries,
    fold: str,
    input: Tensor,
    over: Sequence[int],
    dtype: DType,
    centres: Tensor | None = None,
    divisor: float = 1,
) -> None:
    """Combines the input, converted to `dtype`, over these axes. `out` and `centres` are contiguous."""
    x: Entries = along(input, over), None
    rows, n = out[0].size, row_length(input, over)
    while x is not out:
        sections = _sections(n)
        totals = out if sections == 1 else entries((rows, sections), working(dtype))
        _launch("reduce", fold, dtype, rows, n, totals, x, centres, scalar(divisor, dtype))
        x, n = totals, sections


def scan_into(out: Entries, fold: str, x: Entries, n: int) -> None:
    """Writes the running combinations of each `n` consecutive elements. `out` may be `x`."""
    if not x[0].size:
        return
    rows, sections, dtype = x[0].size // n, _sections(n), out[0].dtype
    carries: Sequence[Tensor | None] = None, None
    if sections > 1:
        carries = totals = entries((rows, sections), working(dtype))
        _launch("reduce", fold, dtype, rows, n, totals, x, None, scalar(1, dtype))
        scan_into(totals, fold, totals, sections)
    _launch("scan", fold, dtype, rows, n, out, x, *carries)
