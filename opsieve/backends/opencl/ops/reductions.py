import math

from opsieve.backends.opencl.ops.folds import Dims, axes, reduce_into, reduced_shape, row_length, scan_into
from opsieve.backends.opencl.ops.maps import compared, mapped
from opsieve.backends.opencl.plan import along, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case.dtypes import BOOL, FLOAT32, INT64, UINT8, DType, is_float


def _reduce(
    fold: str, input: Tensor, dim: Dims, keepdim: bool, dtype: DType, centres: Tensor | None = None, less: float = 0
) -> Tensor:
    """A fold that averages divides by the count `less` this much."""
    over = axes(input, dim)
    out, n = empty(reduced_shape(input, over, keepdim), dtype), row_length(input, over)
    reduce_into((out, None), fold, input, over, dtype, centres, max(n - less, 0) if n else 0)
    return out


def _total_dtype(input: Tensor, dtype: DType | None) -> DType:
    if dtype is not None:
        return dtype
    return input.dtype if is_float(input.dtype) else INT64


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return _reduce("sum", input, dim, keepdim, _total_dtype(input, dtype))


def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return _reduce("product", input, dim, keepdim, _total_dtype(input, dtype))


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return _reduce("mean", input, dim, keepdim, _total_dtype(input, dtype))


def _truth(fold: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    over = [] if dim in ((), []) else axes(input, dim)
    out = empty(reduced_shape(input, over, keepdim), UINT8 if input.dtype == UINT8 else BOOL)
    reduce_into((out, None), fold, input, over, BOOL)
    return out


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth("greatest", input, dim, keepdim)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth("product", input, dim, keepdim)


def vector_norm(
    input: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    dtype = input.dtype if dtype is None else dtype
    work = working(dtype)
    sizes = mapped("abs", work, input) if ord else compared("ne", input, 0)
    if fold := {0: "sum", 1: "sum", math.inf: "greatest", -math.inf: "least"}.get(ord):
        return mapped("copy", dtype, _reduce(fold, sizes, dim, keepdim, work))
    if ord == 2:
        return mapped("sqrt", dtype, sum(mapped("mul", work, sizes, sizes), dim, keepdim))
    return mapped("pow", dtype, sum(mapped("pow", work, sizes, ord), dim, keepdim), 1 / ord)


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    norms = vector_norm(input, p, dim, True, working(input.dtype))
    return mapped("div", input.dtype, input, mapped("maximum", norms.dtype, norms, eps))


def _spread(fold: str, input: Tensor, dim: Dims, unbiased: bool, keepdim: bool, correction: float | None) -> Tensor:
    means = mean(input, dim, dtype=working(input.dtype))
    return _reduce(fold, input, dim, keepdim, input.dtype, means, unbiased * (1 if correction is None else correction))


def var(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = 1
) -> Tensor:
    return _spread("var", input, dim, unbiased, keepdim, correction)


def std(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = 1
) -> Tensor:
    return _spread("std", input, dim, unbiased, keepdim, correction)


def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    dtype = input.dtype if is_float(input.dtype) else FLOAT32
    peaks = _reduce("greatest", input, dim, keepdim, working(dtype))
    return _reduce("logsumexp", input, dim, keepdim, dtype, peaks)


def scan(out: Tensor, x: Tensor, n: int) -> None:
    """Writes the running sums of each `n` consecutive elements of `x` to `out`."""
    scan_into((out, None), "sum", (x, None), n)


def _cumulative(fold: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    out, x = empty(input.shape, _total_dtype(input, dtype)), along(input, [dim])
    scan_into((along(out, [dim]), None), fold, (x, None), x.shape[-1])
    return out


def cumsum(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _cumulative("sum", input, dim, dtype)


def cumprod(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _cumulative("product", input, dim, dtype)


def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    return _cumulative("logaddexp", input, dim, None)
