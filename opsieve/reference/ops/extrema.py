"""The larger or smaller of matching elements. NaN wins over every number."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.case.dtypes import BOOL, INT64, Array, Operand, cast, floating, is_float, result_type
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between, Exact, Expected, expect
from opsieve.reference.bounds.real import converted
from opsieve.reference.op import Is, op
from opsieve.reference.ops.operands import insisting, tensors
from opsieve.reference.ops.scalars import number_for, require_fit
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import broadcast


def _picked(input: Array, *steps: tuple[Callable[[Array, Array], Array], Operand]) -> Expected:
    """Applies each step's np.maximum or np.minimum in turn. Of two opposite zeros, either may be picked."""
    operands = [operand for _, operand in steps]
    broadcast(input, *operands)
    dtype = result_type(input, *operands)
    if not is_float(dtype):
        whole = cast(input, dtype)
        for pick, operand in steps:
            whole = pick(whole, cast(operand, dtype))
        return Exact(np.asarray(whole))
    x, tied = converted(input, dtype), np.False_
    for pick, operand in steps:
        y = converted(operand, dtype)
        tied = tied | ((x.value == y.value) & (np.signbit(x.value) != np.signbit(y.value)))
        x = x.corners(pick, y)
    bounds = expect(x.with_signed_zero())
    assert isinstance(bounds, Between)
    return replace(bounds, signed=bounds.signed & ~tied)


@op(tensors, Is.POINTWISE | Is.MONOTONE | Is.WITH_OUT)
def maximum(input: Array, other: Array) -> Expected:
    require(isinstance(other, np.ndarray), "other must be a tensor")
    return _picked(input, (np.maximum, other))


@op(tensors, Is.POINTWISE | Is.MONOTONE | Is.WITH_OUT)
def minimum(input: Array, other: Array) -> Expected:
    require(isinstance(other, np.ndarray), "other must be a tensor")
    return _picked(input, (np.minimum, other))


def sample_clamp(g: Sampler) -> Args:
    shape, scalars = g.shape(), g.flag()
    input = g.tensor(shape if scalars else g.broadcastable(shape), g.dtype())
    dtype = floating(input.dtype) if g.rarely() else INT64 if input.dtype == BOOL else input.dtype

    def bound() -> Any:
        return number_for(g, dtype) if scalars else g.tensor(g.broadcastable(shape), g.dtype())

    bounds = insisting(g, 16, min=bound, max=bound) or {"min": bound()}
    result = result_type(input, *bounds.values())
    if scalars and result != dtype:  # the bounds turned out to be of another category
        bounds = {name: g.scalar(INT64 if result == BOOL else result) for name in bounds}
    elif result == BOOL and len(bounds) == 2:
        del bounds[g.choice(["max", "min"])]
    return {"input": input} | bounds


@op(sample_clamp, Is.POINTWISE | Is.MONOTONE | Is.WRITING)
def clamp(input: Array, min: Operand | None = None, max: Operand | None = None) -> Expected:
    """Where the bounds cross, `max` wins."""
    steps = [(pick, bound) for pick, bound in ((np.maximum, min), (np.minimum, max)) if bound is not None]
    require(steps, "min or max is needed")
    scalars = not all(isinstance(bound, np.ndarray) for _, bound in steps)
    if scalars:
        require(not any(np.ndim(bound) for _, bound in steps), "beside a scalar bound, a tensor must be 0-d")
        steps = [(pick, np.asarray(bound).item()) for pick, bound in steps]
    dtype = result_type(input, *(bound for _, bound in steps))
    require(dtype != BOOL or (len(steps) == 1 and not scalars), "bools take only one bound, a tensor")
    for _, bound in steps:
        if not isinstance(bound, np.ndarray):
            require_fit("a bound", bound, dtype)
    return _picked(input, *steps)
