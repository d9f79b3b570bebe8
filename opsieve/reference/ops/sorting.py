"""Ops that order elements. NaN is the greatest value, and 0 ties with -0."""

import numpy as np

from opsieve.case.dtypes import BOOL, INT64, NUMBERS, Array, comparable
from opsieve.errors import require
from opsieve.reference.bounds.expected import Expected, Positions, Ranked
from opsieve.reference.op import Is, op
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import axis

Ranking = tuple[Array | Expected, Array | Expected]


def _ranking(
    input: Array, dim: int, descending: bool, *, stable: bool, k: int | None = None, ordered: bool = True
) -> Ranking:
    """The first `k` values in order, and their positions."""
    along = axis(dim, input.ndim)
    if not input.ndim:
        return input, np.zeros((), INT64)
    keys, length = comparable(input), input.shape[along]
    if descending:  # reversing twice keeps ties in their order
        order = length - 1 - np.flip(np.argsort(np.flip(keys, along), along, kind="stable"), along)
    else:
        order = np.argsort(keys, along, kind="stable")
    order = order[(slice(None),) * along + (slice(k),)]
    values = np.take_along_axis(input, order, along)
    if stable:
        return values, order
    ranked = Ranked(values, along, ordered)
    return ranked, Positions(order, input, ranked)


def sample_sort(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    return {"input": input, **g.options(dim=lambda: g.dim(input.ndim), descending=g.flag, stable=g.flag)}


@op(sample_sort, Is.ALONG_DIM | Is.UNSIGNED)
def sort(input: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Ranking:
    return _ranking(input, dim, descending, stable=stable)


@op(sample_sort, Is.ALONG_DIM | Is.UNSIGNED, aten=[])
def argsort(input: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Array | Expected:
    return sort(input, dim, descending, stable)[1]


def sample_topk(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    options = g.options(dim=lambda: g.dim(input.ndim), largest=g.flag, sorted=g.flag)
    k = g.integer(0, input.shape[options.get("dim", -1)]) if input.ndim else 1
    return {"input": input, "k": k, **options}


@op(sample_topk, Is.ALONG_DIM, dtypes=NUMBERS)
def topk(input: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranking:
    require(input.dtype != BOOL, "topk takes no bools")
    least, most = (0, input.shape[axis(dim, input.ndim)]) if input.ndim else (1, 1)
    require(type(k) is int and least <= k <= most, "k is out of range")
    return _ranking(input, dim, largest, stable=False, k=k, ordered=sorted)
