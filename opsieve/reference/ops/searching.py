"""Ops that find where values fall in an ascending sequence."""

import math
from typing import Any

import numpy as np

from opsieve.case import Shape, dtypes
from opsieve.case.dtypes import BOOL, FLOATS, INDICES, INT32, INT64, Array, DType, Operand, cast, comparable
from opsieve.case.storage import HUGE
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between, expect
from opsieve.reference.op import op
from opsieve.reference.ops.reductions import cumsum
from opsieve.reference.sampler import Args, Domain, Sampler

ASCENDING = Domain(ascending=True)


def _queries(g: Sampler, batch: Shape) -> Any:
    """Values to look up: a row per batch entry, or without a batch, any tensor or a scalar."""
    if batch:
        return g.tensor(batch + g.shape(1, 1, beside=math.prod(batch)), g.dtype())
    return g.number() if g.rarely() else g.tensor(g.shape(), g.dtype())


def sample_searchsorted(g: Sampler) -> Args:
    shape = g.shape(1) if g.flag() else g.shape(1, 1)
    options = g.options(out_int32=g.flag, right=g.flag, sorter=g.flag)
    options |= g.options(side=lambda: "right" if options.get("right") else g.choice(["left", "right"]))
    if options.pop("sorter", False):
        require(math.prod(shape) <= HUGE, "the order of a huge sequence is too long to list")
        sequence = g.tensor(shape, g.dtype())
        options["sorter"] = g.holding(np.argsort(comparable(sequence.array), kind="stable"))
    else:
        sequence = g.tensor(shape, g.dtype(), ASCENDING)
    return {"sorted_sequence": sequence, "input": _queries(g, shape[:-1]), **options}


@op(sample_searchsorted, dtypes=dtypes.NUMBERS, aten=[], auxiliary=["sorter"])
def searchsorted(
    sorted_sequence: Array,
    input: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    require(side in (None, "right") or (side == "left" and not right), "side and right disagree")
    require(sorted_sequence.ndim, "the sequence needs an axis")
    batch, length = sorted_sequence.shape[:-1], sorted_sequence.shape[-1]
    require(not batch or np.shape(input)[:-1] == batch, "the sequence and the values differ in their leading axes")
    dtype = dtypes.result_type(sorted_sequence, input)
    require(dtype != BOOL, "bools cannot be searched")
    if sorter is not None:
        require(sorter.dtype == INT64 and sorter.shape == sorted_sequence.shape, "the sorter must match the sequence")
        require((np.sort(sorter) == np.arange(length)).all(), "the sorter is not a permutation")
        sorted_sequence = np.take_along_axis(sorted_sequence, sorter, -1)
    sequence, values = comparable(cast(sorted_sequence, dtype)), comparable(cast(input, dtype))
    before, after = sequence[..., :-1], sequence[..., 1:]
    require(((before <= after) | (after != after)).all(), "the sequence is not ascending")
    found = np.empty(values.shape, INT32 if out_int32 else INT64)
    for row in np.ndindex(batch):
        found[row] = sequence[row].searchsorted(values[row], "right" if right or side == "right" else "left")
    return found


def sample_bucketize(g: Sampler) -> Args:
    boundaries = g.tensor(g.shape(1, 1), g.dtype(), ASCENDING)
    return {"input": _queries(g, ()), "boundaries": boundaries, **g.options(out_int32=g.flag, right=g.flag)}


@op(sample_bucketize, dtypes=dtypes.NUMBERS, aten=[], batch=lambda args: getattr(args["input"], "ndim", 0))
def bucketize(input: Operand, boundaries: Array, out_int32: bool = False, right: bool = False) -> Array:
    require(boundaries.ndim == 1, "the boundaries must have one axis")
    return searchsorted(boundaries, input, out_int32, right)


def sample_multinomial(g: Sampler) -> Args:
    batch, vocab = g.shape(2, 2, least=1)
    (count,) = g.shape(1, 1, beside=max(vocab // 8, 1))
    greatest = g.choice([1.0, 2.0 ** (2 - vocab.bit_length())])  # the second makes rows sum to about one
    return {
        "prob": g.tensor((batch, vocab), g.dtype(), Domain((0, min(greatest, 1.0)))),
        "uniform_sample": g.tensor((count, 1), g.dtype(), Domain((0, 1))),
        "sample_indices": g.tensor((count, 1), g.choice(INDICES), Domain((0, batch - 1))),
        **g.options(dtype=lambda: g.choice(INDICES)),
    }


def torch_multinomial(torch: Any, prob: Any, uniform_sample: Any, sample_indices: Any, dtype: Any = None) -> Any:
    cdf = torch.cumsum(prob, 1)[sample_indices[:, 0]]
    picked = torch.searchsorted(cdf, uniform_sample, right=True)
    return picked.clamp(max=prob.shape[1] - 1).to(dtype or torch.int64)


@op(sample_multinomial, dtypes=FLOATS, aten=[], auxiliary=["sample_indices", "dtype"], composed=torch_multinomial)
def multinomial_from_uniform(
    prob: Array, uniform_sample: Array, sample_indices: Array, dtype: DType = INT64
) -> Between:
    """For each u, the first index whose cumulative probability exceeds it, in the row that u names.

    Rows need not sum to one. A u at or past its row's total gives the last index.
    """
    require(prob.ndim == 2 and prob.shape[1], "prob must have shape (batch, vocab), with vocab above zero")
    require(
        uniform_sample.shape == sample_indices.shape and uniform_sample.shape[1:] == (1,),
        "samples and indices must have shape (n, 1)",
    )
    require(prob.dtype in FLOATS and uniform_sample.dtype in FLOATS, "prob and the samples must be floats")
    require(sample_indices.dtype in INDICES and dtype in INDICES, "indices must be int32 or int64")
    rows, u = sample_indices[:, 0], cast(uniform_sample[:, 0], dtypes.FLOAT64)
    require((np.isfinite(comparable(prob)) & (prob >= 0)).all(), "a probability is negative or not finite")
    require(((u >= 0) & (u <= 1)).all(), "a sample is outside [0, 1]")
    require(((rows >= 0) & (rows < len(prob))).all(), "a row index is out of range")

    # A kernel may compare with the sums as accumulated, or as rounded to prob's dtype.
    sums = cumsum(prob, 1)
    assert not isinstance(sums, np.ndarray)
    rounded = expect(sums)
    assert isinstance(rounded, Between)
    highest = np.maximum.accumulate(np.maximum(sums.high, rounded.high), axis=1)
    lowest = np.minimum.accumulate(np.minimum(sums.low, rounded.low)[:, ::-1], axis=1)[:, ::-1]
    picks = np.empty((3, len(u)), dtype)
    order = np.argsort(rows)
    distinct, starts = np.unique(rows[order], return_index=True)
    for row, samples in zip(distinct, np.split(order, starts[1:]), strict=False):
        for pick, cdf in zip(picks, (sums.value, highest, lowest), strict=True):
            pick[samples] = cdf[row, :-1].searchsorted(u[samples], "right")
    return Between(*picks[:, :, None])
