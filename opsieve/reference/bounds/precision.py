"""The floating-point formats that kernels compute in."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opsieve.case.dtypes import BFLOAT16, FLOAT8S, FLOAT32, FLOAT64, Array, DType, finfo, widened
from opsieve.reference.context import Rules, current

EXTENDED = np.dtype(np.longdouble)


@dataclass(frozen=True, slots=True)
class Precision:
    """The least precise format that an intermediate may have."""

    dtype: DType
    wide: DType  # what the reference itself computes in
    digits: int
    unit: float  # relative error of one rounding
    wide_unit: float
    tiny: Any  # the least value that is sure to survive: subnormal, unless it `flushes`
    largest: Any
    accuracy: str
    flushes: bool
    accumulator: DType  # the format of long sums and products

    @property
    def relaxed(self) -> bool:
        return self.accuracy == "relaxed"

    @property
    def sums(self) -> "Precision":
        """The precision that long sums and products run in."""
        wider = self.accumulator
        return self if wider == self.dtype else self.like(_precision(wider, wider, self.accuracy, self.flushes))

    @property
    def library(self) -> "Precision":
        """The precision that a library function is computed in, before its result is rounded to this one."""
        return _precision(FLOAT32, FLOAT32, self.accuracy, self.flushes) if self.digits < 24 else self

    def like(self, other: "Precision") -> "Precision":
        """The other one, with this one's way to overflow."""
        return other

    def round(self, values: Array, dtype: DType | None = None) -> Array:
        rounded: Array = np.asarray(values).astype(self.dtype if dtype is None else dtype).astype(self.wide)
        return rounded

    def ulp(self, values: Array) -> Array:
        """The spacing of this format around finite values."""
        spacing = np.ldexp(self.wide.type(1), np.frexp(values)[1] - self.digits)
        return np.asarray(np.where(values == 0, self.tiny, np.maximum(spacing, self.tiny)))


def precision(dtype: DType, rules: Rules | None = None) -> Precision:
    """The working precision for a result of `dtype`: float32 for 16-bit floats, unless the rules are narrow."""
    rules = rules or current().rules
    flushes = rules.accuracy == "relaxed" or rules.flush
    if rules.coarse:
        return _precision(BFLOAT16, FLOAT32, rules.accuracy, flushes)
    dtype = FLOAT32 if dtype in FLOAT8S else dtype  # nothing computes in float8
    accumulator = dtype if rules.narrow_sums else widened(dtype)
    step = dtype if rules.narrow_steps else accumulator
    return _precision(step, accumulator, rules.accuracy, flushes)


def nearest(values: Array, dtype: DType) -> Array:
    """Rounded once, with ties to even. What is too large becomes an infinity, whether or not the dtype has one."""
    info = finfo(dtype)
    step = np.ldexp(np.ones_like(values), np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant)
    rounded = np.rint(values / step) * step
    return np.asarray(np.where(abs(rounded) > float(info.max), rounded * np.inf, rounded))


def stored_precision(dtype: DType) -> Precision:
    """That of a value which has been stored in `dtype` itself."""
    return precision(dtype, replace(current().rules, narrow_sums=True))


@functools.cache
def _precision(dtype: DType, accumulator: DType, accuracy: str, flushes: bool) -> Precision:
    wide: DType = EXTENDED if dtype == FLOAT64 else FLOAT64
    info = finfo(dtype)
    return Precision(
        dtype=dtype,
        wide=wide,
        digits=info.nmant + 1,
        unit=float(info.eps) / 2,
        wide_unit=float(np.finfo(wide).eps) / 2,
        tiny=wide.type(float(info.smallest_normal if flushes else info.smallest_subnormal)),
        largest=wide.type(float(info.max)),
        accuracy=accuracy,
        flushes=flushes,
        accumulator=accumulator,
    )
