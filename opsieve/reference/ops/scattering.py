"""Ops that read or write along one axis, at the positions that an index tensor holds."""

import math
from typing import Literal, get_args

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import BOOL, INDICES, Array, DType, Operand, Scalar, cast, is_float
from opsieve.errors import require
from opsieve.reference.bounds.expected import AnyWrite
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.moves import Reduction, combined, moved, require_fits, sample_fill
from opsieve.reference.ops.views import with_extent
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import axis, bounded

_REDUCTIONS: tuple[Reduction, ...] = get_args(Reduction)


def sample_positions(g: Sampler, shape: Shape, extent: int) -> Tensor:
    return g.tensor(shape, g.choice(INDICES), Domain((0, max(extent - 1, 0))))


def require_positions(index: Array, extent: int) -> None:
    """Unlike x[index], ops with an index for one axis take no negative positions."""
    require(index.dtype in INDICES, "the index must be int32 or int64")
    require(((index >= 0) & (index < extent)).all(), "an index is out of range")


def _sample_length(g: Sampler, shape: Shape, along: int) -> int:
    """How many positions to name along an axis."""
    if not shape[along] or g.rarely():
        return shape[along]
    return g.shape(1, 1, beside=math.prod(n or 1 for n in with_extent(shape, along, 1)))[0]


def _sample_elements(g: Sampler, dtype: DType) -> Args:
    """An input, a dim, and an index that names a position for each of its own elements."""
    input = g.tensor(g.shape(), dtype)
    dim, extents = g.dim(input.ndim), input.shape or (1,)
    shape = extents if g.flag() else tuple(g.integer(min(n, 1), n) for n in extents)
    shape = with_extent(shape, dim % len(shape), _sample_length(g, extents, dim % len(shape)))
    if shape == (1,) and g.flag():
        shape = ()
    return {"input": input, "dim": dim, "index": sample_positions(g, shape, extents[dim])}


def positions(shape: Shape, dim: int, index: Array) -> Array:
    """The flat position that each element of `index` names. A 0-d tensor counts as having one axis."""
    along, shape, index = axis(dim, len(shape)), shape or (1,), np.atleast_1d(index)
    if not index.size:  # torch then looks at neither its shape nor its dtype
        return np.empty(0, int)
    require(index.ndim == len(shape), "the index must have the input's rank")
    require(_within(with_extent(index.shape, along, 0), shape), "the index is larger than the input on another axis")
    require_positions(index, shape[along])
    places: list[Array] = [*np.indices(index.shape, sparse=True)]
    places[along] = index
    return np.ravel_multi_index(tuple(places), shape).reshape(-1)


def _within(shape: Shape, outer: Shape) -> bool:
    return len(shape) == len(outer) and all(n <= m for n, m in zip(shape, outer, strict=True))


def sample_gather(g: Sampler) -> Args:
    return _sample_elements(g, g.dtype())


