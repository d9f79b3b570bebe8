"""Interval arithmetic over everything that a correct kernel might have computed.

A reference written on `Real` reads like the formula and yields the bound with the value. Each
step keeps both the exact and the rounded result, so fused multiply-add and higher internal
precision pass, and a step that needs no rounding adds no width.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opsieve.case.dtypes import E5M2, FLOAT8S, FLOAT32, FLOAT64, Array, DType, Operand, cast, finfo, is_narrow, limits
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.precision import Precision, nearest, precision
from opsieve.reference.context import current


@dataclass(slots=True)
class Real:
    """Per element: the ideal `value`, and the range `low` to `high` that a kernel may hold instead.

    `nan` marks where NaN is allowed. Where `low` and `high` are NaN, nothing else is.
    """

    value: Array
    low: Array
    high: Array
    nan: Any
    dtype: DType  # of the op's result
    work: Precision
    signed_zero: bool = False  # whether the sign of an exact zero is part of the answer

    __array_ufunc__ = None  # so that `array * real` comes here, and NumPy does not take it for a sequence

    @property
    def is_point(self) -> bool:
        return self.low is self.high

    def map(self, function: Callable[[Array], Array]) -> "Real":
        """Applies an exact, non-decreasing function to each element."""
        value = function(self.value)
        low, high = (value, value) if self.is_point else (function(self.low), function(self.high))
        return self.within(value, low, high, self.nan)

    def select(self, function: Callable[[Array], Array]) -> "Real":
        """Applies a function that only picks or moves elements, such as a reshape or a maximum."""
        result = self.map(function)
        result.nan = function(np.broadcast_to(self.nan, np.shape(self.value))).astype(bool)
        return result

    def __getitem__(self, index: Any) -> "Real":
        return self.select(lambda v: v[index])

    def operand(self, array: Array) -> "Real":
        """Another operand of the same formula, in this one's dtype and working precision."""
        return replace(real(array, self.dtype), work=self.work)

    def exactly(self, value: Array) -> "Real":
        return Real(value, value, value, np.isnan(value), self.dtype, self.work)

    def within(self, value: Array, low: Array, high: Array, nan: Any) -> "Real":
        return Real(value, low, high, nan, self.dtype, self.work)

    def hull(self, other: "Real") -> "Real":
        """Either way of computing the same value."""
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return self.within(self.value, low, high, self.nan | other.nan)

    def widened(self, error: Callable[[Array], Any]) -> "Real":
        """Allows an error that grows slowly with the value. Infinities stay as they are."""
        below = np.where(np.isfinite(self.low), error(self.low), 0)
        above = below if self.is_point else np.where(np.isfinite(self.high), error(self.high), 0)
        return self.within(self.value, self.low - below, self.high + above, self.nan)

    def rounded(self, function: str = "") -> "Real":
        """Allows the error of a library function, if named, then rounding to the working precision, or none."""
        work, x = self.work, self
        if ulps := accuracy.ulps(function, work):
            x = x.widened(lambda v: ulps * work.ulp(v) * (v != 0))
        low, high = x.low, x.high
        # Rounding twice, through the wide format, can break a tie the wrong way. One operation on
        # float32 values is safe, since float64 has more than twice their digits.
        if work.dtype == FLOAT64 or not self.is_point:
            less, more = 1 - 2 * work.wide.type(work.wide_unit), 1 + 2 * work.wide.type(work.wide_unit)
            low, high = np.fmin(low * less, low * more), np.fmax(high * less, high * more)
        floor = work.round(low)
        ceiling = floor if low is high else work.round(high)
        if work.digits < 24:  # it may go through float32, or stay there, and that can turn a near tie into a tie
            below, above = work.round(low, FLOAT32), work.round(high, FLOAT32)
            floor = np.fmin(floor, np.fmin(below, work.round(below)))
            ceiling = np.fmax(ceiling, np.fmax(above, work.round(above)))
        return self.within(x.value, np.fmin(x.low, floor), np.fmax(x.high, ceiling), x.nan).flushed()

    def flushed(self) -> "Real":
        """Lets a subnormal be zero, where the rules do."""
        return self._or_zero_below(self.work.tiny) if self.work.flushes else self

    def _or_zero_below(self, least: Any) -> "Real":
        low = np.where((self.low > 0) & (self.low < least), 0, self.low)
        high = np.where((self.high < 0) & (self.high > -least), -0.0, self.high)
        return self.within(self.value, low, high, self.nan)

    def or_stored(self) -> "Real":
        """Allows for a trip through memory in the result's dtype, as between the stages of a composite op."""
        if self.dtype == self.work.dtype or self.dtype in FLOAT8S:
            return self
        low, high = (self.work.round(end, self.dtype) for end in (self.low, self.high))
        return self.hull(self.within(self.value, low, high, self.nan))

    def constant(self, number: "Real | Operand") -> "Real":
        """A number in a formula, which a kernel may round to the working precision."""
        if isinstance(number, Real):
            return number
        exact = self.exactly(np.asarray(number, self.work.wide))
        return exact if (self.work.round(exact.value) == exact.value).all() else exact.rounded()

    def corners(self, function: Callable[[Array, Array], Array], other: "Real") -> "Real":
        """The exact range of a function that is monotone in each argument."""
        value = function(self.value, other.value)
        nan = self.nan | other.nan
        if self.is_point and other.is_point:
            return self.within(value, value, value, nan | np.isnan(value))
        low = high = value
        for a in self._ends():
            for b in other._ends():
                corner = function(a, b)
                low, high, nan = np.fmin(low, corner), np.fmax(high, corner), nan | np.isnan(corner)
        return self.within(value, low, high, nan)

    def _ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.is_point else (self.low, self.high)

    def __neg__(self) -> "Real":
        value = -self.value
        return self.within(value, *((value, value) if self.is_point else (-self.high, -self.low)), self.nan)

    def __abs__(self) -> "Real":
        if self.is_point:
            return self.map(np.abs)
        nearest = np.maximum(np.maximum(self.low, -self.high), 0)
        return self.within(abs(self.value), abs(nearest), np.maximum(abs(self.low), abs(self.high)), self.nan)

    def __add__(self, other: "Real | Operand") -> "Real":
        return self.corners(np.add, self.constant(other)).rounded()

    def __sub__(self, other: "Real | Operand") -> "Real":
        return self.corners(np.subtract, self.constant(other)).rounded()

    def __rsub__(self, other: float) -> "Real":
        return self.constant(other) - self

    def __mul__(self, other: "Real | Operand") -> "Real":
        other = self.constant(other)
        product = self.corners(np.multiply, other)
        for a, b in ((self, other), (other, self)):
            if not a.is_point:  # zero times infinity, with the zero inside the range
                product.nan = product.nan | ((a.low < 0) & (a.high > 0) & (np.isinf(b.low) | np.isinf(b.high)))
        if self.work.dtype == FLOAT64:
            # A fused multiply-add keeps more of the product than the wide format, unless both factors are short.
            inexact = ~(_is_short(self) & _is_short(other))
            product = product.widened(lambda v: abs(v) * (2 * self.work.wide_unit * inexact))
        return product.rounded()

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Real | Operand") -> "Real":
        divisor = self.constant(other)
        result = self.quotient(np.divide, divisor).rounded("divide")
        if self.work.relaxed:  # fast math multiplies by a reciprocal, which may overflow or flush
            return result.hull(self * self.constant(1).quotient(np.divide, divisor).rounded("divide"))
        return result

    def __rtruediv__(self, other: float) -> "Real":
        return self.constant(other) / self

    def quotient(self, function: Callable[[Array, Array], Array], divisor: "Real") -> "Real":
        """The exact range of a division. A divisor that may have either sign allows anything."""
        result = self.corners(function, divisor)
        if divisor.is_point:
            return result
        pole = np.signbit(divisor.low) != np.signbit(divisor.high)
        low, high = np.where(pole, -np.inf, result.low), np.where(pole, np.inf, result.high)
        return self.within(result.value, low, high, result.nan | pole)

    def times_reciprocal(self, divisor: "Real | Operand") -> "Real":
        """Division by a value that many elements share, which kernels often invert once."""
        return (self / divisor).hull(self * (1 / self.constant(divisor)))

    def square(self) -> "Real":
        size = abs(self)
        return size * size

    def call(self, name: str, function: Callable[[Array], Array], domain: tuple[float, float] | None = None) -> "Real":
        """Applies the library function `name`, which is monotone on its domain and NaN outside it."""
        if not accuracy.is_cuda_float32(self.work):
            return self._call(name, function, domain)
        # Triton builds CUDA's library so that it flushes subnormal arguments and results.
        least = float(finfo(FLOAT32).smallest_normal)
        return self._or_zero_below(least)._call(name, function, domain)._or_zero_below(least)

    def _call(self, name: str, function: Callable[[Array], Array], domain: tuple[float, float] | None) -> "Real":
        value, nan, ends = function(self.value), self.nan, self._ends()
        if domain and not self.is_point:
            nan = nan | (self.low < domain[0]) | (self.high > domain[1])
            outside = (self.high < domain[0]) | (self.low > domain[1])
            ends = tuple(np.where(outside, np.nan, np.clip(end, *domain)) for end in ends)
        low = high = value
        for x in ends:
            y = value if self.is_point else function(x)
            error = np.where(np.isfinite(y), accuracy.error(name, self.work, x, y), 0)
            low, high, nan = np.fmin(low, y - error), np.fmax(high, y + error), nan | np.isnan(y)
        return self.within(value, low, high, nan).rounded()

    def exp(self) -> "Real":
        result = self.call("exp", np.exp)
        one = (self.low == 0) & (self.high == 0)  # exact by the spec's list of edge cases
        low, high = np.where(one, 1, np.maximum(result.low, 0)), np.where(one, 1, result.high)
        return self.within(result.value, low, high, self.nan)

    def log(self) -> "Real":
        return self.call("log", np.log, (0, np.inf))

    def sqrt(self) -> "Real":
        return self.call("sqrt", np.sqrt, (0, np.inf))

    def rsqrt(self) -> "Real":
        """By the library's rsqrt, or as 1 / sqrt."""
        return self.call("rsqrt", lambda v: 1 / np.sqrt(v), (0, np.inf)).hull(1 / self.sqrt())

    def with_signed_zero(self) -> "Real":
        return Real(self.value, self.low, self.high, self.nan, self.dtype, self.work, not self.work.flushes)


