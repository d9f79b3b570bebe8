"""Launches the kernels that give each output element a lane."""

import functools
from typing import Any

import numpy as np

from opsieve.backends.opencl.ops.arguments import scalar
from opsieve.backends.opencl.plan import Kernels, described, on_device, promoted
from opsieve.backends.opencl.tensor import DTYPE_CODES, Tensor, empty
from opsieve.case.dtypes import BOOL, INTEGERS, DType, is_float, is_integer

Operand = Tensor | float

MAP, REMAP, _FUNCTIONS = Kernels("map.cl"), Kernels("remap.cl"), Kernels("functions.cl")
_BY_ARITY = {1: "unary", 2: "binary", 3: "ternary"}
_common = functools.lru_cache(1024)(np.broadcast_shapes)
_BY_WIDTH = {dtype.itemsize: dtype for dtype in INTEGERS}


def merged(tensor: Tensor) -> Tensor:
    """The same elements in the same order, on the fewest axes: `locate` divides for each but the first."""
    if len(tensor.shape) < 2:
        return tensor
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(tensor.shape, tensor.strides, strict=True):
        if shape and strides[-1] == extent * stride:
            shape[-1], strides[-1] = shape[-1] * extent, stride
        elif extent != 1:
            shape.append(extent)
            strides.append(stride)
    return tensor.view(shape, strides, tensor.offset)


def flat(*tensors: Tensor) -> list[Any]:
    """The arguments for TENSOR parameters that a kernel reaches only by flat index."""
    return described(*map(merged, tensors))


def as_bits(tensor: Tensor) -> Tensor:
    """The elements as integers of their width, which a copy keeps to the last bit of a NaN."""
    return Tensor(tensor.block, _BY_WIDTH[tensor.dtype.itemsize], tensor.shape, tensor.strides, tensor.offset)


def _broadcast(dtype: DType, *operands: Operand) -> list[Tensor]:
    tensors = [on_device(x, dtype) for x in operands]
    if len(shapes := {tensor.shape for tensor in tensors}) == 1:
        return tensors
    shape = _common(*shapes)
    return [tensor.expand(shape) for tensor in tensors]


def _launch(function: str, out: Tensor, *tensors: Tensor, a: float = 0, b: float = 0) -> None:
    kernels = MAP if function in MAP.codes else _FUNCTIONS
    args = kernels.codes[function], scalar(a, out.dtype), scalar(b, out.dtype), *flat(out, *tensors)
    kernels.run(_BY_ARITY[len(tensors)], out.dtype, size := out.size, size, *args)


def mapped(function: str, dtype: DType, *operands: Operand, a: float = 0, b: float = 0) -> Tensor:
    """Applies a function of map.cl or functions.cl, whose coefficients are `a` and `b`."""
    tensors = _broadcast(dtype, *operands)
    out = empty(tensors[0].shape, dtype)
    _launch(function, out, *tensors, a=a, b=b)
    return out


def compared(relation: str, input: Tensor, other: Operand) -> Tensor:
    dtype = promoted(input, other)
    x, y = _broadcast(dtype, input, other)
    out = empty(x.shape, BOOL)
    MAP.run("compare", dtype, out.size, out.size, MAP.codes[relation], DTYPE_CODES[dtype], out, *flat(x, y))
    return out


def assign(out: Tensor, source: Operand) -> Tensor:
    """Writes `source`, broadcast and converted, to the view `out`, which it returns."""
    x = _broadcast(out.dtype, source)[0].expand(out.shape)
    if x.dtype == out.dtype:
        _launch("copy", as_bits(out), as_bits(x))
    elif is_float(x.dtype) and is_integer(out.dtype):
        MAP.run("to_integer", out.dtype, out.size, out.size, *flat(out, x))
    else:
        _launch("copy", out, x)
    return out
