"""Ops of one operand that round it, or look only at its sign, its class or its bits."""

from collections.abc import Callable

import numpy as np

from opsieve.case.dtypes import BOOL, INTEGERS, NUMBERS, Array, comparable, is_float
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import unary
from opsieve.reference.sampler import Args, Sampler


def _numeric(input: Array, on_floats: Callable[[Real], Real], on_integers: Callable[[Array], Array]) -> Array | Real:
    require(input.dtype != BOOL, "the input must not be a bool tensor")
    return on_floats(real(input, input.dtype)).with_signed_zero() if is_float(input.dtype) else on_integers(input)


def _whole(input: Array, function: Callable[[Array], Array]) -> Array | Real:
    return _numeric(input, lambda x: x.map(function), np.copy)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.FLOAT8, dtypes=NUMBERS, name="abs")
def absolute(input: Array) -> Array | Real:
    """The least integer wraps to itself."""
    return _numeric(input, abs, np.abs)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING, dtypes=NUMBERS)
def neg(input: Array) -> Array | Real:
    return _numeric(input, Real.__neg__, np.negative)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING)
def sign(input: Array) -> Array | Real:
    """The sign of NaN is 0. A zero result may have either sign: OpenCL's `sign` keeps that of -0."""
    if not is_float(input.dtype):
        return input if input.dtype == BOOL else np.asarray(np.sign(input))
    return real(np.where(isnan(input), np.zeros_like(input), input), input.dtype).map(np.sign)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.UNSIGNED, dtypes=NUMBERS)
def ceil(input: Array) -> Array | Real:
    return _whole(input, np.ceil)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.UNSIGNED, dtypes=NUMBERS)
def floor(input: Array) -> Array | Real:
    return _whole(input, np.floor)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.UNSIGNED, dtypes=NUMBERS)
def trunc(input: Array) -> Array | Real:
    return _whole(input, np.trunc)


class _Omitted(int):
    """A default that can be told from the same number spelled out."""


_NO_DECIMALS = _Omitted(0)


def sample_round(g: Sampler) -> Args:
    args = unary(g)
    if not is_float(args["input"].dtype):
        return args
    return args | g.options(decimals=lambda: g.integer(-12, 12) if g.rarely() else g.choice([1, 2, -1, 0, 3, -2]))


@op(sample_round, Is.POINTWISE | Is.MONOTONE | Is.WRITING | Is.UNSIGNED, dtypes=NUMBERS, name="round")
def nearest(input: Array, decimals: int = _NO_DECIMALS) -> Array | Real:
    """Ties go to the even neighbour. With `decimals`, that is a tie of the scaled value, which may be rounded."""
    if decimals is not _NO_DECIMALS:
        require(type(decimals) is int, "decimals must be an integer")
        require(is_float(input.dtype), "only floats take decimals, even 0")
    if not decimals:
        return _whole(input, np.rint)
    x = real(input, input.dtype)
    up, down = (x.constant(np.power(x.work.wide.type(10), power)) for power in (decimals, -decimals))
    # Kernels multiply by a power of ten, or divide by its inverse.
    whole = (x * up if decimals > 0 else (x / down).hull(x * up)).map(np.rint)
    return (whole / up).hull(whole * down)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.RARE)
def isnan(input: Array) -> Array:
    return np.asarray(np.isnan(comparable(input)))


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.RARE)
def isinf(input: Array) -> Array:
    return np.asarray(np.isinf(comparable(input)))


@op(unary, Is.POINTWISE | Is.WRITING, dtypes=(*INTEGERS, BOOL))
def bitwise_not(input: Array) -> Array:
    require(not is_float(input.dtype), "the input must be an integer or bool tensor")
    return np.asarray(~input)
