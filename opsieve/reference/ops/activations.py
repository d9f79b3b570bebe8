"""Activation functions."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from opsieve.case import Array, DType, Scalar
from opsieve.case.dtypes import BOOL, FLOAT32, FLOATS, INT8, NUMBERS, UINT8, floating, is_float, limits, promote
from opsieve.errors import require
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.real import Real, after_roundings, choose, converted, factor, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import unary
from opsieve.reference.ops.functions import FUNCTIONS, special
from opsieve.reference.sampler import Args, Sampler

PI = 4 * np.arctan(np.longdouble(1))
CUBIC = 0.044715  # the coefficient in gelu's approximation
# This near to 1, even a float64 library's erf and tanh give exactly that. Their ULPs there, times a huge x, would
# allow any result.
SATURATED = 2.0**-106


def _floats(input: Array) -> Real:
    require(is_float(input.dtype), "the input must be a float tensor")
    return real(input, input.dtype)


def _fits(scalar: Scalar, dtype: DType) -> bool:
    low, high = limits(dtype)
    return low <= scalar <= high or (is_float(dtype) and not math.isfinite(scalar))


def _parameter(scalar: Scalar, x: Real) -> Real:
    require(_fits(scalar, promote(x.dtype, FLOAT32)), "a parameter is outside the range of the arithmetic")
    return factor(scalar, x.dtype)


def _branches(may_be_first: Array, first: Real, may_be_second: Array, second: Real) -> Real:
    """Each branch wherever a kernel may take it."""
    return choose(may_be_first, first, second).hull(choose(may_be_second, second, first))


def _rectified(x: Real, negative: Real) -> Real:
    """x where it is positive. At zero, torch's documentation and its kernels differ on the branch."""
    return _branches(x.high >= 0, x, ~(x.low > 0), negative)


def _sampling(*keywords: str) -> Callable[[Sampler], Args]:
    def sample(g: Sampler) -> Args:
        args = unary(g)
        return args | g.options(
            **dict.fromkeys(keywords, lambda: g.scalar(INT8 if g.rarely() else args["input"].dtype))
        )

    return sample


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE, dtypes=NUMBERS)
def relu(input: Array) -> Array | Real:
    """NaN stays NaN. -0 may give either zero, as a maximum of the two may."""
    require(input.dtype != BOOL, "the input must not be a bool tensor")
    if not is_float(input.dtype):
        return np.asarray(np.maximum(input, 0))
    return _floats(input).map(lambda v: np.where(v < 0, 0, v))


@op(_sampling("negative_slope"), Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE, dtypes=FLOATS, home="F")
def leaky_relu(input: Array, negative_slope: Scalar = 0.01) -> Real:
    x = _floats(input)
    return _rectified(x, x * _parameter(negative_slope, x))


@op(_sampling("alpha"), Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE, dtypes=FLOATS, home="F")
def elu(input: Array, alpha: Scalar = 1.0) -> Real:
    x = _floats(input)
    return _rectified(x, FUNCTIONS["expm1"](x) * _parameter(alpha, x))


def sample_hardtanh(g: Sampler) -> Args:
    dtype = g.dtype()
    low, high = sorted(g.scalar(dtype) for _ in range(2))
    if not is_float(dtype) and max(-low, high) < 100 and g.rarely():
        low, high = low - 0.5, high + 0.5
    bounds = g.options(min_val=lambda: low, max_val=lambda: high)
    if len(bounds) == 1:  # it must not cross the other's default
        bounds = {"min_val": min(low, 1)} if "min_val" in bounds else {"max_val": max(high, -1)}
    if not is_float(dtype) and bounds.get("min_val", -1) >= 0 and high < 256 and g.allowed([UINT8]) and g.flag():
        dtype = UINT8
    return {"input": g.tensor(g.shape(), dtype), **bounds}


