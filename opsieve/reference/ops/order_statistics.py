"""Ops that pick the greatest, least or middle element along axes. NaN wins over every number, and 0 ties with -0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import BOOL, INT64, NUMBERS, Array, cast, comparable, is_float
from opsieve.errors import require
from opsieve.reference.bounds.expected import Exact, Expected, Range, points, same
from opsieve.reference.op import Is, op
from opsieve.reference.ops.extrema import maximum, minimum
from opsieve.reference.ops.operands import tensors
from opsieve.reference.ops.reductions import one_or_all, sample_axis, sample_dims
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import Dims, axes, axis

Picked = Expected | tuple[Expected, Array | Expected]


def _filled(g: Sampler, shape: Shape, dim: Dims) -> Tensor:
    """A tensor of about this shape, with something to pick along `dim`."""
    over = axes(dim, len(shape))
    return g.tensor(tuple(extent or int(place in over) for place, extent in enumerate(shape)), g.dtype())


def _require_elements(input: Array, over: Shape) -> None:
    require(all(input.shape[place] for place in over), "an empty axis has no element to pick")


def _extreme(pick: np.ufunc, input: Array, over: Shape, keepdim: bool) -> Exact:
    _require_elements(input, over)
    return Exact(cast(pick.reduce(comparable(input), over, keepdims=keepdim), input.dtype), signed_zero=False)


def _first(find: Callable[..., Array], input: Array, dim: int | None, keepdim: bool) -> Array:
    over = one_or_all(dim, input.ndim)
    _require_elements(input, over)
    return np.asarray(find(comparable(input), over[0] if len(over) == 1 else None, keepdims=keepdim), INT64)


def sample_amax(g: Sampler) -> Args:
    shape = g.shape()
    options = g.options(dim=lambda: sample_dims(g, len(shape)), keepdim=g.flag)
    return {"input": _filled(g, shape, options.get("dim")), **options}


@op(sample_amax, Is.REDUCTION | Is.PICKING | Is.WITH_OUT, fold="max")
def amax(input: Array, dim: Dims = (), keepdim: bool = False) -> Exact:
    return _extreme(np.maximum, input, axes(dim, input.ndim), keepdim)


@op(sample_amax, Is.REDUCTION | Is.PICKING | Is.WITH_OUT, fold="min")
def amin(input: Array, dim: Dims = (), keepdim: bool = False) -> Exact:
    return _extreme(np.minimum, input, axes(dim, input.ndim), keepdim)


def sample_argmax(g: Sampler) -> Args:
    shape = g.shape()
    options = g.options(dim=lambda: None if g.rarely() else g.dim(len(shape)), keepdim=g.flag)
    return {"input": _filled(g, shape, options.get("dim")), **options}


@op(sample_argmax, Is.REDUCTION | Is.POSITION, dtypes=NUMBERS, fold="max")
def argmax(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The first of tied positions. Without `dim`, in the flattened input."""
    require(input.dtype != BOOL, "argmax takes no bools")
    return _first(np.argmax, input, dim, keepdim)


