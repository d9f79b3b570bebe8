"""What one output may be. Where several answers are right, each of them is accepted."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import BOOL, E5M2, FLOAT8S, Array, cast, comparable, finfo, is_float, limits
from opsieve.reference.bounds.real import Real, choose, in_float8

Range: TypeAlias = tuple[Any, Any]  # both ends included; (nan, nan) stands for NaN
_COPIED = 2**12  # elements


class Limit(NamedTuple):
    """On a weighted sum over all of a call's outputs."""

    weights: Sequence[Array]  # by output
    most: float


@dataclass(slots=True)
class Expected(ABC):
    value: Array  # one right answer, with the output's shape and dtype

    @abstractmethod
    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        """Which elements of `got` are right. `outputs` are all of the call's, `got` among them."""

    @abstractmethod
    def ranges(self, index: Shape) -> list[Range]:
        """The values that this element may have."""

    def unjudged(self) -> int:
        """How many elements have a bound too wide to say much."""
        return 0

    def broken_limit(self, outputs: Sequence[Array]) -> Limit | None:
        """One that right outputs keep to together, and that these do not."""
        return None

    def is_open(self) -> Array:
        """Where the bound allows so much that it explains no error."""
        return np.zeros(self.value.shape, bool)

    def nearest(self, got: Array) -> Array:
        """For each of these floats, the right value that lies closest, as far as that is simple to tell."""
        return comparable(self.value)


def closest(got: Array, answers: Sequence[Array]) -> Array:
    """For each element, the answer that lies closest. NaN is the furthest."""
    stacked = np.stack(np.broadcast_arrays(*answers))
    gaps = np.nan_to_num(abs(stacked - comparable(got)), nan=np.inf)
    return np.asarray(np.take_along_axis(stacked, gaps.argmin(0)[None], 0)[0])


def same(a: Array, b: Array, signed_zero: bool = False) -> Array:
    """Equality, with every NaN equal to every other."""
    if not is_float(a.dtype):
        # A bool byte other than 0 or 1 is not True: it is memory that nobody wrote.
        return np.asarray(a.view(np.uint8) == b.view(np.uint8) if a.dtype == BOOL else a == b)
    a, b = comparable(a), comparable(b)
    equal = (a == b) & (np.signbit(a) == np.signbit(b)) if signed_zero else a == b
    return np.asarray(equal | ((a != a) & (b != b)))


def has_same_bits(a: Array, b: Array) -> bool:
    """A short cut, which says no to large arrays."""
    return a.size <= _COPIED and a.tobytes() == b.tobytes()


def scale_of(values: Array) -> float:
    """The greatest finite magnitude."""
    sizes = abs(comparable(values))
    return float(np.maximum.reduce(sizes, None, initial=0, where=sizes < np.inf))


def _widest(values: Array) -> Array:
    return comparable(np.asarray(values)).astype(np.longdouble)


def points(values: Array) -> list[Range]:
    """Each value as a range. A zero stands for both."""
    return [(-abs(v), abs(v)) if v == 0 else (v, v) for v in np.unique(comparable(values)).tolist()]


@dataclass(slots=True)
class Exact(Expected):
    signed_zero: bool = True

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        return same(got, self.value, self.signed_zero)

    def ranges(self, index: Shape) -> list[Range]:
        value = np.asarray(self.value[index])
        return [(value.item(), value.item())] if self.signed_zero else points(value)


