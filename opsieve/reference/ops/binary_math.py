"""The maths library's functions of two arguments."""

import numpy as np

from opsieve.case import Array, Operand
from opsieve.case.dtypes import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT64,
    NUMBERS,
    cast,
    floating,
    is_float,
    is_narrow,
    limits,
    result_type,
)
from opsieve.errors import require
from opsieve.reference.bounds.accuracy import is_cuda_float32
from opsieve.reference.bounds.expected import Expected, expect
from opsieve.reference.bounds.readings import OneOf, over_readings
from opsieve.reference.bounds.real import Real, choose, converted, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import binary
from opsieve.reference.ops.operands import redrawn, tensors
from opsieve.reference.ops.scalars import require_fit
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import broadcast

_SHORTCUTS = (2.0, 0.5, 3.0, -1.0, -0.5, -2.0, 1.0, 0.0)  # exponents that kernels treat apart


@op(tensors, Is.POINTWISE | Is.SIGN_SENSITIVE | Is.WRITING | Is.UNSIGNED, destinations=FLOATS)
def atan2(input: Array, other: Array) -> Real:
    require(isinstance(other, np.ndarray), "other must be a tensor")
    broadcast(input, other)
    dtype = floating(result_type(input, other))
    # Rounding keeps an operand's sign, and within a quadrant the angle is monotone.
    return real(input, dtype).corners(np.arctan2, real(other, dtype)).rounded("atan2").with_signed_zero()


@op(binary, Is.POINTWISE | Is.SIGN_SENSITIVE | Is.WRITING | Is.UNSIGNED, aten=[], destinations=FLOATS)
def copysign(input: Array, other: Operand) -> Real | OneOf:
    """Converting a NaN to another format may lose its sign, as torch's conversion to bfloat16 does."""
    broadcast(input, other)
    dtype, signs = floating(result_type(input, other)), np.asarray(other)
    size, negative, unsure = abs(converted(input, dtype)), np.signbit(cast(other, FLOAT32)), signs != signs
    result = choose(negative, -size, size).with_signed_zero()
    if (signs.dtype == dtype and not is_narrow(dtype)) or not unsure.any():
        return result
    answers = [expect(result), expect(choose(negative ^ unsure, -size, size).with_signed_zero())]
    return OneOf(answers[0].value, answers)


def sample_pow(g: Sampler) -> Args:
    form = g.choice(["tensors", "scalar exponent", "tensors", "scalar exponent", "scalar base"])
    if form == "scalar base":
        return {"input": g.number(), "exponent": g.tensor(g.shape(), g.dtype())}
    if form == "tensors":
        args = tensors(g, ("input", "exponent"))
        if g.flag():  # otherwise most powers of a negative base are NaN, or overflow
            args["input"] = redrawn(g, args["input"], INT64, Domain((0, 16)))
        return args
    input = g.tensor(g.shape(), g.dtype())
    dtype = floating(input.dtype) if g.rarely() else input.dtype
    if not is_float(dtype):
        return {"input": input, "exponent": g.scalar(dtype, Domain((0, limits(dtype)[1])))}
    if g.flag():
        return {"input": input, "exponent": g.scalar(dtype)}
    exponent = g.choice(_SHORTCUTS)
    as_int = exponent.is_integer() and is_float(input.dtype) and g.flag()
    return {"input": input, "exponent": int(exponent) if as_int else exponent}


@op(sample_pow, Is.POINTWISE | Is.SIGN_SENSITIVE | Is.WRITING, name="pow", dtypes=NUMBERS)
def power(input: Operand, exponent: Operand) -> Array | Expected:
    broadcast(input, exponent)
    dtype = result_type(input, exponent)
    if isinstance(exponent, np.ndarray):
        require(dtype != BOOL, "a bool result needs a scalar exponent")
    else:
        require(isinstance(input, np.ndarray), "an operand must be a tensor")
        require(is_float(dtype) or exponent >= 0, "an integer's scalar exponent must not be negative")
        if dtype != FLOAT32:
            require_fit("exponent", exponent, dtype)
    if is_float(dtype):
        return over_readings(_float_power, dtype, input, exponent)
    base, n = cast(input, dtype), cast(exponent, dtype)
    # A negative power is cut to an integer, which leaves only those of 1 and -1.
    return cast(np.where(n < 0, (abs(base) == 1) * base ** (n & 1), base ** np.maximum(n, 0)), dtype)


def _float_power(base: Real, exponent: Real) -> Real:
    # np.power would take a square root for a lone 0.5, which differs from C's pow at -inf and -0.
    result = base.corners(np.float_power, exponent).rounded("pow")
    one = (base.value == 1) | (exponent.value == 0)  # exact by the spec's list of edge cases, even beside NaN
    result = choose(one, base.constant(1), result)
    if base.work.relaxed or is_cuda_float32(base.work):  # fast math may go through the logarithm
        size = (exponent * abs(base).log()).exp()
        result = result.hull(choose(np.signbit(result.value), -size, size))
    return result.with_signed_zero()
