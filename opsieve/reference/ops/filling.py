"""Ops that write one number to many elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import BOOL, FLOAT32, INT64, Array, DType, Operand, Scalar, cast, is_float, result_type
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, choose, converted
from opsieve.reference.op import Is, op
from opsieve.reference.ops.operands import requested_dtype
from opsieve.reference.ops.scalars import fitting, number_for, require_fill, require_fit
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded, broadcast


def _filled(shape: Shape, value: Operand, dtype: DType) -> Array | Real:
    if not is_float(dtype):
        return np.full(shape, cast(value, dtype))
    return converted(value, dtype).select(lambda v: np.broadcast_to(v, shape)).with_signed_zero()


def _number(value: Operand) -> Scalar:
    require(np.ndim(value) == 0, "a tensor value must be 0-d")
    return value.item() if isinstance(value, np.ndarray) else value


def _value_for(g: Sampler, dtype: DType) -> Any:
    if g.flag() and g.flag():
        source = g.dtype()
        return g.tensor((), source, fitting(source, dtype))
    return number_for(g, dtype)


def sample_full(g: Sampler) -> Args:
    options, dtype = requested_dtype(g, (FLOAT32, INT64, BOOL))
    return {"size": g.shape(), "fill_value": number_for(g, dtype) if options else g.scalar(dtype)} | options


@op(sample_full, Is.RARE)
def full(size: Sequence[int], fill_value: Scalar, dtype: DType | None = None) -> Array | Real:
    require(all(type(extent) is int and extent >= 0 for extent in size), "an extent is negative, or no int")
    dtype = result_type(fill_value) if dtype is None else dtype
    require_fill("fill_value", fill_value, dtype, math.prod(size))
    return _filled(bounded(size), fill_value, dtype)


def sample_full_like(g: Sampler) -> Args:
    input, options = g.tensor(g.shape(), g.dtype()), g.options(dtype=g.dtype)
    return {"input": input, "fill_value": number_for(g, options.get("dtype", input.dtype))} | options


@op(sample_full_like, Is.POINTWISE | Is.MONOTONE | Is.RARE)
def full_like(input: Array, fill_value: Scalar, dtype: DType | None = None) -> Array | Real:
    return full(input.shape, fill_value, input.dtype if dtype is None else dtype)


def sample_scalar_tensor(g: Sampler) -> Args:
    options, dtype = requested_dtype(g, (FLOAT32,))
    return {"s": number_for(g, dtype)} | options


@op(sample_scalar_tensor, Is.RARE)
def scalar_tensor(s: Scalar, dtype: DType | None = None) -> Array | Real:
    """float32 by default, even for an int or a bool."""
    return full((), s, FLOAT32 if dtype is None else dtype)


def sample_fill(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    return {"input": input, "value": _value_for(g, input.dtype)}


@op(sample_fill, Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE | Is.RARE)
def fill(input: Array, value: Operand) -> Array | Real:
    """A tensor value is converted unchecked, which is undefined only for a float outside an integer dtype."""
    number = _number(value)
    if not isinstance(value, np.ndarray) or (is_float(value.dtype) and not is_float(input.dtype)):
        require_fill("value", number, input.dtype, input.size)
    return _filled(input.shape, value, input.dtype)


def sample_masked_fill(g: Sampler) -> Args:
    shape = g.shape()
    input = g.tensor(g.broadcastable(shape) if g.rarely() else shape, g.dtype())
    return {"input": input, "mask": g.tensor(g.broadcastable(shape), BOOL), "value": _value_for(g, input.dtype)}


@op(sample_masked_fill, Is.POINTWISE | Is.MONOTONE | Is.IN_PLACE, aten=[], auxiliary=["mask"])
def masked_fill(input: Array, mask: Array, value: Operand) -> Array | Real:
    require(mask.dtype == BOOL, "the mask must be a bool tensor")
    broadcast(input, mask)
    dtype, number = input.dtype, _number(value)
    require_fit("value", number, dtype)
    if not is_float(dtype):
        return np.where(mask, cast(number, dtype), input)
    return choose(mask, converted(value, dtype), converted(input, dtype)).with_signed_zero()
