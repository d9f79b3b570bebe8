"""Bounds for a mean and variance computed in two passes, or by Welford's method with any order of merging.

Merging groups of a and b elements whose means differ by d adds d² ab / (a + b) to the sum of squares
(Chan, Golub and LeVeque, 1979). If each merge moves a mean by at most r, the mean of k elements drifts
by at most (k + 1) r / 2. Over any tree of merges, the triangle inequality then bounds the drift of the
standard deviation by (n / 3 + 3 / 4) r, where 3 / 4 is for Welford's product of old and new deviations.
Two passes stay inside both bounds. The error grows with mean / deviation, where that of E[x²] - E[x]²
grows with its square.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.case import Array, Shape
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.real import Real
from opsieve.reference.bounds.sums import summed


def mean_and_variance(x: Real, axes: Shape, correction: float) -> tuple[Real, Real]:
    """Over `axes`, which are kept. The sum of squares is divided by the count less `correction`, or by zero."""
    count = math.prod(np.shape(x.value)[place] for place in axes)
    mean = summed(lambda v: np.sum(v, axes, keepdims=True), x).times_reciprocal(count)
    if not count:
        return mean, mean
    merged, squares = _merged(replace(x, work=x.work.sums), axes, count)
    if x.work.sums is not x.work:  # two passes, whose mean, deviations and squares are each rounded to 16 bits
        merged, squares = (replace(moment, work=x.work).rounded() for moment in (merged, squares))
        squares = squares.hull(summed(lambda v: np.sum(v, axes, keepdims=True), (x - mean).square()))
    # A sum that overflows, or an infinity, becomes NaN in a later merge.
    unbounded = np.isinf(mean.low) | np.isinf(mean.high)
    merged.nan, squares.nan = merged.nan | unbounded, squares.nan | unbounded
    freedom = (x.constant(count) - correction).map(lambda v: np.maximum(v, 0))
    return mean.hull(merged), squares.times_reciprocal(freedom)


def _merged(x: Real, axes: Shape, count: int) -> tuple[Real, Real]:
    """The mean, and the sum of squared deviations from it."""
    work = x.work

    def over(function: Any, values: Any) -> Array:
        return np.asarray(function(values, axes, keepdims=True))

    centre = over(np.mean, x.value)
    squares = over(np.sum, np.square(x.value - centre))
    least, greatest = over(np.min, x.low), over(np.max, x.high)
    size, span = np.maximum(-least, greatest), greatest - least
    # Moving every input by this much moves the mean and the deviation by no more.
    doubt = 0 if x.is_point else np.sqrt(over(np.mean, np.square(np.maximum(x.high - x.value, x.value - x.low))))

    # A merge takes a weighted mean, or adds a weighted difference: a division and three more roundings.
    unit, tiny = work.unit + work.wide_unit, work.tiny * (size != 0)
    weighting = (max(2 * accuracy.ulps("divide", work), 1) + 3) * unit
    slip = (np.maximum(weighting * size, unit * size + weighting * span) + weighting / unit * tiny) * (count > 1)
    drift = doubt + slip * (count + 1) / 2
    mean = x.within(centre, centre - drift, centre + drift, False)

    root, drift = np.sqrt(squares), math.sqrt(count) * (doubt + slip * (count / 3 + 3 / 4))
    rounding = weighting + (count + 2) * unit  # weighting a squared difference, then adding it
    underflow = count * count.bit_length() * tiny * (count > 1)  # the weights sum to less than n log n
    low = np.maximum(np.square(np.maximum(root - drift, 0)) * (1 - rounding) - underflow, 0)
    high = np.square(root + drift) * (1 + rounding) + underflow
    # d² ab may be formed before dividing, and a merge with an empty group multiplies a squared mean by zero.
    overflows = high * count > work.largest
    total = x.within(squares, low, np.where(overflows, np.inf, high), overflows | (size * size > work.largest))

    has_nan, may_nan = np.isnan(size), over(np.any, np.broadcast_to(x.nan, np.shape(x.value)))
    infinite = over(np.any, np.isinf(x.low) & (x.low == x.high))
    anything = ~infinite & (span > work.largest)  # even a difference overflows
    for moment, certain in ((mean, centre), (total, np.inf)):
        moment.low = np.where(has_nan, np.nan, np.where(anything, -np.inf, np.where(infinite, certain, moment.low)))
        moment.high = np.where(has_nan, np.nan, np.where(anything, np.inf, np.where(infinite, certain, moment.high)))
        moment.nan = moment.nan | may_nan | infinite | anything
    return mean.rounded(), total.rounded()
