import math
from collections.abc import Sequence

from opsieve.backends.opencl.ops.arguments import scalar
from opsieve.backends.opencl.ops.maps import MAP, Operand, assign, flat, mapped
from opsieve.backends.opencl.plan import promoted
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case.dtypes import FLOAT32, INT64, DType


def arange(start: float, end: float | None = None, step: float = 1, dtype: DType | None = None) -> Tensor:
    if end is None:
        start, end = 0, start
    dtype = promoted(0, start, end, step) if dtype is None else dtype
    if dtype == INT64:
        count = len(range(int(start), int(end), int(step)))
    else:  # torch counts in float64, even for the other integers
        count = math.ceil((float(end) - float(start)) / step)
    out = empty((count,), dtype)
    MAP.run("arange", dtype, count, count, scalar(start, dtype), scalar(step, dtype), *flat(out))
    return out


def full(size: Sequence[int], fill_value: Operand, dtype: DType | None = None) -> Tensor:
    return assign(empty(size, promoted(fill_value) if dtype is None else dtype), fill_value)


def full_like(input: Tensor, fill_value: float, dtype: DType | None = None) -> Tensor:
    return full(input.shape, fill_value, input.dtype if dtype is None else dtype)


def scalar_tensor(s: float, dtype: DType | None = None) -> Tensor:
    return full((), s, FLOAT32 if dtype is None else dtype)


def fill(input: Tensor, value: Operand) -> Tensor:
    return full(input.shape, value, input.dtype)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return mapped("where", input.dtype, mask, value, input)
