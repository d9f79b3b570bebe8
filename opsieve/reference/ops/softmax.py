"""Ops that normalize exponentials along an axis."""

import numpy as np

from opsieve.errors import require
from opsieve.reference import accuracy, dtypes
from opsieve.reference.dtypes import FLOATS, Array, DType, is_float
from opsieve.reference.op import op
from opsieve.reference.real import Real, converted
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import axis
from opsieve.reference.sums import summed


def sample_softmax(g: Sampler) -> Args:
    options = g.options(dtype=lambda: g.dtype(FLOATS))
    input = g.tensor(g.shape(), g.dtype(dtypes.ALL if options else FLOATS))
    return {"input": input, "dim": g.dim(input.ndim), **options}


@op(sample_softmax, dtypes=FLOATS, aten=["_softmax"])
def softmax(input: Array, dim: int, dtype: DType | None = None) -> Real:
    along = axis(dim, input.ndim)
    dtype = input.dtype if dtype is None else dtype
    require(is_float(dtype), "softmax needs floats")
    x = converted(np.atleast_1d(input), dtype)
    if x.value.size:
        peak = x.select(lambda v: np.maximum.reduce(v, along, keepdims=True))
        # A kernel may subtract a running maximum and rescale whenever that rises, so its roundings
        # are not ours: allow their worst case, and one rescaling per distinct value in the row.
        shifted = x.corners(np.subtract, peak).widened(lambda v: x.work.unit * abs(v))
        weights = shifted.map(lambda v: np.minimum(v, 0)).exp()
        rises = np.count_nonzero(np.diff(np.sort(x.value, along), axis=along), along, keepdims=True)
        total = summed(lambda v: np.add.reduce(v, along, keepdims=True), _rescaled(weights, rises))
        x = _rescaled(weights, np.minimum(rises, 1)).times_reciprocal(total)
    return x.select(lambda v: v.reshape(input.shape))


def _rescaled(weights: Real, times: Array) -> Real:
    """Allows for being multiplied by an exponential, `times` times."""
    work = weights.work
    ulps = accuracy.ulps("exp", work) + 0.5
    growth = np.expm1(times * (2 * work.unit * ulps))
    return weights.widened(lambda v: (v * growth + times * ulps * work.tiny) * (v != 0))
