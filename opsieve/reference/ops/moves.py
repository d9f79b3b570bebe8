"""What the ops that move elements share: converting them on the way, and combining those that meet."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opsieve.case import Array, DType, Operand, Scalar, Shape
from opsieve.case.dtypes import BOOL, FLOAT64, INT64, cast, finfo, is_float, is_integer, is_narrow, limits
from opsieve.errors import require
from opsieve.reference.bounds.precision import precision
from opsieve.reference.bounds.real import Real, choose, converted, real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.sampler import ANY, Domain, Sampler

Reduction = Literal["sum", "prod", "mean", "amax", "amin"]


def convertible(source: DType, target: DType) -> Domain:
    """Floats are undefined outside an integer dtype's range. Half of the range leaves them room to round."""
    low, high = limits(target)
    return Domain((low // 2, high // 2)) if is_float(source) and is_integer(target) else ANY


def sample_fill(g: Sampler, dtype: DType) -> Scalar:
    """A Python number that the dtype can hold, now and then one of another category."""
    return g.number(Domain((0, 100))) if g.rarely() else g.scalar(dtype)


def require_fits(number: Scalar, dtype: DType) -> None:
    """torch refuses a Python number that overflows the dtype, except that an unsigned one wraps negative integers."""
    require(isinstance(number, int | float), "expected a Python number")
    low, high = limits(dtype)
    low = -high if not low and isinstance(number, int) else low
    special = is_float(dtype) and not math.isfinite(number)
    require(dtype == BOOL or special or low <= number <= high, f"{number} overflows {dtype}")


def arranged(arrange: Callable[..., Array], *parts: Real) -> Real:
    """Applies a function that only moves the elements of its arguments."""
    value = arrange(*(part.value for part in parts))
    if all(part.is_point for part in parts):
        return parts[0].exactly(value)
    low, high = arrange(*(part.low for part in parts)), arrange(*(part.high for part in parts))
    return parts[0].within(value, low, high, arrange(*(np.broadcast_to(p.nan, np.shape(p.value)) for p in parts)))


def moved(arrange: Callable[..., Array], dtype: DType, *operands: Operand) -> Array | Real:
    """Converts the operands to `dtype`, and lets `arrange` move their elements."""
    foreign = [array for array in map(np.asarray, operands) if array.dtype != dtype]
    for array in foreign:
        if is_float(array.dtype) and is_integer(dtype):
            (low, high), whole = limits(dtype), np.trunc(cast(array, FLOAT64))
            require(((low <= whole) & (whole < high + 1)).all(), f"a value is outside the range of {dtype}")
    # A conversion has one answer, unless it may round twice or flush.
    if foreign and is_float(dtype) and (is_narrow(dtype) or precision(dtype).flushes):
        return arranged(arrange, *(converted(operand, dtype) for operand in operands)).with_signed_zero()
    return arrange(*(cast(operand, dtype) for operand in operands))


def _folding(function: np.ufunc, shape: Shape, targets: Array) -> Callable[[Array], Array]:
    """Takes an output's first values followed by those written to it, and combines the ones that meet."""
    size = math.prod(shape)

    def fold(terms: Array) -> Array:
        result = terms[:size].copy()
        function.at(result, targets, terms[size:])
        return result.reshape(shape)

    return fold


def counted(shape: Shape, targets: Array, include_self: bool) -> Array:
    """How many values go into each element of a mean."""
    return np.maximum(np.bincount(targets, minlength=math.prod(shape)) + include_self, 1).reshape(shape)


def combined(
    input: Array, targets: Array, written: Array | Real, reduce: Reduction, include_self: bool = True
) -> Array | Real:
    """The input, with each written value combined into the element at its flat target, in any order."""
    function = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}.get(reduce, np.add)
    fold, dtype, start = _folding(function, input.shape, targets), input.dtype, input.flatten()
    if not include_self:
        start[targets] = _neutral(reduce, dtype)
    if not is_float(dtype):
        terms = np.concatenate([start, np.asarray(written)])
        if reduce != "mean":
            return fold(terms)
        require(dtype != BOOL, "bools have no mean")
        return cast(fold(cast(terms, INT64)) // counted(input.shape, targets, include_self), dtype)

    written = written if isinstance(written, Real) else real(written, dtype)
    x = arranged(lambda *parts: np.concatenate(parts), real(start, dtype), written)
    if reduce == "prod":
        return _multiplied(fold, _folding(np.add, input.shape, targets), x)
    if reduce in ("amax", "amin"):
        extreme = x.map(fold)
        return extreme.within(extreme.value, extreme.low, extreme.high, np.isnan(extreme.value))
    total = summed(fold, x, in_turn=True)
    return total if reduce == "sum" else averaged(total, counted(input.shape, targets, include_self))


def averaged(total: Real, count: Array | Real) -> Real:
    """The division is often a second kernel, which reads the stored sum."""
    divisor = total.constant(count)
    return choose(divisor.value == 1, total, total.or_stored().times_reciprocal(divisor))


def _neutral(reduce: Reduction, dtype: DType) -> Any:
    low, high = (-np.inf, np.inf) if is_float(dtype) else limits(dtype)
    return {"prod": 1, "amax": low, "amin": high}.get(reduce, 0)


def _multiplied(multiply: Callable[[Array], Array], add_up: Callable[[Array], Array], x: Real) -> Real:
    """Products in any order. Each multiplication errs by a factor within 1 ± u, or underflows by the least value."""
    work, size = x.work.sums, abs(x)

    def count(mask: Array) -> Array:
        return add_up(np.asarray(mask, INT64))

    roundings = np.maximum(count((size.low != 1) | (size.high != 1)) - 1, 0)
    slack = (1 - work.wide.type(work.unit) - 4 * work.wide_unit) ** -roundings
    # Every partial product lies between the product of the factors under one, and that of those over it.
    peak = multiply(np.fmax(size.high, 1)) * slack
    trough = multiply(np.where(size.high > 0, np.minimum(size.low, 1), 1)) / slack
    overflows = peak > work.largest
    underflows = (trough < float(finfo(work.dtype).smallest_normal)) & (roundings > 0)
    lost = np.where(underflows, roundings * work.tiny * peak, 0)
    zero, infinite = count(size.high == 0) > 0, count(size.low == np.inf) > 0
    least = np.where(infinite, np.inf, np.fmax(multiply(size.low) / slack - lost, 0))
    most = np.where(zero, 0, np.where(overflows, np.inf, multiply(size.high) * slack + lost))
    only_nan = (count(np.isnan(x.value)) > 0) | (zero & infinite)
    nan = only_nan | (overflows & (underflows | (count(size.low == 0) > 0)))
    sign = np.where(only_nan, np.nan, multiply(np.copysign(1, x.value)))
    ends = sign * least, sign * most
    return x.within(multiply(x.value), np.minimum(*ends), np.maximum(*ends), nan).rounded()
