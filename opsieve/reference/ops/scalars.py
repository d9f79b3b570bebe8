"""Python numbers that torch converts to a dtype with a range check: fill values, bounds and coefficients."""

import math

from opsieve.case.dtypes import BOOL, FLOAT32, FLOAT64, INT64, NAMES, DType, Scalar, is_float, is_narrow, limits
from opsieve.errors import require
from opsieve.reference.sampler import ANY, Domain, Sampler


def require_fit(name: str, scalar: Scalar, dtype: DType) -> None:
    """A float is then cut to an integer dtype, and a negative int down to -255 wraps into uint8."""
    require(type(scalar) in (bool, int, float), f"{name} must be a number")
    if dtype == BOOL or (is_float(dtype) and not math.isfinite(scalar)):
        return
    low, high = limits(dtype)
    if low == 0 and isinstance(scalar, int):
        low = -high
    require(low <= scalar <= high, f"{name} is outside the range of {NAMES[dtype]}")


def require_fill(name: str, scalar: Scalar, dtype: DType, count: int = 1) -> None:
    """The check for a number that fills `count` elements. A lone 16-bit float may overflow to infinity."""
    require_fit(name, scalar, FLOAT64 if is_narrow(dtype) and count == 1 else dtype)


def fitting(source: DType, dtype: DType) -> Domain:
    """Values of `source` that are sure to pass the check for `dtype`."""
    return ANY if dtype in (source, BOOL, FLOAT64) else Domain(limits(dtype))


def number_for(g: Sampler, dtype: DType) -> Scalar:
    """A number that passes the check, at times of another category than the dtype."""
    source = g.choice([INT64, FLOAT32, BOOL]) if g.rarely() else dtype
    return g.scalar(source, fitting(source, dtype))
