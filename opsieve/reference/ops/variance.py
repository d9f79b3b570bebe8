"""Ops that measure the spread of elements along axes."""

import math

import numpy as np

from opsieve.case.dtypes import FLOATS, Array, is_float
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.moments import mean_and_variance
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.reductions import sample_dims
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import Dims, axes


def sample_var(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    options = g.options(dim=lambda: None if g.rarely() else sample_dims(g, input.ndim))
    count = math.prod(input.shape[place] for place in axes(options.get("dim"), input.ndim))
    corrections = [0, 1, 0, 2, -1, 0.5, count - 1, count, count + 1, None]
    divisor = g.options(correction=lambda: g.choice(corrections)) if g.flag() else g.options(unbiased=g.flag)
    if options or "unbiased" not in divisor:  # torch has no overload with only these two
        options |= g.options(keepdim=g.flag)
    return {"input": input, **options, **divisor}


def _variance(x: Real, dim: Dims, unbiased: bool, keepdim: bool, correction: float | None) -> Real:
    require(unbiased or correction == 1, "unbiased and correction exclude each other")
    over = axes(dim, np.ndim(x.value))
    _, variance = mean_and_variance(x, over, 0 if not unbiased else 1 if correction is None else correction)
    return variance if keepdim else variance.select(lambda v: np.squeeze(v, over))


def _floats(input: Array) -> Real:
    require(is_float(input.dtype), "the input must be floats")
    return real(input, input.dtype)


@op(sample_var, Is.REDUCTION, dtypes=FLOATS)
def var(
    input: Array, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = 1
) -> Real | Between:
    """`unbiased=False` is the older spelling of `correction=0`."""
    return or_overflowed(lambda x: _variance(x, dim, unbiased, keepdim, correction), _floats(input))


@op(sample_var, Is.REDUCTION, dtypes=FLOATS, aten=[])
def std(
    input: Array, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = 1
) -> Real | Between:
    return or_overflowed(lambda x: _variance(x, dim, unbiased, keepdim, correction).sqrt(), _floats(input))
