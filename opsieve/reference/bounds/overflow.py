"""Judges a formula in which an overflow, once it happens, can only lead to an infinity or NaN."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from opsieve.reference.bounds.precision import Precision
from opsieve.reference.bounds.real import Real
from opsieve.reference.dtypes import Array, comparable
from opsieve.reference.expected import Between, Range, expect
from opsieve.reference.shapes import Shape


class _Boundless(Precision):
    """The same digits, with no greatest exponent."""

    def round(self, values: Array) -> Array:
        rounded, (fraction, exponent) = super().round(values), np.frexp(values)
        return np.where(np.isinf(rounded), np.ldexp(super().round(fraction), exponent), rounded)


@dataclass(slots=True, kw_only=True)
class BetweenOrInfinite(Between):
    infinities: dict[float, Array]  # where each is allowed, though not the numbers on the way to it

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = Between.accepts(self, got, outputs)
        for infinity, allowed in self.infinities.items():
            right = right | (allowed & (comparable(got) == infinity))
        return np.asarray(right)

    def ranges(self, index: Shape) -> list[Range]:
        return Between.ranges(self, index) + [(end, end) for end, allowed in self.infinities.items() if allowed[index]]


def or_overflowed(formula: Callable[[Real], Real], x: Real) -> Real | Between:
    """The bound for a kernel that avoids the overflow, and an infinity or NaN where one may not."""
    result = formula(x)
    open_ended = result.low < result.high
    infinities = {
        end: np.asarray(open_ended & (side == end)) for end, side in ((-np.inf, result.low), (np.inf, result.high))
    }
    if not any(allowed.any() for allowed in infinities.values()):
        return result
    work = _Boundless(**asdict(x.work) | {"largest": np.finfo(x.work.wide).max})
    bounds = expect(formula(replace(x, work=work)))
    assert isinstance(bounds, Between)
    return BetweenOrInfinite(bounds.value, bounds.low, bounds.high, result.nan, infinities=infinities)
