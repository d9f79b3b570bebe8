"""Ops that combine elements along axes."""

from collections.abc import Sequence

import numpy as np

from opsieve.errors import require
from opsieve.reference import dtypes
from opsieve.reference.case import Tensor
from opsieve.reference.dtypes import BOOL, INT64, Array, DType, cast, comparable, is_float
from opsieve.reference.expected import Exact
from opsieve.reference.op import op
from opsieve.reference.real import Real, converted
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import Dims, Shape, axes, axis
from opsieve.reference.sums import Linear, summed


def _dims(g: Sampler, rank: int) -> Dims:
    """One dim, or a list of distinct dims in any order."""
    if not g.flag():
        return g.dim(rank)
    left, chosen = list(range(rank or 1)), []
    for _ in range(0 if g.rarely() else g.integer(1, len(left))):
        chosen.append(g.dim(rank, left.pop(g.choice(range(len(left))))))
    return tuple(chosen)


def _input_and_dtype(g: Sampler, shape: Shape, among: Sequence[DType]) -> tuple[Tensor, Args]:
    """An input, and perhaps a `dtype` keyword that it can be converted to."""
    source, targets = g.dtype(), g.allowed(among)
    options = g.options(dtype=lambda: g.choice(targets)) if targets else {}
    target = options.get("dtype", source)
    domain = ANY
    if is_float(source) and target in dtypes.INTEGERS:  # undefined out of range; half of it leaves room to round
        low, high = dtypes.limits(target)
        domain = Domain((low // 2, high // 2))
    return g.tensor(shape, source, domain), options


def _added(add_up: Linear, input: Array, dtype: DType | None) -> Array | Real:
    if dtype is None:
        dtype = input.dtype if is_float(input.dtype) else INT64
    if is_float(dtype):
        return summed(add_up, converted(input, dtype))
    if is_float(input.dtype) and dtype != BOOL:
        low, high = dtypes.limits(dtype)
        whole = np.trunc(input.astype(np.longdouble))
        require(((low <= whole) & (whole <= high)).all(), f"a value is outside the range of {dtype}")
    return cast(add_up(cast(cast(input, dtype), INT64)), dtype)


def sample_sum(g: Sampler) -> Args:
    input, dtype = _input_and_dtype(g, g.shape(), dtypes.ALL)
    dim = g.options(dim=lambda: None if g.rarely() else _dims(g, input.ndim))
    return {"input": input, **dim, **(g.options(keepdim=g.flag) if dim else {}), **dtype}


@op(sample_sum)
def sum(input: Array, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Array | Real:
    over = axes(dim, input.ndim)
    return _added(lambda x: np.sum(x, over, keepdims=keepdim), input, dtype)


def sample_amax(g: Sampler) -> Args:
    shape = g.shape()
    options = g.options(dim=lambda: _dims(g, len(shape)), keepdim=g.flag)
    over = axes(options.get("dim"), len(shape))
    shape = tuple(max(extent, 1) if place in over else extent for place, extent in enumerate(shape))
    return {"input": g.tensor(shape, g.dtype()), **options}


@op(sample_amax)
def amax(input: Array, dim: Dims = (), keepdim: bool = False) -> Exact:
    over = axes(dim, input.ndim)
    require(all(input.shape[place] for place in over), "an empty axis has no maximum")
    greatest = np.max(comparable(input), over, keepdims=keepdim)
    return Exact(cast(greatest, input.dtype), signed_zero=False)  # 0 and -0 tie


def sample_cumsum(g: Sampler) -> Args:
    input, dtype = _input_and_dtype(g, g.shape(), dtypes.NUMBERS)
    return {"input": input, "dim": g.dim(input.ndim), **dtype}


@op(sample_cumsum)
def cumsum(input: Array, dim: int, dtype: DType | None = None) -> Array | Real:
    along = axis(dim, input.ndim)
    require(dtype is None or dtype != BOOL, "cumsum cannot give bools")
    return _added(lambda x: np.cumsum(x, along).reshape(input.shape), input, dtype)
