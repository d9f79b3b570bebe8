"""Judges a formula in which an overflow, once it happens, can only lead to a few known results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import Array, DType, comparable
from opsieve.reference.bounds.expected import Between, Range, closest, expect, points
from opsieve.reference.bounds.precision import Precision
from opsieve.reference.bounds.real import Real


class _Boundless(Precision):
    """The same digits, with no greatest exponent."""

    @classmethod
    def of(cls, work: Precision) -> Precision:
        return cls(**asdict(work) | {"largest": np.finfo(work.wide).max})

    def like(self, other: Precision) -> Precision:
        return self.of(other)

    def round(self, values: Array, dtype: DType | None = None) -> Array:
        rounded, (fraction, exponent) = super().round(values, dtype), np.frexp(values)
        return np.where(np.isinf(rounded), np.ldexp(super().round(fraction, dtype), exponent), rounded)


@dataclass(slots=True, kw_only=True)
class BetweenOrOverflowed(Between):
    outcomes: Sequence[Array]  # each element's further answers, though not the numbers on the way; NaN for none

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = Between.accepts(self, got, outputs)
        for outcome in self.outcomes:
            right = right | (comparable(got) == outcome)
        return np.asarray(right)

    def nearest(self, got: Array) -> Array:
        return closest(got, [Between.nearest(self, got), *self.outcomes])

    def ranges(self, index: Shape) -> list[Range]:
        further = np.array([outcome[index] for outcome in self.outcomes])
        return Between.ranges(self, index) + points(further[further == further])


def or_overflowed(formula: Callable[[Real], Real], x: Real, collapsed: Real | None = None) -> Real | Between:
    """The bound for a kernel that avoids the overflow, and an infinity or NaN where one may not.

    `collapsed` is what the formula gives when an infinite intermediate vanishes again, as in 1 / inf.
    """
    result = formula(x)
    ranged = result.low < result.high
    if not (ranged & (np.isinf(result.low) | np.isinf(result.high) | (result.nan & bool(collapsed)))).any():
        return result
    loose, tight = expect(result), expect(formula(replace(x, work=_Boundless.of(x.work))))
    assert isinstance(loose, Between) and isinstance(tight, Between)
    ends: list[Any] = [-np.inf, np.inf, *([comparable(expect(collapsed).value)] if collapsed else [])]
    outcomes = [np.where(ranged & (loose.low <= end) & (end <= loose.high), end, np.nan) for end in ends]
    return BetweenOrOverflowed(tight.value, tight.low, tight.high, result.nan, outcomes=outcomes)
