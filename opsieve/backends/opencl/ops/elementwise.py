import numpy as np

from opsieve.backends.opencl.plan import Kernels, described, on_device, promoted
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.reference.dtypes import FLOAT32, FLOATS, DType

__all__ = ["add", "div", "exp", "mul", "where"]

_KERNELS = Kernels("map.cl")


def _map(kernel: str, dtype: DType, *operands: Tensor | float) -> Tensor:
    tensors = [on_device(operand, dtype) for operand in operands]
    out = empty(np.broadcast_shapes(*(tensor.shape for tensor in tensors)), dtype)
    _KERNELS.run(kernel, dtype, out.size, out.size, *described(out, *(tensor.expand(out.shape) for tensor in tensors)))
    return out


def _floating(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else FLOAT32


def copy(input: Tensor, dtype: DType) -> Tensor:
    return _map("copy", dtype, input)


def add(input: Tensor, other: Tensor | float, alpha: float = 1) -> Tensor:
    return _map("add", promoted(input, other), input, other, alpha)


def mul(input: Tensor, other: Tensor | float) -> Tensor:
    return _map("mul", promoted(input, other), input, other)


def div(input: Tensor, other: Tensor | float, rounding_mode: str | None = None) -> Tensor:
    dtype = promoted(input, other)
    if rounding_mode:
        return _map(f"divide_{rounding_mode}", dtype, input, other)
    return _map("divide", _floating(dtype), input, other)


def exp(input: Tensor) -> Tensor:
    return _map("exponential", _floating(input.dtype), input)


def where(condition: Tensor, input: Tensor | float, other: Tensor | float) -> Tensor:
    return _map("where", promoted(input, other), condition, input, other)