# uint8 is not listed, since it is valid only with a min_val, which a backend may lack.
@op(
    sample_hardtanh,
    Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE,
    dtypes=[dtype for dtype in NUMBERS if dtype != UINT8],
    home="F",
)
def hardtanh(input: Array, min_val: Scalar = -1.0, max_val: Scalar = 1.0) -> Array | Real:
    """Unlike clamp, keeps the dtype: the bounds of an integer tensor are truncated."""
    dtype = input.dtype
    require(dtype != BOOL, "the input must not be a bool tensor")
    require(not min_val > max_val, "min_val is greater than max_val")
    low, high = (b if is_float(dtype) or not math.isfinite(b) else int(b) for b in (min_val, max_val))
    require(_fits(low, dtype) and _fits(high, dtype), "a bound is outside the input's range")
    if not is_float(dtype):
        return np.asarray(np.clip(input, low, high))
    return _floats(input).corners(np.maximum, converted(low, dtype)).corners(np.minimum, converted(high, dtype))


def logistic(x: Real) -> Real:
    """As 1 / (1 + exp(-x)). For negative x also as e / (1 + e) with e = exp(x), which cannot overflow."""
    plain, e = 1 / (1 + (-x).exp()), x.exp()
    return choose(x.high < 0, plain.hull(e.times_reciprocal(1 + e)), plain)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE, destinations=FLOATS)
def sigmoid(input: Array) -> Real:
    return logistic(real(input, floating(input.dtype)))


@op(unary, Is.POINTWISE, dtypes=FLOATS, aten=[], home="F")
def silu(input: Array) -> Real:
    """As one quotient, or as a product with a sigmoid that may come from a kernel of its own."""
    x = _floats(input)
    return (x / (1 + (-x).exp())).hull(x * logistic(x).or_stored())


@op(_sampling("beta", "threshold"), Is.POINTWISE, dtypes=FLOATS, aten=[], home="F")
def softplus(input: Array, beta: Scalar = 1.0, threshold: Scalar = 20.0) -> Real:
    x = _floats(input)
    scale, limit = _parameter(beta, x), _parameter(threshold, x)
    z, log1p = x * scale, FUNCTIONS["log1p"]
    # As logaddexp does it, or as written, wherever that does not overflow.
    stable, plain = z.map(lambda v: np.maximum(v, 0)) + log1p((-abs(z)).exp()), log1p(z.exp())
    smooth = choose(plain.high < np.inf, stable.hull(plain), stable)
    return _branches(z.high > limit.low, x, z.nan | ~(z.low > limit.high), smooth.times_reciprocal(scale))


def sample_gelu(g: Sampler) -> Args:
    return unary(g) | g.options(approximate=lambda: g.choice(["tanh", "tanh", "none"]))


@op(sample_gelu, Is.POINTWISE, dtypes=FLOATS, home="F")
def gelu(input: Array, approximate: Literal["none", "tanh"] = "none") -> Real:
    """x (1 + erf(z)) / 2, or the same with tanh."""
    x = _floats(input)
    return x * gelu_gate(x, approximate)


def gelu_gate(x: Real, approximate: str) -> Real:
    """The factor of x. Its sum cancels for negative x, so some kernels avoid it."""
    require(approximate in ("none", "tanh"), "approximate must be 'none' or 'tanh'")
    if approximate == "tanh":
        z = gelu_cubic(x)
        gate, odd = logistic(z.map(lambda v: 2 * v)), FUNCTIONS["tanh"](z)
    else:
        # A constant, and a product or a division.
        root = np.sqrt(x.work.wide.type(2))
        z = after_roundings(2 + 2 * accuracy.ulps("divide", x.work), x.map(lambda v: v / root))
        gate, odd = special("erfc", -z).map(lambda v: v / 2), special("erf", z)
    return gate.hull(choose(gate.value < SATURATED, x.constant(0), (1 + odd).map(lambda v: v / 2)))


def gelu_cubic(x: Real) -> Real:
    """The argument of tanh: two constants, four products and a sum of terms of one sign, in any order."""
    return after_roundings(7, x.map(lambda v: x.work.wide.type(np.sqrt(2 / PI)) * (v + CUBIC * v * v * v)))