@op(sample_gather, Is.PICKING | Is.WITH_OUT, auxiliary=["index"])
def gather(input: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    return input.reshape(-1)[positions(input.shape, dim, index)].reshape(index.shape)


def _sample_writes(g: Sampler, dtype: DType) -> Args:
    args = _sample_elements(g, dtype)
    shape = args["index"].shape
    if shape and g.flag():  # only the corner under the index is read
        along = g.integer(0, len(shape) - 1)
        shape = with_extent(shape, along, shape[along] + 1) if math.prod(shape) <= 128 else shape
    return {**args, "src": g.tensor(shape, dtype)}


def _written(input: Array, index: Array, src: Array) -> Array:
    """The elements of `src` that lie under the index."""
    require(src.dtype == input.dtype, "src must have the input's dtype")
    if not index.size:
        return np.empty(0, src.dtype)
    shape, src = index.shape or (1,), np.atleast_1d(src)
    require(_within(shape, src.shape), "src must have the index's rank, and be no smaller")
    return src[tuple(map(slice, shape))].reshape(-1)


def sample_scatter(g: Sampler) -> Args:
    dtype = g.dtype()
    scalar = g.flag() and g.flag()
    args = {**_sample_elements(g, dtype), "src": sample_fill(g, dtype)} if scalar else _sample_writes(g, dtype)
    return args | (g.options(reduce=lambda: g.choice(["add", "multiply"])) if g.flag() else {})


@op(sample_scatter, Is.IN_PLACE, auxiliary=["index"])
def scatter(
    input: Array, dim: int, index: Array, src: Operand, reduce: Literal["add", "multiply"] | None = None
) -> Array | Real | AnyWrite:
    require(reduce in (None, "add", "multiply"), f"unknown reduce {reduce!r}")
    targets, dtype = positions(input.shape, dim, index), input.dtype

    def write(old: Array, new: Array) -> Array:
        result = old.flatten()
        result[targets] = new
        return result.reshape(input.shape)

    written: Array | Real
    if isinstance(src, np.ndarray):
        written = _written(input, index, src)
        if not reduce:
            return AnyWrite(write(input, written), targets, written)
    else:
        require_fits(src, dtype)
        if not reduce:
            return moved(write, dtype, input, src)
        written = (real if is_float(dtype) else cast)(np.full(targets.size, src), dtype)
    return combined(input, targets, written, "sum" if reduce == "add" else "prod")


def sample_scatter_add(g: Sampler) -> Args:
    return _sample_writes(g, g.dtype())


@op(sample_scatter_add, Is.IN_PLACE, auxiliary=["index"])
def scatter_add(input: Array, dim: int, index: Array, src: Array) -> Array | Real:
    return scatter_reduce(input, dim, index, src, "sum")


def sample_scatter_reduce(g: Sampler) -> Args:
    dtype = g.dtype()
    reduce = g.choice([name for name in _REDUCTIONS if name != "mean" or dtype != BOOL])
    return {**_sample_writes(g, dtype), "reduce": reduce, **g.options(include_self=g.flag)}


@op(sample_scatter_reduce, Is.IN_PLACE, auxiliary=["index"])
def scatter_reduce(
    input: Array, dim: int, index: Array, src: Array, reduce: Reduction, include_self: bool = True
) -> Array | Real:
    """A mean of integers is rounded down."""
    require(reduce in _REDUCTIONS, f"unknown reduce {reduce!r}")
    return combined(input, positions(input.shape, dim, index), _written(input, index, src), reduce, include_self)


def sample_index_select(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    dim, extents = g.dim(input.ndim), input.shape or (1,)
    length = _sample_length(g, extents, dim % input.ndim) if input.ndim else 1
    index = sample_positions(g, () if length == 1 and g.flag() else (length,), extents[dim])
    return {"input": input, "dim": dim, "index": index}


@op(sample_index_select, Is.PICKING | Is.WITH_OUT | Is.RARE, auxiliary=["index"])
def index_select(input: Array, dim: int, index: Array) -> Array:
    along = axis(dim, input.ndim)
    require(index.ndim <= 1, "the index must have at most one axis")
    require_positions(index, input.shape[along] if input.ndim else 1)
    if not input.ndim:
        require(index.size == 1, "a 0-d tensor takes exactly one index")
        return input
    bounded(with_extent(input.shape, along, index.size))
    return input.take(index.reshape(-1), along)


def sample_index_add(g: Sampler) -> Args:
    args = sample_index_select(g)
    input = args["input"]
    shape = with_extent(input.shape, args["dim"] % input.ndim, args["index"].size) if input.ndim else ()
    return {**args, "source": g.tensor(shape, input.dtype), **g.options(alpha=lambda: sample_fill(g, input.dtype))}


@op(sample_index_add, Is.IN_PLACE, aten=[], auxiliary=["index"])
def index_add(input: Array, dim: int, index: Array, source: Array, alpha: Scalar = 1) -> Array | Real:
    dtype, targets = input.dtype, index_select(np.arange(input.size).reshape(input.shape), dim, index)
    require(source.dtype == dtype and source.shape == targets.shape, "source must be like the indexed part of input")
    require_fits(alpha, dtype)
    terms: Array | Real = source.reshape(-1)
    if alpha != 1:
        convert = real if is_float(dtype) else cast
        terms = convert(source.reshape(-1), dtype) * convert(alpha, dtype)
    return combined(input, targets.reshape(-1), terms, "sum")