@op(sample_argmax, Is.REDUCTION | Is.POSITION, dtypes=NUMBERS, fold="min")
def argmin(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The first of tied positions. Without `dim`, in the flattened input."""
    require(input.dtype != BOOL, "argmin takes no bools")
    return _first(np.argmin, input, dim, keepdim)


def sample_max(g: Sampler) -> Args:
    if g.rarely() and g.options(other=lambda: None):
        return tensors(g)
    shape = g.shape()
    options = sample_axis(g, len(shape))
    return {"input": _filled(g, shape, options.get("dim")), **options}


def _with_position(pick: np.ufunc, find: Callable[..., Array], input: Array, dim: int | None, keepdim: bool) -> Picked:
    require(dim is not None or not keepdim, "keepdim needs a dim")
    values = _extreme(pick, input, one_or_all(dim, input.ndim), keepdim)
    return values if dim is None else (values, _first(find, input, dim, keepdim))


@op(sample_max, Is.REDUCTION | Is.PICKING, name="max", fold="max")
def greatest(input: Array, dim: int | None = None, keepdim: bool = False, other: Array | None = None) -> Picked:
    """Of the whole input; or along `dim`, with the first position of each; or of each element and `other`'s."""
    if other is None:
        return _with_position(np.maximum, np.argmax, input, dim, keepdim)
    require(dim is None and not keepdim, "other excludes dim and keepdim")
    return maximum(input, other)


@op(sample_max, Is.REDUCTION | Is.PICKING, name="min", fold="min")
def least(input: Array, dim: int | None = None, keepdim: bool = False, other: Array | None = None) -> Picked:
    """Of the whole input; or along `dim`, with the first position of each; or of each element and `other`'s."""
    if other is None:
        return _with_position(np.minimum, np.argmin, input, dim, keepdim)
    require(dim is None and not keepdim, "other excludes dim and keepdim")
    return minimum(input, other)


@dataclass(slots=True)
class AnyTie(Expected):
    """Any position at which `tied` holds. Its shape is the output's, then the axis of positions."""

    tied: Array

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        inside = (got >= 0) & (got < self.tied.shape[-1])
        return np.asarray(inside & np.take_along_axis(self.tied, np.where(inside, got, 0)[..., None], -1)[..., 0])

    def ranges(self, index: Shape) -> list[Range]:
        return points(np.flatnonzero(self.tied[index]))


def sample_median(g: Sampler) -> Args:
    shape, dtype = g.shape(), g.dtype()
    options = sample_axis(g, len(shape))
    if not options and is_float(dtype):
        return {"input": g.tensor(shape, dtype)}
    return {"input": _filled(g, shape, options.get("dim")), **options}


@op(sample_median, Is.REDUCTION, dtypes=NUMBERS, aten=[])
def median(input: Array, dim: int | None = None, keepdim: bool = False) -> Picked:
    """The lower of two middle values. With `dim`, also any position of each."""
    require(input.dtype != BOOL, "median takes no bools")
    require(dim is not None or not keepdim, "keepdim needs a dim")
    if dim is None and not input.size and is_float(input.dtype):
        return Exact(cast(np.nan, input.dtype))
    over = one_or_all(dim, input.ndim)
    _require_elements(input, over)
    rows = comparable(input.reshape(-1) if dim is None or not over else np.moveaxis(input, over[0], -1))
    rows = np.expand_dims(rows, over) if keepdim else rows
    ordered = np.sort(rows)
    last = ordered[..., -1]
    middle = np.where(last != last, last, ordered[..., (rows.shape[-1] - 1) // 2])
    values = Exact(cast(middle, input.dtype), signed_zero=False)
    if dim is None:
        return values
    tied = same(rows, middle[..., None])
    return values, AnyTie(np.asarray(tied.argmax(-1), INT64), tied)


def sample_cummax(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    return {"input": input, "dim": g.dim(input.ndim)}


def _running(pick: np.ufunc, input: Array, dim: int) -> tuple[Exact, Array]:
    along, x = axis(dim, input.ndim), np.atleast_1d(comparable(input))
    best = pick.accumulate(x, along)
    places: Array = np.indices(x.shape, INT64, sparse=True)[along]
    latest = np.maximum.accumulate(np.where(same(x, best), places, 0), along)
    return Exact(cast(best.reshape(input.shape), input.dtype), signed_zero=False), latest.reshape(input.shape)


@op(sample_cummax, Is.ALONG_DIM, aten=[])
def cummax(input: Array, dim: int) -> tuple[Exact, Array]:
    """The greatest element so far, and the last of its positions."""
    return _running(np.maximum, input, dim)


@op(sample_cummax, Is.ALONG_DIM, aten=[])
def cummin(input: Array, dim: int) -> tuple[Exact, Array]:
    """The least element so far, and the last of its positions."""
    return _running(np.minimum, input, dim)