@dataclass(slots=True)
class Between(Expected):
    low: Array
    high: Array
    nan: Any = False  # where NaN is allowed
    signed: Any = False  # where the value is a zero whose sign counts
    real: Real | None = field(default=None, kw_only=True)  # before its last rounding

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        got = comparable(got)
        right = ((self.low <= got) & (got <= self.high)) | (self.nan & (got != got))
        if self.signed is not False:
            right &= ~self.signed | (np.signbit(got) == np.signbit(comparable(self.value)))
        return np.asarray(right)

    def nearest(self, got: Array) -> Array:
        return np.asarray(np.clip(comparable(got), self.low, self.high))

    def ranges(self, index: Shape) -> list[Range]:
        low, high, nan, signed = (
            np.broadcast_to(part, self.value.shape)[index].item()
            for part in (self.low, self.high, self.nan, self.signed)
        )
        if signed:
            low = high = float(self.value[index])
        elif is_float(self.value.dtype):
            low, high = low or -0.0, high or 0.0
        return [(low, high)] * (low == low) + [(np.nan, np.nan)] * nan

    @np.errstate(all="ignore")
    def shares_used(self, got: Array) -> Array:
        """Of the way from the ideal value to an end of its range, for the finite floats that have a range.

        The last rounding is left out where it is known, or one step of a 16-bit float would be the whole way.
        """
        if not is_float(got.dtype):
            return np.empty(0)
        source = self.real or self
        ideal, low, high, answer = (_widest(part) for part in (source.value, source.low, source.high, got))
        is_above = answer > ideal
        if self.real:
            inner = _widest(np.nextafter(got, cast(np.where(is_above, -np.inf, np.inf), got.dtype)))
            answer = (answer + inner) / 2
        is_met = np.where(is_above, answer <= ideal, answer >= ideal)
        shares = np.where(is_met, 0, (answer - ideal) / (np.where(is_above, high, low) - ideal))
        return np.asarray(shares[(low < high) & np.isfinite(ideal) & (shares >= 0) & (shares <= 1)])

    @np.errstate(all="ignore")
    def is_open(self) -> Array:
        return np.broadcast_to(~(np.isfinite(self.low) & np.isfinite(self.high)), self.value.shape)

    def unjudged(self, least_scale: float = 0.0) -> int:
        """Those whose range is wider than the output's own scale; for integers, those left wholly open."""
        if has_same_bits(self.low, self.high):
            return 0
        dtype, (least, most) = self.value.dtype, limits(self.value.dtype)
        if is_float(dtype):
            # An infinity counts as the next number after the greatest.
            width = np.minimum(self.high, most) - np.maximum(self.low, least)
            wide = width > max(scale_of(self.value), least_scale, float(finfo(dtype).smallest_normal))
        else:
            wide = (self.low == least) & (self.high == most)
        return int(np.count_nonzero(wide) and np.count_nonzero(np.broadcast_to(wide, self.value.shape)))


@dataclass(slots=True)
class AnyWrite(Expected):
    """The result of writes that may land in any order: where several hit one element, any may win."""

    targets: Array  # flat positions
    written: Array

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = same(got, self.value, True).flatten()
        right[self.targets[same(got.reshape(-1)[self.targets], self.written, True)]] = True
        return right.reshape(got.shape)

    def ranges(self, index: Shape) -> list[Range]:
        rivals = self.written[self.targets == np.ravel_multi_index(index, self.value.shape)]
        return points(rivals) if rivals.size > 1 else Exact(self.value).ranges(index)


@dataclass(slots=True)
class Ranked(Expected):
    """Values in order along `axis`; if not `ordered`, the same values in any order."""

    axis: int
    ordered: bool = True

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        if self.ordered:
            return same(got, self.value)
        order = np.argsort(comparable(got), self.axis, kind="stable")
        wanted = np.sort(comparable(self.value), self.axis)
        right = np.empty(got.shape, BOOL)
        np.put_along_axis(right, order, same(comparable(np.take_along_axis(got, order, self.axis)), wanted), self.axis)
        return right

    def ranges(self, index: Shape) -> list[Range]:
        return points(np.asarray(self.value[index if self.ordered else _row(index, self.axis)]))


@dataclass(slots=True)
class Positions(Expected):
    """Where in `source` the `ranked` values come from. Ties may be broken either way, each used once."""

    source: Array
    ranked: Ranked

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        axis = self.ranked.axis
        inside = (got >= 0) & (got < self.source.shape[axis])
        picked = np.take_along_axis(self.source, np.where(inside, got, 0), axis)
        right = inside & self.ranked.accepts(picked, outputs)
        if not self.ranked.ordered:
            right &= same(picked, outputs[0])
        order = np.argsort(got, axis, kind="stable")
        first = np.empty(got.shape, BOOL)
        np.put_along_axis(first, order, np.diff(np.take_along_axis(got, order, axis), axis=axis, prepend=-1) != 0, axis)
        return np.asarray(right & first)

    def ranges(self, index: Shape) -> list[Range]:
        row = _row(index, self.ranked.axis)
        wanted = comparable(np.asarray(self.ranked.value[index if self.ranked.ordered else row]))
        source = comparable(self.source[row])
        return points(np.flatnonzero(np.isin(source, wanted) | ((source != source) & (wanted != wanted).any())))


def _row(index: Shape, axis: int) -> tuple[Any, ...]:
    return (*index[:axis], slice(None), *index[axis + 1 :])


def expect(result: Expected | Real | Array) -> Expected:
    """What a reference's return value means: an array is exact, and a Real is rounded to its dtype."""
    if isinstance(result, Expected):
        return result
    if not isinstance(result, Real):
        return Exact(np.asarray(result))
    ends = result
    if result.dtype in FLOAT8S:  # an infinity that is only moved does not saturate
        is_moved = np.isinf(result.low) & (result.low == result.high) & (result.dtype == E5M2)
        ends = choose(is_moved, result, in_float8(result))
    value, low, high = (np.asarray(part).astype(result.dtype) for part in (ends.value, ends.low, ends.high))
    signed = result.signed_zero and (result.low == 0) & (result.high == 0) & ~result.nan
    return Between(value, comparable(low), comparable(high), ends.nan, signed, real=result)
