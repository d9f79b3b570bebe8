"""Judges a formula in which an overflow, once it happens, can only lead to +inf or NaN."""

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
    infinite: Array  # where +inf is allowed, though not the numbers on the way to it

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        return np.asarray(Between.accepts(self, got, outputs) | (self.infinite & (comparable(got) == np.inf)))

    def ranges(self, index: Shape) -> list[Range]:
        return Between.ranges(self, index) + [(np.inf, np.inf)] * bool(self.infinite[index])


def or_overflowed(formula: Callable[[Real], Real], x: Real) -> Real | Between:
    """The bound for a kernel that avoids the overflow, and +inf or NaN where one may not."""
    result = formula(x)
    infinite = np.asarray((result.high == np.inf) & (result.low < np.inf))
    if not infinite.any():
        return result
    work = _Boundless(**asdict(x.work) | {"largest": np.finfo(x.work.wide).max})
    bounds = expect(formula(replace(x, work=work)))
    assert isinstance(bounds, Between)
    return BetweenOrInfinite(bounds.value, bounds.low, bounds.high, result.nan, infinite=infinite)
