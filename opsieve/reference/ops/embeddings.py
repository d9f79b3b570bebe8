"""Ops that look up rows of a table. `max_norm` rewrites the table in torch, so calls with it are not judged."""

import math
from typing import Literal

import numpy as np

from opsieve.case.dtypes import FLOATS, INDICES, Array, DType
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.moves import Reduction, combined
from opsieve.reference.ops.scattering import require_positions, sample_positions
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded

_REDUCTIONS: dict[str, Reduction] = {"sum": "sum", "mean": "mean", "max": "amax"}


def _sample_lookup(g: Sampler, dtype: DType, min_rank: int, max_rank: int) -> Args:
    rows, width = g.shape(2, 2)
    shape = g.shape(min_rank, max_rank, least=int(min_rank == 2), beside=width)
    input = sample_positions(g, shape if rows else (0, *shape[1:]), rows)

    def padding_idx() -> int | None:
        if not rows or g.rarely():
            return None
        row = input.array.item(g.integer(0, input.size - 1)) if input.size and g.flag() else g.integer(0, rows - 1)
        return int(row - rows * g.flag())

    return {"input": input, "weight": g.tensor((rows, width), dtype), **g.options(padding_idx=padding_idx)}


def sample_embedding(g: Sampler) -> Args:
    return _sample_lookup(g, g.dtype(), 0, 4)


@op(sample_embedding, Is.RARE, auxiliary=["input"], home="F", batch=lambda args: args["input"].ndim)
def embedding(
    input: Array,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """`padding_idx` matters only to the gradient: its row is looked up like any other."""
    require(max_norm is None, "max_norm changes the weights in place, which a case cannot express")
    require(weight.ndim == 2, "the weights must have two axes")
    require(not padding_idx or -len(weight) <= padding_idx < len(weight), "padding_idx is out of range")
    require_positions(input, len(weight))
    bounded(input.shape + weight.shape[1:])
    return weight.take(input, 0)


def sample_embedding_bag(g: Sampler) -> Args:
    options = g.options(offsets=lambda: None, mode=lambda: g.choice(list(_REDUCTIONS)), include_last_offset=g.flag)
    rank = 1 if "offsets" in options and not g.rarely() else 2
    args = _sample_lookup(g, g.dtype(), rank, rank)
    input, weight = args["input"], args["weight"]
    if rank == 1:
        (bags,) = g.shape(1, 1, least=min(input.size, 1), beside=max(weight.shape[1], input.size // 8))
        cuts = np.sort(sample_positions(g, (bags + 1,), input.size + 1).array)
        cuts[-1] = cuts[-1] if g.rarely() else input.size
        cuts[0] = 0
        offsets = cuts if options.get("include_last_offset") else cuts[:-1]
        options["offsets"] = g.holding(offsets.astype(g.choice(INDICES) if g.rarely() else input.dtype))
    if options.get("mode") == "sum":
        options |= g.options(per_sample_weights=lambda: g.tensor(input.shape, weight.dtype))
    return args | options


def _bounds(input: Array, offsets: Array | None, include_last_offset: bool) -> Array:
    """Where in the flat input each bag starts, and where the last one ends."""
    if offsets is None:
        require(input.ndim == 2 and input.shape[1], "without offsets, the input's rows are the bags, and not empty")
        return np.arange(0, input.size + 1, input.shape[1])
    require(input.ndim == 1 and offsets.ndim == 1, "the input and its offsets must have one axis")
    require_positions(offsets, input.size + 1)
    bounds = offsets if include_last_offset else np.append(offsets, input.size)
    require(bounds.size and bounds[0] == 0 and (np.diff(bounds) >= 0).all(), "offsets must ascend from zero")
    return bounds


@op(sample_embedding_bag, dtypes=FLOATS, aten=["_embedding_bag"], auxiliary=["input", "offsets"], home="F")
def embedding_bag(
    input: Array,
    weight: Array,
    offsets: Array | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: Literal["sum", "mean", "max"] = "mean",
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array | Real:
    """Rows at `padding_idx` are left out, of a mean's count too. An empty bag gives zeros."""
    require(mode in _REDUCTIONS, f"unknown mode {mode!r}")
    require(mode != "max" or not (sparse or scale_grad_by_freq), "max takes neither sparse nor scale_grad_by_freq")
    require(weight.dtype in FLOATS, "the weights must be floats")
    rows, dtype = embedding(input.reshape(-1), weight, padding_idx, max_norm), weight.dtype
    bounds = _bounds(input, offsets, include_last_offset)
    shape = bounded((len(bounds) - 1, weight.shape[1]))
    used = np.arange(bounds[-1])
    if padding_idx is not None:
        require(len(weight), "padding_idx is out of range")
        used = used[input.reshape(-1)[used] != padding_idx % len(weight)]
    terms = real(rows[used], dtype)
    if per_sample_weights is not None:
        scales = per_sample_weights
        require(mode == "sum", "per_sample_weights need the mode sum")
        require(scales.shape == input.shape and scales.dtype == dtype, "there must be one weight for each index")
        terms = terms * real(scales.reshape(-1, 1)[used], dtype)
    targets = np.arange(math.prod(shape)).reshape(shape)[bounds.searchsorted(used, "right") - 1]
    return combined(np.zeros(shape, dtype), targets.reshape(-1), terms.select(np.ravel), _REDUCTIONS[mode], False)
