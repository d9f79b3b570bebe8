"""Ops that add or multiply elements along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from opsieve.case import Shape, Tensor, dtypes
from opsieve.case.dtypes import BOOL, FLOAT64, FLOATS, INT64, NUMBERS, UINT8, Array, DType, cast, is_float
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.products import Fold, multiplied
from opsieve.reference.bounds.real import Real, converted, real
from opsieve.reference.bounds.sums import Linear, summed
from opsieve.reference.op import Is, op
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import Dims, axes, axis

LONG_PRODUCT = 32  # factors


def sample_dims(g: Sampler, rank: int) -> Dims:
    """One dim, or a list of distinct dims in any order."""
    if not g.flag():
        return g.dim(rank)
    left, chosen = list(range(rank or 1)), []
    for _ in range(0 if g.rarely() else g.integer(1, len(left))):
        chosen.append(g.dim(rank, left.pop(g.choice(range(len(left))))))
    return tuple(chosen)


def _input_and_dtype(g: Sampler, shape: Shape, among: Sequence[DType]) -> tuple[Tensor, Args]:
    """An input, and perhaps a `dtype` keyword that it can be converted to."""
    source, targets = g.dtype(), [dtype for dtype in g.allowed(among) if dtype in among]
    options = g.options(dtype=lambda: g.choice(targets)) if targets else {}
    target = options.get("dtype", source)
    domain = ANY
    if is_float(source) and dtypes.is_integer(target):  # undefined out of range; half of it leaves room to round
        low, high = dtypes.limits(target)
        domain = Domain((low // 2, high // 2))
    return g.tensor(shape, source, domain), options


def _converted(input: Array, dtype: DType) -> Array | Real:
    """The input in `dtype`. Integers come as int64, whose sums and products wrap to those of any other."""
    if is_float(dtype):
        return converted(input, dtype)
    if is_float(input.dtype) and dtype != BOOL:
        low, high = dtypes.limits(dtype)
        whole = np.trunc(cast(input, FLOAT64))
        require(((low <= whole) & (whole < high + 1)).all(), f"a value is outside the range of {dtype}")
    return cast(cast(input, dtype), INT64)


def _result_dtype(input: Array, dtype: DType | None) -> DType:
    require(dtype not in dtypes.RARE, f"torch does not add or multiply in {dtype}")
    return dtype if dtype is not None else input.dtype if is_float(input.dtype) else INT64


def _added(add_up: Linear, input: Array, dtype: DType | None) -> Array | Real:
    dtype = _result_dtype(input, dtype)
    x = _converted(input, dtype)
    return summed(add_up, x) if isinstance(x, Real) else cast(add_up(x), dtype)


def _multiplied(fold: Fold, input: Array, dtype: DType | None) -> Array | Real:
    dtype = _result_dtype(input, dtype)
    x = _converted(input, dtype)
    return multiplied(fold, x) if isinstance(x, Real) else cast(fold(np.multiply, x), dtype)


def sample_axes(g: Sampler, rank: int) -> Args:
    """`dim` and `keepdim`, for an op that takes the second only beside the first."""
    dim = g.options(dim=lambda: None if g.rarely() else sample_dims(g, rank))
    return dim | (g.options(keepdim=g.flag) if dim else {})


def sample_axis(g: Sampler, rank: int) -> Args:
    """The same, where `dim` is a single axis."""
    dim = g.options(dim=lambda: g.dim(rank))
    return dim | (g.options(keepdim=g.flag) if dim else {})


def one_or_all(dim: int | None, rank: int) -> Shape:
    """The axes removed by a reduction that takes no list of dims."""
    return axes(None if dim is None else axis(dim, rank), rank)


def sample_sum(g: Sampler) -> Args:
    input, dtype = _input_and_dtype(g, g.shape(), dtypes.ALL)
    return {"input": input, **sample_axes(g, input.ndim), **dtype}


@op(sample_sum, Is.REDUCTION | Is.ADDING | Is.UNSIGNED, fold="sum")
def sum(input: Array, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Array | Real:
    over = axes(dim, input.ndim)
    return _added(lambda x: np.sum(x, over, keepdims=keepdim), input, dtype)


def sample_cumsum(g: Sampler) -> Args:
    input, dtype = _input_and_dtype(g, g.shape(), dtypes.NUMBERS)
    return {"input": input, "dim": g.dim(input.ndim), **dtype}


@op(sample_cumsum, Is.ALONG_DIM | Is.ADDING | Is.WRITING | Is.UNSIGNED, destinations=NUMBERS, fold="cumsum")
def cumsum(input: Array, dim: int, dtype: DType | None = None) -> Array | Real:
    along = axis(dim, input.ndim)
    require(dtype is None or dtype != BOOL, "cumsum cannot give bools")
    return _added(lambda x: np.cumsum(x, along).reshape(input.shape), input, dtype)


def sample_mean(g: Sampler) -> Args:
    dtype = g.options(dtype=lambda: g.dtype(FLOATS))
    input = g.tensor(g.shape(), g.dtype(dtypes.ALL if dtype else FLOATS))
    return {"input": input, **sample_axes(g, input.ndim), **dtype}


@op(sample_mean, Is.REDUCTION | Is.ADDING, dtypes=FLOATS, fold="mean")
def mean(input: Array, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Real | Between:
    over, dtype = axes(dim, input.ndim), _result_dtype(input, dtype)
    require(is_float(dtype), "mean needs floats")
    count = math.prod(input.shape[place] for place in over)

    def average(x: Real) -> Real:
        return summed(lambda v: np.sum(v, over, keepdims=keepdim), x).times_reciprocal(count)

    return or_overflowed(average, real(input, dtype))  # unlike sum, it need not round its input to `dtype`


def _factors(g: Sampler, shape: Shape, dim: int | None, among: Sequence[DType]) -> Args:
    """Free values overflow or underflow in a long product, which hides any fault: most long ones stay near ±1."""
    input, dtype = _input_and_dtype(g, shape, among)
    count = math.prod(shape[place] for place in one_or_all(dim, len(shape)))
    free = count <= LONG_PRODUCT or (g.rarely() and (count <= LONG_PRODUCT**2 or g.rarely()))
    if not free and is_float(dtype.get("dtype", input.dtype)):
        centre = -1 if dtypes.limits(input.dtype)[0] and g.flag() else 1
        reach = LONG_PRODUCT / 2 / count if is_float(input.dtype) else 0
        input = g.tensor(shape, input.dtype, Domain((centre - reach, centre + reach)))
    return {"input": input, **dtype}


def sample_prod(g: Sampler) -> Args:
    shape = g.shape()
    options = sample_axis(g, len(shape))
    return _factors(g, shape, options.get("dim"), dtypes.ALL) | options


@op(sample_prod, Is.REDUCTION | Is.UNSIGNED)
def prod(input: Array, dim: int | None = None, keepdim: bool = False, dtype: DType | None = None) -> Array | Real:
    require(dim is not None or not keepdim, "keepdim needs a dim")
    over = one_or_all(dim, input.ndim)
    return _multiplied(lambda f, x: np.asarray(f.reduce(x, over, keepdims=keepdim)), input, dtype)


def sample_cumprod(g: Sampler) -> Args:
    shape = g.shape()
    dim = g.dim(len(shape))
    return _factors(g, shape, dim, dtypes.NUMBERS) | {"dim": dim}


@op(sample_cumprod, Is.ALONG_DIM | Is.WRITING | Is.UNSIGNED, aten=[], destinations=NUMBERS)
def cumprod(input: Array, dim: int, dtype: DType | None = None) -> Array | Real:
    along = axis(dim, input.ndim)
    require(dtype is None or dtype != BOOL, "cumprod cannot give bools")
    return _multiplied(lambda f, x: f.accumulate(np.atleast_1d(x), along).reshape(input.shape), input, dtype)


def _sample_truths(usual: bool, g: Sampler) -> Args:
    shape, dtype = g.shape(), g.dtype()
    options = g.options(dim=lambda: None if g.rarely() else sample_dims(g, len(shape)), keepdim=g.flag)
    if g.flag() or 0 in shape:
        return {"input": g.tensor(shape, dtype), **options}
    # Among free values nearly every row has both truths, so that missing one element would not show.
    values = g.tensor(shape, dtype, Domain(nonzero=True)).array.copy() if usual else np.zeros(shape, dtype)
    values.flat[g.integer(0, values.size - 1)] = 0 if usual else g.tensor((), dtype).array
    return {"input": g.holding(values), **options}


def _declare_truth(name: Literal["any", "all"], fold: Callable[..., Array], **details: Any) -> None:
    @op(partial(_sample_truths, name == "all"), Is.REDUCTION | Is.RARE, name=name, fold=name, **details)
    def truth(input: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        """Unlike in other reductions, an empty list of dims means none. uint8 gives uint8."""
        over = () if dim == () else axes(dim, input.ndim)
        return cast(fold(cast(input, BOOL), over, keepdims=keepdim), UINT8 if input.dtype == UINT8 else BOOL)


_declare_truth("any", np.any)
_declare_truth("all", np.all, aten=[])
