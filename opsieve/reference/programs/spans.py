"""All that a tensor may hold between two calls of a program that nobody looks inside."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from opsieve.case.dtypes import Array, DType, cast, comparable, is_float, limits
from opsieve.reference.bounds.expected import Between, Exact, Expected, same
from opsieve.reference.bounds.readings import OneOf

_MOST_LISTED = 4096  # elements whose ranges are asked for one by one


class Opaque(Exception):
    """No sound bound is known."""


@dataclass(frozen=True, slots=True)
class Span:
    """Each element lies from `low` to `high`, or may be NaN where `nan` says. If only NaN is right, both ends are."""

    low: Array
    high: Array
    nan: Array

    @classmethod
    def exactly(cls, values: Array) -> Self:
        values = comparable(values)
        return cls(values, values, np.asarray(values != values))

    @classmethod
    def of(cls, expected: Expected) -> Self:
        value = expected.value
        if isinstance(expected, Exact):
            return cls.exactly(value)
        if type(expected) is not Between:
            return cls._of_ranges(expected)
        low, high = (comparable(cast(end, value.dtype)) for end in (expected.low, expected.high))
        return cls(*(np.broadcast_to(part, value.shape) for part in (low, high, expected.nan)))

    @classmethod
    def _of_ranges(cls, expected: Expected) -> Self:
        if expected.value.size > _MOST_LISTED:
            raise Opaque("a large result has several right answers")
        low, high = (np.array(comparable(expected.value)) for _ in range(2))
        nan = np.zeros(low.shape, bool)
        for index in np.ndindex(low.shape):
            ranges = expected.ranges(index)
            ends = [end for part in ranges for end in part if end == end]
            low[index], high[index] = min(ends, default=np.nan), max(ends, default=np.nan)
            nan[index] = len(ends) < 2 * len(ranges)
        return cls(low, high, nan)

    @classmethod
    def unrounded(cls, expected: Expected, converts: bool) -> "Span":
        """With the neighbours of each value that was rounded, since a fused program may skip that."""
        span, dtype = cls.of(expected), expected.value.dtype
        if not is_float(dtype):
            return span
        real = expected.real if isinstance(expected, Between) else None
        is_rounded = isinstance(expected, Between | OneOf) and not real
        down = converts or is_rounded or (real.low < span.low if real else False)
        up = converts or is_rounded or (real.high > span.high if real else False)
        low, high = _next(span.low, -np.inf, dtype), _next(span.high, np.inf, dtype)
        return Span(np.where(down, low, span.low), np.where(up, high, span.high), span.nan)

    @property
    def unsure(self) -> Array:
        return np.asarray(~same(self.low, self.high) | (self.nan & (self.low == self.low)))

    def opened(self, where: Array, dtype: DType) -> "Span":
        """With anything allowed in these elements."""
        low, high = (-np.inf, np.inf) if is_float(dtype) else limits(dtype)
        ends = (np.where(where, np.array(new, old.dtype), old) for new, old in ((low, self.low), (high, self.high)))
        return Span(next(ends), next(ends), self.nan | (where & is_float(dtype)))

    def around(self, value: Array) -> Between:
        return Between(value, self.low, self.high, self.nan)


def hull(spans: Iterable[Span]) -> Span:
    return reduce(lambda a, b: Span(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.nan | b.nan), spans)


def _next(values: Array, toward: float, dtype: DType) -> Array:
    return comparable(np.asarray(np.nextafter(cast(values, dtype), np.array(toward, dtype))))