def choose(condition: Array, a: Real, b: Real) -> Real:
    """np.where, on a condition that is known exactly."""
    if a.is_point and b.is_point:
        return a.exactly(np.where(condition, a.value, b.value))
    pairs = (a.value, b.value), (a.low, b.low), (a.high, b.high), (a.nan, b.nan)
    return a.within(*(np.where(condition, x, y) for x, y in pairs))


def after_roundings(count: float, x: Real) -> Real:
    """Allows the worst of so many roundings, for a product whose factors may be taken in any order."""
    return x.widened(lambda v: count * x.work.unit * abs(v)).rounded()


def joined(join: Callable[[list[Array]], Array], *pieces: Real) -> Real:
    """Applies a function that puts arrays together, such as np.stack."""
    parts = ((x.value, x.low, x.high, np.broadcast_to(x.nan, np.shape(x.value))) for x in pieces)
    return pieces[0].within(*(join(list(arrays)) for arrays in zip(*parts, strict=True)))


def _is_short(x: Real) -> Any:
    return (x.low == x.high) & (x.low.astype(FLOAT32) == x.low)


def real(operand: Operand, dtype: DType) -> Real:
    """An operand promoted to `dtype`. A kernel may round it to that dtype or keep more of it."""
    array = np.asarray(operand)
    x = _point(array, dtype)
    if array.dtype == dtype:
        return x
    if (x.value == cast(array, dtype).astype(x.work.wide)).all():
        return x
    return x.hull(converted(array, dtype)).hull(_point(cast(array, x.work.dtype), dtype))


