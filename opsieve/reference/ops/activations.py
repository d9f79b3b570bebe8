"""Activation functions."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from opsieve.case import Array, DType, Scalar
from opsieve.case.dtypes import BOOL, FLOAT32, FLOATS, INT8, NUMBERS, UINT8, floating, is_float, limits, promote
from opsieve.errors import require
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, after_roundings, choose, converted, factor, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import unary
from opsieve.reference.ops.functions import FUNCTIONS, special
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import axis

PI = 4 * np.arctan(np.longdouble(1))
SELU = "1.0507009873554804934193349852946", "1.6732632423543772848170429916717"  # its scale and alpha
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
    """As 1 / (1 + exp(-x)). For negative x also as e / (1 + e) with e = exp(x), which cannot overflow.

    For positive x also as 1 less the value at -x, as MLX does it.
    """
    plain, e = 1 / (1 + (-x).exp()), x.exp()
    return choose(
        x.high < 0, plain.hull(e.times_reciprocal(1 + e)), choose(x.low > 0, plain.hull(1 - 1 / (1 + e)), plain)
    )


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE | Is.UNSIGNED, destinations=FLOATS)
def sigmoid(input: Array) -> Real:
    return logistic(real(input, floating(input.dtype)))


@op(unary, Is.POINTWISE, dtypes=FLOATS, aten=[], home="F")
def silu(input: Array) -> Real:
    return _gated(x := _floats(input), x)


def _gated(x: Real, gate: Real) -> Real:
    """As one quotient, or as a product with a sigmoid that may come from a kernel of its own."""
    return (x / (1 + (-gate).exp())).hull(x * logistic(gate).or_stored())


@op(_sampling("beta", "threshold"), Is.POINTWISE, dtypes=FLOATS, aten=[], home="F")
def softplus(input: Array, beta: Scalar = 1.0, threshold: Scalar = 20.0) -> Real:
    x = _floats(input)
    scale, limit = _parameter(beta, x), _parameter(threshold, x)
    z = x * scale
    return _branches(z.high > limit.low, x, z.nan | ~(z.low > limit.high), soft_ramp(z).times_reciprocal(scale))


def soft_ramp(x: Real) -> Real:
    """log(1 + exp(x)), as logaddexp does it, or as written wherever that does not overflow."""
    log1p = FUNCTIONS["log1p"]
    stable, plain = x.map(lambda v: np.maximum(v, 0)) + log1p((-abs(x)).exp()), log1p(x.exp())
    return choose(plain.high < np.inf, stable.hull(plain), stable)


@op(unary, Is.POINTWISE | Is.MONOTONE, dtypes=FLOATS, aten=[], home="F")
def logsigmoid(input: Array) -> Real:
    return -soft_ramp(-_floats(input))


@op(unary, Is.POINTWISE, dtypes=FLOATS, aten=[], home="F")
def mish(input: Array) -> Real:
    """x tanh(softplus(x)). With e = exp(x) and n = e (e + 2), the factor is also n / (n + 2)."""
    x = _floats(input)
    n = (e := x.exp()) * (e + 2)
    gate = FUNCTIONS["tanh"](soft_ramp(x))
    return x * choose(x.high < 20, gate.hull(n / (n + 2)), gate).or_stored()


@op(unary, Is.POINTWISE | Is.MONOTONE, dtypes=FLOATS, aten=[], home="F")
def hardsigmoid(input: Array) -> Real:
    return _hard_gate(_floats(input))


def _hard_gate(x: Real) -> Real:
    """As relu6(x + 3) / 6, or as x / 6 + 1 / 2 between its corners."""
    line = (x.times_reciprocal(6) + 0.5).map(lambda v: np.clip(v, 0, 1))
    return (x + 3).map(lambda v: np.clip(v, 0, 6)).times_reciprocal(6).hull(line)


@op(unary, Is.POINTWISE, dtypes=FLOATS, aten=[], home="F")
def hardswish(input: Array) -> Real | Between:
    """torch multiplies before it divides by 6, which may overflow. -inf gives NaN there, and 0 by the definition."""

    def formula(x: Real) -> Real:
        product = (x * (x + 3).map(lambda v: np.clip(v, 0, 6))).times_reciprocal(6).hull(x * _hard_gate(x).or_stored())
        return choose(x.high <= -3, product.hull(x.constant(0)), product)

    return or_overflowed(formula, _floats(input))


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE, dtypes=FLOATS, aten=[], home="F")
def selu(input: Array) -> Real:
    x = _floats(input)
    scale, alpha = (x.constant(np.array(digits, np.longdouble)) for digits in SELU)
    bend = FUNCTIONS["expm1"](x)
    return _branches(x.high >= 0, x * scale, ~(x.low > 0), (bend * alpha * scale).hull(bend * (alpha * scale)))


def sample_prelu(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    shape = input.shape[1:2] if input.ndim > 1 and not g.rarely() else g.choice([(1,), ()])
    return {"input": input, "weight": g.tensor(shape, input.dtype)}


@op(sample_prelu, dtypes=FLOATS, aten=[], home="F")
def prelu(input: Array, weight: Array) -> Real:
    """The weight has one slope, or one for each channel."""
    require(weight.dtype == input.dtype and weight.ndim < 2, "the weight must be a vector of the input's dtype")
    require(weight.size == 1 or weight.shape == input.shape[1:2], "there must be one weight, or one for each channel")
    slopes = weight.reshape(() if weight.size == 1 else (weight.size, *[1] * (input.ndim - 2)))
    x = _floats(input)
    return _rectified(x, x * x.operand(slopes))


def sample_glu(g: Sampler) -> Args:
    shape = list(g.shape(1, beside=2))
    options = g.options(dim=lambda: g.dim(len(shape)))
    shape[options.get("dim", -1)] *= 2
    return {"input": g.tensor(tuple(shape), g.dtype()), **options}


@op(sample_glu, Is.ALONG_DIM, dtypes=FLOATS, aten=[], home="F")
def glu(input: Array, dim: int = -1) -> Real:
    """The first half along `dim`, times the sigmoid of the second."""
    require(input.ndim and not input.shape[axis(dim, input.ndim)] % 2, "the axis must have an even length")
    return _gated(*map(_floats, np.split(input, 2, dim)))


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
