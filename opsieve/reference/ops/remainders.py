"""Floor division, and what is left after flooring or truncating a quotient."""

from collections.abc import Callable

import numpy as np

from opsieve.case.dtypes import BOOL, NUMBERS, Array, Operand, is_float, result_type
from opsieve.errors import require
from opsieve.reference.bounds.expected import Expected
from opsieve.reference.bounds.readings import over_readings
from opsieve.reference.bounds.real import Real, choose
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import binary, integer_operands, rounded_quotient
from opsieve.reference.ops.operands import either_scalar, with_divisor
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import broadcast


def sample_division(g: Sampler) -> Args:
    return with_divisor(g, either_scalar(g, g.number))


@op(sample_division, Is.POINTWISE | Is.SIGN_SENSITIVE | Is.WRITING, dtypes=NUMBERS, aten=[])
def floor_divide(input: Operand, other: Operand) -> Array | Real:
    return rounded_quotient(input, other, "floor")


def _rest(
    input: Operand, other: Operand, of_integers: np.ufunc, of_floats: Callable[[Real, Real], Real]
) -> Array | Expected:
    broadcast(input, other)
    dtype = result_type(input, other)
    require(dtype != BOOL, "bools have no remainder")
    if is_float(dtype):
        return over_readings(of_floats, dtype, input, other)
    return np.asarray(of_integers(*integer_operands(input, other, dtype)))


def _truncated_rest(a: Real, b: Real) -> Real:
    return a.corners(np.fmod, b).flushed().with_signed_zero()


def _floored_rest(a: Real, b: Real) -> Real:
    """A zero may have either sign: the dividend's as in torch, or the divisor's as its manual says."""
    rest = _truncated_rest(a, b)
    return choose((rest.value != 0) & ((rest.value < 0) != (b.value < 0)), rest + b, rest)


@op(lambda g: with_divisor(g, binary(g)), Is.POINTWISE | Is.WRITING, dtypes=NUMBERS)
def fmod(input: Array, other: Operand) -> Array | Expected:
    """Has the sign of `input`."""
    require(isinstance(input, np.ndarray), "input must be a tensor")
    return _rest(input, other, np.fmod, _truncated_rest)


@op(sample_division, Is.POINTWISE | Is.WRITING, dtypes=NUMBERS)
def remainder(input: Operand, other: Operand) -> Array | Expected:
    """Has the sign of `other`."""
    require(isinstance(input, np.ndarray) or isinstance(other, np.ndarray), "an operand must be a tensor")
    return _rest(input, other, np.remainder, _floored_rest)