def staged(x: Real) -> Real:
    """For an op that torch runs as a kernel for each step, on every device. Each step may then round to 16 bits."""
    return replace(x, work=x.work.like(precision(x.dtype, replace(current().rules, narrow_steps=True))))


def factor(operand: Operand, dtype: DType) -> Real:
    """A multiplier or divisor. torch keeps a Python scalar in float32 even when the result has 16 bits."""
    if is_narrow(dtype) and not isinstance(operand, np.ndarray):
        kept = replace(real(operand, FLOAT32), dtype=dtype, work=precision(dtype))
        # JAX and MLX, which round each step, also round a Python scalar to the dtype of the tensor.
        return kept.hull(real(operand, dtype)) if current().rules.narrow_steps else kept
    return real(operand, dtype)


def converted(operand: Operand, dtype: DType) -> Real:
    """An operand that must be rounded to `dtype`: directly, or through float32 as torch does."""
    array = np.asarray(operand)
    if dtype in FLOAT8S and array.dtype != dtype:
        return in_float8(_point(cast(array, FLOAT32), dtype).hull(_point(array, dtype)))
    x = _point(cast(array, dtype), dtype)
    if is_narrow(dtype) and array.itemsize >= 4 and array.dtype != FLOAT32:
        return x.hull(_point(array.astype(FLOAT64).astype(dtype), dtype))
    return x


def in_float8(x: Real) -> Real:
    """Rounded to its float8 dtype. What becomes of a number that is too large is a convention."""
    value, low, high = (nearest(part, x.dtype) for part in (x.value, x.low, x.high))
    saturate, (least, most) = current().rules.saturate, limits(x.dtype)
    if x.dtype == E5M2 and not saturate:
        return x.within(value, low, high, x.nan)
    # E4M3 has no infinity. torch saturates it, older releases give NaN, and the OCP's spec has both modes.
    nan = x.nan | ((np.isinf(low) | np.isinf(high)) & (not saturate))
    is_lost = np.isinf(low) & (low == high) & (saturate is False)
    low, high = (np.where(is_lost, np.nan, end.clip(least, most)) for end in (low, high))
    return x.within(np.where(np.isinf(value) & (saturate is False), np.nan, value.clip(least, most)), low, high, nan)


def _point(array: Array, dtype: DType) -> Real:
    work = precision(dtype)
    value = array.astype(work.wide)
    point = Real(value, value, value, np.isnan(value), dtype, work)
    return point.rounded() if current().rules.coarse else point.flushed()
