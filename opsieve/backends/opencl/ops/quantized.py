from opsieve.backends.opencl.ops.counting import repeat_interleave
from opsieve.backends.opencl.ops.linalg import multiply_into
from opsieve.backends.opencl.ops.maps import mapped
from opsieve.backends.opencl.ops.views import sliced
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case.dtypes import FLOAT32, INT32, DType

_BLOCK = 128


def int_mm(input: Tensor, mat2: Tensor) -> Tensor:
    return multiply_into(empty((input.shape[0], mat2.shape[1]), INT32), input, mat2)


def _dequantized(x: Tensor, scales: Tensor) -> Tensor:
    scales = scales.view((1, 1), (0, 0), scales.offset) if scales.size == 1 else scales
    for axis, extent in enumerate(x.shape):
        if scales.shape[axis] not in (1, extent):
            scales = sliced(repeat_interleave(scales, _BLOCK, axis), axis, 0, extent)
    return mapped("mul", FLOAT32, x, scales)


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    out = empty((input.shape[0], mat2.shape[1]), input.dtype if out_dtype is None else out_dtype)
    return multiply_into(out, _dequantized(input, scale_a), _dequantized(mat2, scale_b), bias)
