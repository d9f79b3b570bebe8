"""Bounds for products that hold for every order of evaluation.

Each multiplication errs by a factor of at most 1 + u, or if it underflows, by the least subnormal
(Higham, Accuracy and Stability of Numerical Algorithms, 2.2). No partial product is larger than
that of the factors above one, or smaller than that of the factors below one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from opsieve.case.dtypes import FLOAT64, Array, finfo
from opsieve.reference.bounds.real import Real

Fold = Callable[[np.ufunc, Array], Array]


def multiplied(fold: Fold, x: Real) -> Real:
    """Products of elements of `x`. `fold` combines those of each output with a ufunc: a reduce, an accumulate."""
    work, size = x.work.sums, abs(x)

    def count(mask: Any) -> Array:
        return fold(np.add, np.asarray(mask, FLOAT64))

    def among(mask: Any) -> Any:
        return fold(np.logical_or, np.broadcast_to(mask, np.shape(x.value)))

    # Zeros, infinities and NaN are set aside until the end.
    small = np.where((size.low > 0) & (size.low < np.inf), size.low, 1)
    large = small if x.is_point else np.where((size.high > 0) & (size.high < np.inf), size.high, 1)
    least = fold(np.multiply, small)
    greatest = least if x.is_point else fold(np.multiply, large)
    above = fold(np.multiply, np.maximum(large, 1))
    below = fold(np.multiply, np.where(size.high > 0, np.minimum(size.low, 1), 1))  # one that may be 0 may be tiny
    least = np.where(above < np.inf, least, np.minimum(least, np.finfo(work.wide).max * below))  # ours may overflow

    roundings = np.maximum(count((small != large) | (np.frexp(large)[0] != 0.5)) - 1, 0)  # powers of two need none
    growth = np.exp(roundings.astype(work.wide) * (work.unit + 2 * work.wide_unit))
    underflows = below < growth * float(finfo(work.dtype).smallest_normal)
    lost = np.where(underflows, np.maximum(count(large != 1) - 1, 0) * work.tiny * above * growth, 0)
    overflows = above * growth > work.largest

    may_vanish, may_explode = among(size.low == 0), among(size.high == np.inf) | overflows
    zero, infinite = among(size.high == 0), among(size.low == np.inf)
    low = np.where(infinite, np.inf, np.where(may_vanish, 0, np.fmax(least / growth - lost, 0)))
    high = np.where(zero, 0, np.where(may_explode, np.inf, greatest * growth + lost))
    only_nan = among(np.isnan(x.low)) | (zero & infinite)
    low, high = np.where(only_nan, np.nan, low), np.where(only_nan, np.nan, high)
    nan = among(x.nan) | (may_explode & (may_vanish | underflows))

    negative, either = fold(np.logical_xor, np.signbit(x.value)), among((x.low < 0) & (x.high > 0))
    low, high = np.where(negative | either, -high, low), np.where(negative & ~either, -low, high)
    value = fold(np.multiply, x.value)
    value = np.where(np.isnan(value), high, value)  # the reference's own partial products may leave its range
    return x.within(value, low, high, nan).rounded()
