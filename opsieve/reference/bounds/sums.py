"""Bounds for sums and dot products that hold for every order of evaluation.

Adding n numbers in any order errs by at most (n - 1) u times the sum of their magnitudes, and a
dot product by at most n u times that (Jeannerod and Rump, 2013), where u is the error of one
rounding. When no partial sum can need rounding, the bound is zero.

Past 2^20 terms that would let a float32 sum be off by any amount. A sum so long is taken to be added up in blocks, so
that no term goes through more than 2^20 additions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from opsieve.case.dtypes import FLOAT32, FLOAT64, INT64, Array, finfo
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.precision import Precision, precision
from opsieve.reference.bounds.real import Real
from opsieve.reference.context import Rules, current

_LONGEST_CHAIN = 2**20  # of additions
_MOST_RELATIVE = _LONGEST_CHAIN * 2.0**-24  # the error of such a chain in float32

Linear = Callable[[Array], Array]
Bilinear = Callable[[Array, Array], Array]


@dataclass(slots=True)
class Terms:
    """All that the bounds of sums depend on. It adds up, so that a long row can be taken in pieces."""

    value: Array
    least: Array  # of the finite terms, as are the next three
    greatest: Array
    magnitude: Array
    nonzero: Array
    step: Any  # a power of two that divides every term, or zero
    specials: Sequence[Any]  # whether a term may be -inf, +inf, NaN; then whether one must be. Empty if none may

    @classmethod
    def of(cls, add_up: Linear, x: Real) -> "Terms":
        low, high = _finite(x.low), _finite(x.high)
        magnitudes = abs(low) if x.is_point else np.maximum(abs(low), abs(high))
        value = add_up(x.value)
        clean = low is x.low and high is x.high
        least = value if x.is_point and clean else add_up(low)
        greatest = least if x.is_point else add_up(high)
        step = common_step(low) if x.is_point or (low == high).all() else 0.0
        specials: list[Any] = []
        if not clean or np.any(x.nan):
            may = x.low == -np.inf, x.high == np.inf, np.broadcast_to(x.nan, np.shape(x.low))
            must = x.high == -np.inf, x.low == np.inf, np.isnan(x.low)
            specials = [add_up(terms.astype(FLOAT64)) > 0 for terms in (*may, *must)]
        return cls(
            value, least, greatest, add_up(magnitudes), add_up((magnitudes != 0).astype(FLOAT64)), step, specials
        )

    def after(self, earlier: "Terms") -> "Terms":
        """These sums, each with the terms of the last of the earlier ones."""

        def plus(name: str) -> Array:
            return np.asarray(getattr(self, name) + np.ravel(getattr(earlier, name))[-1])

        pairs = zip_longest(self.specials, earlier.specials, fillvalue=np.False_)
        value, least, greatest, magnitude, nonzero = map(plus, ("value", "least", "greatest", "magnitude", "nonzero"))
        specials = [own | np.ravel(other)[-1] for own, other in pairs]
        return Terms(value, least, greatest, magnitude, nonzero, min(self.step, earlier.step), specials)

    def bound(self, like: Real, in_turn: bool = False) -> Real:
        sums, roundings = (self.value, self.least, self.greatest, self.magnitude), np.maximum(self.nonzero - 1, 0)
        result = _accumulated(like, *sums, roundings, self.step, in_turn=in_turn)
        return _with_specials(result, self.specials[:3], self.specials[3:]) if self.specials else result


def summed(add_up: Linear, x: Real, in_turn: bool = False) -> Real:
    """Sums of elements of `x`. `add_up` says which go into each output: a sum, a cumsum, a scatter.

    `in_turn` is for a scatter, whose atomic additions come one after another however many they are.
    """
    return Terms.of(add_up, x).bound(x, in_turn)


def dot(contract: Bilinear, a: Real, b: Real, count: int, plus: Real | None = None) -> Real:
    """Sums of `count` products each, as `contract` pairs the factors: a matmul, a convolution.

    `plus` is a further term, such as a bias, which a kernel may add at any point.
    """
    if current().rules.tf32 and a.dtype == FLOAT32:
        a, b = _or_tf32(a), _or_tf32(b)
    (x, dx), (y, dy) = _middle_and_radius(a), _middle_and_radius(b)
    least = greatest = total = contract(x, y)
    magnitude, step = contract(abs(x), abs(y)), common_step(x) * common_step(y)
    if dx is not None or dy is not None:
        spread: Any = 0 if dy is None else contract(abs(x), dy)
        spread += 0 if dx is None else contract(dx, abs(y) if dy is None else abs(y) + dy)
        least, greatest, magnitude, step = total - spread, total + spread, magnitude + spread, 0.0
        total = contract(_finite(a.value), _finite(b.value))
    if plus is not None:
        low, high = _finite(plus.low), _finite(plus.high)
        total, least, greatest = total + _finite(plus.value), least + low, greatest + high
        magnitude = magnitude + np.maximum(abs(low), abs(high))
        step = min(step, common_step(low)) if (low == high).all() else 0.0
    roundings = count + (plus is not None and count > 0)
    result = _accumulated(a, total, least, greatest, magnitude, roundings, step, products=count)
    if bits := current().rules.accumulator_bits:
        reach = (magnitude + abs(total)) / 2 + contract(_raised(x, a), abs(y)) + contract(abs(x), _raised(y, b))
        # Each term is cut where the greatest partial sum ends, and a product may be too long to begin with.
        error = np.where(reach < step * 2.0 ** (bits + 1), 0, 2.0**-bits * (roundings * reach + magnitude))
        result = result.widened(lambda _: error)
    if all(_is_finite(part) for part in (a, b, plus) if part is not None):
        return result

    def among(*pairs: tuple[Any, Any]) -> Any:
        masks = ((np.broadcast_to(p, x.shape), np.broadcast_to(q, y.shape)) for p, q in pairs)
        hits = (contract(p.astype(FLOAT32), q.astype(FLOAT32)) for p, q in masks if p.any() and q.any())
        return sum(hits, np.zeros(np.shape(total))) > 0

    def infinite(p: tuple[Array, Array], q: tuple[Array, Array]) -> Any:
        """Where a product is +inf, given the end of each factor to test for being positive, and negative."""
        return among(
            (p[0] == np.inf, q[0] > 0),
            (p[1] == -np.inf, q[1] < 0),
            (p[0] > 0, q[0] == np.inf),
            (p[1] < 0, q[1] == -np.inf),
        )

    def specials(p: tuple[Array, Array], q: tuple[Array, Array], nans: tuple[Any, Any]) -> list[Any]:
        zero_p, zero_q = ((ends[1] <= 0) & (ends[0] >= 0) for ends in (p, q))
        inf_p, inf_q = ((ends[0] == np.inf) | (ends[1] == -np.inf) for ends in (p, q))
        nan = among((nans[0], True), (True, nans[1]), (inf_p, zero_q), (zero_p, inf_q))
        return [infinite(p, (-q[1], -q[0])), infinite(p, q), nan]

    # Testing the far end of each range tells what may happen, and the near end what must.
    may = must = specials((a.high, a.low), (b.high, b.low), (a.nan, b.nan))
    if not all(z.is_point and (z.nan == np.isnan(z.low)).all() for z in (a, b)):
        must = specials((a.low, a.high), (b.low, b.high), (np.isnan(a.low), np.isnan(b.low)))
    if plus is not None:
        may = [m | p for m, p in zip(may, (plus.low == -np.inf, plus.high == np.inf, plus.nan), strict=True)]
        must = [
            m | p for m, p in zip(must, (plus.high == -np.inf, plus.low == np.inf, np.isnan(plus.low)), strict=True)
        ]
    down, up, nan = must
    result.value = np.where(nan | (up & down), np.nan, np.where(up, np.inf, np.where(down, -np.inf, total)))
    return _with_specials(result, may, must)


def logaddexp_error(work: Precision, terms: Array, totals: Array, axis: int) -> Array:
    """Of the running totals, by logaddexp in any order or by a running maximum and sum.

    Joining two parts rounds the result once, and errs in an exponential and a logarithm. The errors of the parts
    carry over with weights that add up to one.
    """
    sums, joins = work.sums, np.maximum(np.cumsum(terms != -np.inf, axis) - 1, 0)
    functions = 2 * sum(accuracy.ulps(name, sums) for name in ("exp", "log", "log1p")) + 2
    return np.asarray(joins * (sums.unit + sums.wide_unit) * (abs(totals) + functions))


def _raised(values: Array, like: Real) -> Array:
    """A tensor core aligns a subnormal as if it were the least normal number. This is what that adds to each."""
    return np.asarray(np.maximum(float(finfo(like.dtype).smallest_normal) - abs(values), 0) * (values != 0))


def _or_tf32(x: Real) -> Real:
    """Allows rounding or truncation to 11 significant bits."""

    def grid(v: Array) -> Array:  # flushing subnormals does not coarsen the normal numbers
        return np.asarray(precision(FLOAT32, Rules()).ulp(v) * 2.0**13)

    low, high = np.floor(x.low / grid(x.low)) * grid(x.low), np.ceil(x.high / grid(x.high)) * grid(x.high)
    return x.within(x.value, low, high, x.nan).rounded()


def _is_finite(x: Real) -> bool:
    return bool(np.isfinite(x.low).all() and np.isfinite(x.high).all() and not np.any(x.nan))


def _middle_and_radius(x: Real) -> tuple[Array, Array | None]:
    """Of the finite part of each range. An end that has overflowed is taken at the largest finite value."""
    if x.is_point or not (ranged := x.low < x.high).any():
        return _finite(x.low), None
    low = np.where(np.isfinite(x.low), x.low, np.where(ranged, np.minimum(x.high, -x.work.largest), 0))
    high = np.where(np.isfinite(x.high), x.high, np.where(ranged, np.maximum(x.low, x.work.largest), 0))
    return low / 2 + high / 2, high / 2 - low / 2


def _finite(values: Array) -> Array:
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0)


def common_step(values: Array) -> Any:
    """The greatest power of two that divides every value."""
    values = np.asarray(values)
    nonzero = values[values != 0]
    short = nonzero.astype(FLOAT64)
    if not short.size or (values.dtype != FLOAT64 and (short != nonzero).any()):
        return values.dtype.type(0 if short.size else 1)
    fraction, exponent = np.frexp(short)
    digits = (fraction * 2.0**53).astype(INT64)
    return values.dtype.type(np.ldexp((digits & -digits) * 2.0**-53, exponent).min())


def _accumulated(
    like: Real,
    value: Array,
    least: Array,
    greatest: Array,
    magnitude: Array,
    roundings: Any,
    step: Any,
    products: int = 0,
    in_turn: bool = False,
) -> Real:
    """Widens exact sums of finite terms by what rounding and overflow may do to them.

    `products` says how many of the terms are products. Each is a step, so it may be rounded more than the sum is.
    """
    sums = like.work.sums
    is_coarse = current().rules.coarse
    work = like.work if products or is_coarse else sums
    underflows = products + roundings * work.flushes
    relative = roundings * (sums.unit + sums.wide_unit)
    if not in_turn:
        relative = np.minimum(relative, max(_LONGEST_CHAIN * (sums.unit + sums.wide_unit), _MOST_RELATIVE))
    if work is not sums:
        # A sum in 16 bits seldom errs by more than a few roundings of the whole, far less than it could.
        relative = relative + work.unit * (1 + relative) * (np.minimum(roundings, 2) if is_coarse else 1)
    # No partial sum passes the sum of the terms of its sign.
    above, below = (magnitude + greatest) / 2, (magnitude - least) / 2
    exact = ((np.maximum(above, below) < step * 2.0**work.digits) & (step >= work.tiny)) | (magnitude == 0)
    error = np.where(exact, 0, relative * magnitude + underflows * work.tiny)
    over, under = above + error > work.largest, below + error > work.largest
    low, high = np.where(under, -np.inf, least - error), np.where(over, np.inf, greatest + error)
    return like.within(value, low, high, over & under).rounded()


def _with_specials(finite: Real, may: Sequence[Any], must: Sequence[Any]) -> Real:
    """Adds the terms that may be, or must be, (-inf, +inf, NaN) to a sum of the others."""
    down, up = may[0] | (finite.low == -np.inf), may[1] | (finite.high == np.inf)
    low = np.where(must[1], np.inf, np.where(down, -np.inf, finite.low))
    high = np.where(must[0], -np.inf, np.where(up, np.inf, finite.high))
    only_nan = must[2] | (must[0] & must[1])
    low, high = np.where(only_nan, np.nan, low), np.where(only_nan, np.nan, high)
    return finite.within(finite.value, low, high, may[2] | (down & up))
