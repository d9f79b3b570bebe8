"""Differences, and sums of products of broadcast operands."""

import numpy as np

from opsieve.case import Array, DType, Operand, Scalar
from opsieve.case.dtypes import BOOL, FLOATS, INT64, NUMBERS, cast, is_float, limits, result_type, widened
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, factor, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import add, binary
from opsieve.reference.ops.operands import tensors
from opsieve.reference.ops.scalars import number_for, require_fit
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import broadcast


def sample_sub(g: Sampler) -> Args:
    args = binary(g)
    if isinstance(args["other"], bool):
        args["other"] = int(args["other"])
    dtype = result_type(*args.values())
    high = limits(dtype)[1]  # alpha is negated before its range is checked
    return args | g.options(alpha=lambda: g.scalar(dtype, ANY if is_float(dtype) else Domain((-high, high))))


@op(sample_sub, Is.POINTWISE | Is.MONOTONE | Is.WRITING, dtypes=NUMBERS)
def sub(input: Array, other: Operand, alpha: Scalar = 1) -> Array | Real:
    require(BOOL not in (result_type(input), result_type(other), result_type(alpha)), "bools cannot be subtracted")
    dtype = result_type(input, other)
    if is_float(dtype) and alpha == 1:
        broadcast(input, other)
        return (real(input, dtype) - real(other, dtype)).with_signed_zero()
    require(type(alpha) is float or alpha > limits(INT64)[0], "negating alpha overflows")
    return add(input, other, -alpha)


def sample_lerp(g: Sampler) -> Args:
    shape, dtype = g.shape(), g.dtype()
    args: Args = {name: g.tensor(g.broadcastable(shape), dtype) for name in ("input", "end")}
    domain = Domain((0, 1)) if g.flag() else ANY
    if g.flag():
        return args | {"weight": g.scalar(widened(dtype), domain)}
    extents = g.broadcastable(shape)
    return args | {"weight": g.tensor(extents, dtype if extents else g.dtype(), domain)}


@op(sample_lerp, Is.POINTWISE | Is.WRITING, dtypes=FLOATS, aten=[])
def lerp(input: Array, end: Array, weight: Operand) -> Real:
    broadcast(input, end, weight)
    require(end.dtype == input.dtype, "input and end must have the same dtype")
    if isinstance(weight, np.ndarray):
        require(weight.dtype == input.dtype or not weight.ndim, "a weight with axes must have the input's dtype")
        dtype = result_type(input, end, weight)
    else:
        dtype = input.dtype
        require_fit("weight", weight, widened(dtype))
    require(is_float(dtype), "the result must be a float")
    a, b, w = real(input, dtype), real(end, dtype), factor(weight, dtype)
    span, rest = b - a, 1 - w
    # Kernels step from the start, step back from the end (torch does, for weights from a half), or blend the two.
    return (a + w * span).hull(b - rest * span).hull(rest * a + w * b)


def _with_value(g: Sampler, args: Args) -> Args:
    dtype = widened(result_type(*args.values()))
    return args | g.options(value=lambda: number_for(g, dtype))


def sample_addcmul(g: Sampler) -> Args:
    return _with_value(g, tensors(g, ("input", "tensor1", "tensor2")))


def _checked_dtype(value: Scalar, *operands: Array) -> DType:
    require(all(isinstance(operand, np.ndarray) for operand in operands), "the operands must be tensors")
    broadcast(*operands)
    dtype = result_type(*operands)
    require_fit("value", value, widened(dtype))
    return dtype


@op(sample_addcmul, Is.POINTWISE | Is.MONOTONE | Is.WRITING, dtypes=NUMBERS, aten=[])
def addcmul(input: Array, tensor1: Array, tensor2: Array, value: Scalar = 1) -> Array | Real:
    dtype = _checked_dtype(value, input, tensor1, tensor2)
    require(dtype != BOOL, "the result must not be a bool")
    if not is_float(dtype):
        return np.asarray(cast(input, dtype) + cast(value, dtype) * cast(tensor1, dtype) * cast(tensor2, dtype))
    a, b, scale = real(tensor1, dtype), real(tensor2, dtype), factor(value, dtype)
    # Any two of the three factors may be multiplied first.
    product = a * b if value == 1 else (scale * a * b).hull(scale * (a * b)).hull(scale * b * a)
    return real(input, dtype) + product


def sample_addcdiv(g: Sampler) -> Args:
    args = tensors(g, ("input", "tensor1", "tensor2"))
    if not is_float(result_type(args["tensor1"], args["tensor2"])):
        args["tensor2"] = g.tensor(args["tensor2"].shape, g.dtype())
    return _with_value(g, args)


@op(sample_addcdiv, Is.POINTWISE | Is.SIGN_SENSITIVE | Is.WRITING, dtypes=FLOATS, aten=[])
def addcdiv(input: Array, tensor1: Array, tensor2: Array, value: Scalar = 1) -> Real:
    dtype = _checked_dtype(value, input, tensor1, tensor2)
    require(is_float(result_type(tensor1, tensor2)), "tensor1 or tensor2 must be a float")
    a, b, scale = real(tensor1, dtype), real(tensor2, dtype), factor(value, dtype)
    # The scale may be applied before the division or after it.
    return real(input, dtype) + (a / b if value == 1 else (scale * a / b).hull(scale * (a / b)))
