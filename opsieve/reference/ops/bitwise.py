"""Ops on the two's complement bits of two operands."""

import numpy as np

from opsieve.case.dtypes import BOOL, INT64, INTEGERS, Array, Operand, cast, is_float, result_type
from opsieve.errors import require
from opsieve.reference.op import Is, op
from opsieve.reference.ops.operands import either_scalar, redrawn
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import broadcast

_BITS = (*INTEGERS, BOOL)


def sample_bits(g: Sampler) -> Args:
    return either_scalar(g, lambda: g.scalar(BOOL if g.rarely() else INT64), _BITS)


def _promoted(input: Operand, other: Operand) -> tuple[Array, Array]:
    require(isinstance(input, np.ndarray) or isinstance(other, np.ndarray), "an operand must be a tensor")
    broadcast(input, other)
    dtype = result_type(input, other)
    require(not is_float(dtype), "floats have no bitwise ops")
    return cast(input, dtype), cast(other, dtype)


@op(sample_bits, Is.POINTWISE | Is.WRITING | Is.UNSIGNED, dtypes=_BITS)
def bitwise_and(input: Operand, other: Operand) -> Array:
    return np.bitwise_and(*_promoted(input, other))


@op(sample_bits, Is.POINTWISE | Is.WRITING | Is.UNSIGNED, dtypes=_BITS)
def bitwise_or(input: Operand, other: Operand) -> Array:
    return np.bitwise_or(*_promoted(input, other))


@op(sample_bits, Is.POINTWISE | Is.WRITING | Is.UNSIGNED, dtypes=_BITS)
def bitwise_xor(input: Operand, other: Operand) -> Array:
    return np.bitwise_xor(*_promoted(input, other))


def sample_shift(g: Sampler) -> Args:
    args = sample_bits(g)
    if g.rarely():  # any count, though most then shift every bit out
        return args
    width = 8 * result_type(*args.values()).itemsize
    counts = Domain((-1, width + 1) if g.flag() else (0, width - 1))
    return args | {"other": redrawn(g, args["other"], INT64, counts)}


def _shifted(shift: np.ufunc, input: Operand, other: Operand) -> Array:
    """A count that is negative, or not less than the width, shifts every bit out. NumPy and torch agree on that."""
    a, b = _promoted(input, other)
    require(a.dtype != BOOL, "bools cannot be shifted")
    return np.asarray(shift(a, b))


@op(sample_shift, Is.POINTWISE | Is.WRITING, dtypes=INTEGERS, aten=[])
def bitwise_left_shift(input: Operand, other: Operand) -> Array:
    return _shifted(np.left_shift, input, other)


@op(sample_shift, Is.POINTWISE | Is.WRITING, dtypes=INTEGERS, aten=[])
def bitwise_right_shift(input: Operand, other: Operand) -> Array:
    """Copies the sign bit."""
    return _shifted(np.right_shift, input, other)
