from collections.abc import Callable

import numpy as np

from opsieve.backends.opencl.ops.maps import Operand, assign, compared, mapped
from opsieve.backends.opencl.ops.views import sliced
from opsieve.backends.opencl.plan import promoted, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case.dtypes import BOOL, FLOAT32, DType, is_float


def _floating(*operands: Operand) -> DType:
    dtype = promoted(*operands)
    return dtype if is_float(dtype) else FLOAT32


def _unary(function: str, dtype: Callable[[Tensor], DType] = promoted) -> Callable[[Tensor], Tensor]:
    return lambda input: mapped(function, dtype(input), input)


def _binary(function: str, dtype: Callable[..., DType] = promoted) -> Callable[[Operand, Operand], Tensor]:
    return lambda input, other: mapped(function, dtype(input, other), input, other)


def _relation(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda input, other: compared(name, input, other)


abs, neg, sign, relu = map(_unary, ("abs", "neg", "sign", "relu"))
ceil, floor, trunc = map(_unary, ("ceil", "floor", "trunc"))

sin, cos, tan = (_unary(name, _floating) for name in ("sin", "cos", "tan"))
asin, acos, atan = (_unary(name, _floating) for name in ("asin", "acos", "atan"))
sinh, cosh, tanh = (_unary(name, _floating) for name in ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = (_unary(name, _floating) for name in ("asinh", "acosh", "atanh"))
log, log2, log10, log1p = (_unary(name, _floating) for name in ("log", "log2", "log10", "log1p"))
sqrt, rsqrt, reciprocal = (_unary(name, _floating) for name in ("sqrt", "rsqrt", "reciprocal"))
exp, expm1, erf, sigmoid, silu = (_unary(name, _floating) for name in ("exp", "expm1", "erf", "sigmoid", "silu"))

hardsigmoid, hardswish, logsigmoid, mish, selu = map(_unary, ("hardsigmoid", "hardswish", "logsigmoid", "mish", "selu"))

mul, maximum, minimum = map(_binary, ("mul", "maximum", "minimum"))
floor_divide, fmod, remainder = map(_binary, ("div_floor", "fmod", "remainder"))
atan2, copysign, logaddexp = (_binary(name, _floating) for name in ("atan2", "copysign", "logaddexp"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("and", "or", "xor"))
bitwise_left_shift, bitwise_right_shift = map(_binary, ("left_shift", "right_shift"))
logical_and, logical_or, logical_xor = (_binary(name, lambda *_: BOOL) for name in ("and", "or", "xor"))
eq, ne, lt, le, gt, ge = map(_relation, ("eq", "ne", "lt", "le", "gt", "ge"))


def copied(input: Tensor, dtype: DType) -> Tensor:
    return assign(empty(input.shape, dtype), input)


def to(input: Tensor, dtype: DType | Tensor, non_blocking: bool = False, copy: bool = False) -> Tensor:
    return assign(empty(input.shape, dtype.dtype if isinstance(dtype, Tensor) else dtype), input)


def add(input: Tensor, other: Operand, alpha: float = 1) -> Tensor:
    return mapped("add", promoted(input, other), input, other, a=alpha)


def sub(input: Tensor, other: Operand, alpha: float = 1) -> Tensor:
    return add(input, other, -alpha)


def div(input: Tensor, other: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode:
        return mapped(f"div_{rounding_mode}", promoted(input, other), input, other)
    return mapped("div", _floating(input, other), input, other)


def pow(input: Operand, exponent: Operand) -> Tensor:
    return mapped("pow", promoted(input, exponent), input, exponent)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Tensor:
    return mapped("addcmul", promoted(input, tensor1, tensor2), input, tensor1, tensor2, a=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Tensor:
    return mapped("addcdiv", promoted(input, tensor1, tensor2), input, tensor1, tensor2, a=value)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return mapped("lerp", promoted(input, end, weight), input, end, weight)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    return mapped("where", promoted(input, other), condition, input, other)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    bounds = ranked = [bound for bound in (min, max) if bound is not None]
    if not all(isinstance(bound, Tensor) for bound in bounds):  # then a tensor promotes as a scalar of its kind
        ranked = [np.zeros((), bound.dtype).item() if isinstance(bound, Tensor) else bound for bound in bounds]
    function = "minimum" if min is None else "maximum" if max is None else "clamp"
    return mapped(function, promoted(input, *ranked), input, *bounds)


def round(input: Tensor, decimals: int = 0) -> Tensor:
    function = "round_to_fraction" if decimals > 0 else "round_to_multiple" if decimals else "round"
    return mapped(function, input.dtype, input, a=float(f"1e{max(decimals, -decimals)}"))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return mapped("clamp", input.dtype, input, min_val, max_val)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return mapped("leaky_relu", input.dtype, input, a=negative_slope)


def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    return mapped("elu", input.dtype, input, a=alpha)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return mapped("softplus", input.dtype, input, a=beta, b=threshold)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    shape = () if weight.size == 1 else (weight.size, *[1] * (input.ndim - 2))
    return mapped(
        "prelu", input.dtype, input, weight.view(shape, weight.strides[: len(shape)] * len(shape), weight.offset)
    )


def glu(input: Tensor, dim: int = -1) -> Tensor:
    half = input.shape[dim] // 2
    return mapped("glu", input.dtype, sliced(input, dim, 0, half), sliced(input, dim, half, None))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return mapped(f"gelu_{approximate}", input.dtype, input)


def gelu_backward(grad_output: Tensor, input: Tensor, approximate: str = "none") -> Tensor:
    return mapped("mul", input.dtype, grad_output, mapped(f"gelu_slope_{approximate}", working(input.dtype), input))


def logical_not(input: Tensor) -> Tensor:
    return mapped("logical_not", BOOL, input)


def bitwise_not(input: Tensor) -> Tensor:
    return logical_not(input) if input.dtype == BOOL else mapped("bitwise_not", input.dtype, input)


def isnan(input: Tensor) -> Tensor:
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    return compared("isinf", input, input)
