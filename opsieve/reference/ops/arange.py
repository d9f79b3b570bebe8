"""Evenly spaced numbers."""

import math

import numpy as np

from opsieve.case.dtypes import BOOL, FLOAT32, INT64, NUMBERS, Array, DType, Scalar, cast, is_float, limits, widened
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, factor
from opsieve.reference.op import op
from opsieve.reference.ops.operands import requested_dtype
from opsieve.reference.ops.scalars import require_fit
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import bounded


def sample_arange(g: Sampler) -> Args:
    options, dtype = requested_dtype(g, (INT64, FLOAT32))
    whole = not is_float(dtype) or (bool(options) and g.flag())
    kind, (low, high) = INT64 if whole else FLOAT32, (-(2**25), 2**25) if is_float(dtype) else limits(dtype)
    if not g.options(end=lambda: None):
        (count,) = g.shape(1, 1)
        return {"start": min(count, high) if whole else max(count - g.choice([0.0, 0.5]), 0.0)} | options
    start = g.scalar(kind, Domain((low, high)))
    options |= g.options(step=lambda: g.scalar(kind, Domain((-(2**24), 2**24), nonzero=True)))
    step, (count,) = options.get("step", 1), g.shape(1, 1)
    span = step * count
    if count and g.flag():  # an end between two steps
        span -= step // 2 if whole else step / 2
    end = min(max(start + span, low), high) if whole else start + span
    return {"start": start, "end": end} | options


@op(sample_arange, dtypes=NUMBERS)
def arange(start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: DType | None = None) -> Array | Real:
    """As with `range`, a lone argument is the end. An integer dtype cuts the fraction off `start` and `step`."""
    if end is None:
        require(step == 1, "a step needs both ends")
        start, end = 0, start
    if dtype is None:
        dtype = FLOAT32 if float in map(type, (start, end, step)) else INT64
    require(dtype != BOOL, "bools have no range")
    require(all(map(math.isfinite, (start, end, step))), "the arguments must be finite")
    require(step and (end >= start if step > 0 else end <= start), "the step must lead from start to end")
    index = np.arange(*bounded([_length(start, end, step, dtype)]))
    if is_float(dtype):
        for number in (start, end, step):
            require_fit("an argument", number, widened(dtype))
        return _steps(factor(start, dtype), factor(step, dtype), index)
    return cast(int(start) + index * int(step), dtype)


def _length(start: Scalar, end: Scalar, step: Scalar, dtype: DType) -> int:
    """torch counts in integers for int64, and in float64 for every other dtype."""
    if dtype != INT64:
        return math.ceil((float(end) - float(start)) / step)
    require(int(step), "the step is cut to zero")
    for reach in (start, end, int(end) - int(start) + int(step)):
        require_fit("the range", reach, INT64)
    return -((int(start) - int(end)) // int(step))


def _steps(start: Real, step: Real, index: Array) -> Real:
    offset = step * index
    direct = start + offset
    # A vector kernel steps to the first element of a block and on from there. That element and the
    # two offsets are each rounded, which can show only once some earlier element needs rounding.
    inexact = np.logical_or.accumulate(direct.low != direct.high)
    slack = start.work.unit * (np.maximum(abs(start.value), abs(direct.value)) + 2 * abs(offset.value))
    return direct.widened(lambda v: slack * inexact).rounded()
