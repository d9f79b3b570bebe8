"""Ops that read one number back to the host, where the result's shape depends on it."""

from opsieve.backends.opencl.ops.elementwise import eq
from opsieve.backends.opencl.ops.extrema import amax
from opsieve.backends.opencl.ops.filling import arange, full
from opsieve.backends.opencl.ops.indexing import converted, filled, index_add, index_select
from opsieve.backends.opencl.ops.reductions import cumsum, sum
from opsieve.backends.opencl.ops.searching import searchsorted
from opsieve.backends.opencl.ops.views import reshaped
from opsieve.backends.opencl.plan import on_device
from opsieve.backends.opencl.tensor import Tensor
from opsieve.case.dtypes import FLOAT32, FLOAT64, INT64


def _classes(input: Tensor) -> int:
    return int(amax(input).numpy()) + 1 if input.size else 0


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    dtype = INT64 if weights is None or not input.size else FLOAT32 if weights.dtype == FLOAT32 else FLOAT64
    zeros = full((max(_classes(input), minlength),), 0, dtype)
    return index_add(zeros, 0, converted(input, INT64), weights or filled(input.shape, 1, INT64))


def repeat_interleave(
    input: Tensor, repeats: int | Tensor, dim: int | None = None, output_size: int | None = None
) -> Tensor:
    x = reshaped(input, [input.size]) if dim is None else input
    counts = on_device(repeats, INT64).expand((x.shape[dim or 0],))
    places = arange(int(sum(counts).numpy()) if output_size is None else output_size)
    return index_select(x, dim or 0, searchsorted(cumsum(counts, 0), places, right=True))


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    classes = arange(_classes(input) if num_classes == -1 else num_classes)
    return converted(eq(input.view((*input.shape, 1), (*input.strides, 0), input.offset), classes), INT64)
