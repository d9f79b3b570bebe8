"""Ops that compute each output element from the matching elements of broadcast operands."""

from typing import Literal

import numpy as np

from opsieve.case import Array, DType, Operand, Scalar
from opsieve.case.dtypes import BOOL, FLOATS, NUMBERS, cast, floating, is_float, result_type
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, choose, converted, factor, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.operands import with_divisor
from opsieve.reference.ops.scalars import require_fill, require_fit
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import broadcast


def unary(g: Sampler) -> Args:
    return {"input": g.tensor(g.shape(), g.dtype())}


def binary(g: Sampler, domain: Domain = ANY) -> Args:
    """Two operands that broadcast. The second may be a Python scalar, and lies in `domain`."""
    shape = g.shape()
    input = g.tensor(g.broadcastable(shape), g.dtype())
    other = g.number(domain) if g.rarely() else g.tensor(g.broadcastable(shape), g.dtype(), domain)
    return {"input": input, "other": other}


def sample_add(g: Sampler) -> Args:
    args = binary(g)
    return args | g.options(alpha=lambda: g.scalar(result_type(*args.values())))


@op(sample_add, Is.POINTWISE | Is.MONOTONE | Is.WRITING)
def add(input: Array, other: Operand, alpha: Scalar = 1) -> Array | Real:
    broadcast(input, other)
    dtype = result_type(input, other)
    require(type(alpha) is not bool or dtype == BOOL, "alpha may be a bool only for a bool result")
    require(type(alpha) is not float or is_float(dtype), "alpha may be a float only for a float result")
    require_fit("alpha", alpha, dtype)
    if not is_float(dtype):
        return np.asarray(cast(input, dtype) + cast(alpha, dtype) * cast(other, dtype))
    if alpha == 1:
        return (real(input, dtype) + real(other, dtype)).with_signed_zero()
    return real(input, dtype) + (real(alpha, dtype) * real(other, dtype)).or_stored()


@op(binary, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.RARE)
def mul(input: Array, other: Operand) -> Array | Real:
    broadcast(input, other)
    dtype = result_type(input, other)
    if not is_float(dtype):
        return cast(input, dtype) * cast(other, dtype)
    return (real(input, dtype) * factor(other, dtype)).with_signed_zero()


def sample_div(g: Sampler) -> Args:
    args = binary(g)
    dtype = result_type(*args.values())
    modes = [None] if dtype == BOOL else ["floor", "trunc", None]
    options = g.options(rounding_mode=lambda: g.choice(modes))
    return (with_divisor(g, args) if options.get("rounding_mode") else args) | options


@op(sample_div, Is.POINTWISE | Is.MONOTONE | Is.SIGN_SENSITIVE | Is.WRITING | Is.UNSIGNED, destinations=NUMBERS)
def div(input: Array, other: Operand, rounding_mode: Literal["floor", "trunc"] | None = None) -> Array | Real:
    require(rounding_mode in ("floor", "trunc", None), "rounding_mode must be 'floor', 'trunc' or None")
    if rounding_mode:
        return rounded_quotient(input, other, rounding_mode)
    broadcast(input, other)
    dtype = floating(result_type(input, other))
    a, b = real(input, dtype), factor(other, dtype)
    return (a.times_reciprocal(b) if np.ndim(other) == 0 else a / b).with_signed_zero()


def integer_operands(input: Operand, other: Operand, dtype: DType) -> tuple[Array, Array]:
    """The dividend and divisor of an integer division."""
    x, y = cast(input, dtype), cast(other, dtype)
    require(y.all() or not x.size, "an integer divisor is zero")
    return x, y


def rounded_quotient(input: Operand, other: Operand, rounding_mode: str) -> Array | Real:
    broadcast(input, other)
    dtype = result_type(input, other)
    require(dtype != BOOL, "bools have no rounded division")
    if is_float(dtype):
        return _whole_quotient(real(input, dtype), real(other, dtype), rounding_mode)
    floor, rest = np.divmod(*integer_operands(input, other, dtype))
    return np.asarray(floor + ((rest != 0) & (floor < 0)) if rounding_mode == "trunc" else floor)


def _whole_quotient(a: Real, b: Real, rounding_mode: str) -> Real:
    """`floor` is Python's `//`, so 1 // 0.1 is 9. `trunc` may round the quotient first, to 16 bits too."""
    if rounding_mode == "floor":
        whole = a.quotient(np.floor_divide, b)
    else:
        whole = a.quotient(np.divide, b).rounded().or_stored().hull(a.quotient(_exact_trunc, b)).map(np.trunc)
    # Both come to (a - fmod(a, b)) / b, less one: two roundings and a division, which show
    # only in a quotient too large for them to vanish in rounding to a whole number.
    work = a.work
    loose = whole.widened(lambda v: 2 * work.unit * abs(v)).rounded("divide")
    return loose.map(np.rint)


def _exact_trunc(a: Array, b: Array) -> Array:
    quotient = a / b
    return np.where(np.isfinite(quotient), np.copysign(abs(a) // abs(b), quotient), quotient)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.UNSIGNED, destinations=FLOATS)
def exp(input: Array) -> Real:
    return real(input, floating(input.dtype)).exp()


def sample_where(g: Sampler) -> Args:
    shape = g.shape()
    condition = g.tensor(g.broadcastable(shape), BOOL)
    tensor = g.tensor(g.broadcastable(shape), g.dtype())
    if not g.rarely():
        return {"condition": condition, "input": tensor, "other": g.tensor(g.broadcastable(shape), g.dtype())}
    scalar = g.scalar(g.choice([tensor.dtype, floating(tensor.dtype)]))
    input, other = (scalar, tensor) if g.flag() else (tensor, scalar)
    return {"condition": condition, "input": input, "other": other}


@op(sample_where, Is.POINTWISE | Is.MONOTONE | Is.RARE, auxiliary=["condition"])
def where(condition: Array, input: Operand, other: Operand) -> Array | Real:
    require(condition.dtype == BOOL, "the condition must be a bool tensor")
    broadcast(condition, input, other)
    dtype = result_type(input, other)
    for name, operand in (("input", input), ("other", other)):
        if not isinstance(operand, np.ndarray):
            require_fill(name, operand, dtype)
    if not is_float(dtype):
        return np.where(condition, cast(input, dtype), cast(other, dtype))
    return choose(condition, converted(input, dtype), converted(other, dtype)).with_signed_zero()
