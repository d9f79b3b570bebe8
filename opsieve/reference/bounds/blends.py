"""Weighted means of a tensor's elements, where the weights themselves are computed and so carry error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import FLOAT32, Array, comparable
from opsieve.reference.bounds.expected import Between, Expected, Range, points, same
from opsieve.reference.bounds.real import Real

Mix = Callable[[Sequence[Array], Array], Array]  # applies one array of weights per axis to a tensor


@dataclass(frozen=True, slots=True)
class Weights:
    """Along the last axis, the weights of the terms of one sum."""

    value: Array
    low: Array
    high: Array
    read: Array  # whether a kernel may load the element, if only to multiply it by zero


@dataclass(slots=True)
class Blend(Between):
    """A range, and apart from it the infinities that a weight near zero may let through."""

    down: Any = False
    up: Any = False

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        held = comparable(got)
        infinite = (self.down & (held == -np.inf)) | (self.up & (held == np.inf))
        return np.asarray(Between.accepts(self, got, outputs) | infinite)

    def ranges(self, index: Shape) -> list[Range]:
        ends = (-math.inf, self.down), (math.inf, self.up)
        infinite = [(end, end) for end, allowed in ends if np.broadcast_to(allowed, self.value.shape)[index]]
        return Between.ranges(self, index) + infinite


@dataclass(slots=True)
class Nearest(Expected):
    """A copy of an element whose position may round either way."""

    others: Sequence[Array]
    signed_zero: bool = True
    unknown: Any = False  # where the position may be anything

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = [same(got, answer, self.signed_zero) for answer in (self.value, *self.others)]
        return np.asarray(np.any(right, 0) | self.unknown)

    def ranges(self, index: Shape) -> list[Range]:
        if np.broadcast_to(self.unknown, self.value.shape)[index]:
            return [(-math.inf, math.inf), (math.nan, math.nan)]
        answers = np.array([answer[index] for answer in (self.value, *self.others)])
        return [(v, v) for v in comparable(answers).tolist()] if self.signed_zero else points(answers)

    def unjudged(self) -> int:
        return int(np.count_nonzero(np.broadcast_to(self.unknown, self.value.shape)))


def finite_part(x: Real) -> Real:
    """With zero in place of NaN and infinities."""
    finite = np.isfinite(x.value)
    if finite.all():
        return x
    part = x.map(lambda v: np.where(finite, v, 0))
    return part.within(part.value, part.low, part.high, False)


def opened(x: Real, where: Any) -> Real:
    """Allows anything at these elements."""
    if not np.any(where):
        return x
    return x.within(x.value, np.where(where, -np.inf, x.low), np.where(where, np.inf, x.high), x.nan | where)


def blended(mix: Mix, weights: Sequence[Weights], x: Real) -> Real:
    """The mix of the finite elements, axis by axis or all at once, by products or as a + t * (b - a)."""
    x, work = finite_part(x), x.work
    size = np.maximum(abs(x.low), abs(x.high))
    value = mix([w.value for w in weights], x.value)
    reach = mix([abs(w.value) + np.maximum(w.high - w.value, w.value - w.low) for w in weights], size)
    roundings = math.prod(int(w.read.sum(-1).max(initial=1)) for w in weights) + len(weights)
    error = reach - mix([abs(w.value) for w in weights], abs(x.value) * (x.low == x.high))
    error += roundings * ((work.unit + 3 * work.wide_unit) * reach + work.tiny * (reach != 0))
    result = x.within(value, value - error, value + error, False).rounded()
    if size.max(initial=0) < work.largest / (2 * roundings):
        return result
    # A difference may overflow, and so may a pass whose result the next one shrinks.
    partial = mix([np.maximum(w.read, np.maximum(-w.low, w.high)) for w in weights], size)
    return opened(result, partial * (1 + roundings * work.unit) > work.largest)


def with_non_finite(finite: Real, mix: Mix, weights: Sequence[Weights], x: Array) -> Blend:
    """Adds the NaNs and infinities of `x` to the mix of its finite elements.

    A kernel may skip an element whose weight may be zero, or multiply by that zero. It may also
    subtract two elements, so NaN passes wherever an infinity is read.
    """
    value, low, high, nan = finite.value, finite.low, finite.high, finite.nan
    down: Any = False
    up: Any = False
    if not np.isfinite(x).all():

        def count(of: Callable[[Weights], Array], marks: Array) -> Array:
            return mix([of(w).astype(FLOAT32) for w in weights], marks.astype(FLOAT32))

        def sure(w: Weights) -> Array:
            return np.asarray((w.low > 0) | (w.high < 0))

        infinities = count(lambda w: (w.high > 0) | (w.low < 0), np.isinf(x))
        balance = count(lambda w: 1 * (w.high > 0) - (w.low < 0), np.where(np.isinf(x), np.sign(x), 0))
        only_nan = (count(sure, np.isnan(x)) > 0) | np.isnan(low)
        down, up = (infinities > balance) & ~only_nan, (infinities > -balance) & ~only_nan
        lost = only_nan | (count(sure, np.isinf(x)) > 0)
        value = np.where(lost, np.where(up == down, np.nan, np.where(up, np.inf, -np.inf)), value)
        low, high = np.where(lost, np.nan, low), np.where(lost, np.nan, high)
        nan = nan | (count(lambda w: w.read, ~np.isfinite(x)) > 0)
    value, low, high = (np.asarray(part).astype(finite.dtype) for part in (value, low, high))
    return Blend(value, comparable(low), comparable(high), nan, False, down, up)
