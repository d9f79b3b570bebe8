"""bucketize gives its result the input's dtype, where it must be int64, or int32 with out_int32.

opsieve fuzz --backend examples/faults/bucketize_input_dtype.py
"""

from pathlib import Path

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))


def bucketize(
    input: opencl.Tensor | float, boundaries: opencl.Tensor, out_int32: bool = False, right: bool = False
) -> opencl.Tensor:
    if not isinstance(input, opencl.Tensor):
        raise opsieve.Unsupported("scalars are not implemented")
    out = opencl.empty(input.shape, input.dtype)  # the mistake
    args = out.size, out, input, input.layout, boundaries, boundaries.layout, right
    program.launch("bucketize", -(-out.size // 16), 16, *args, T=input.dtype, OUT=out.dtype)
    return out


for dtype in ("float32", "float64", "int32", "int64"):  # one at a time, since the kernel does not promote
    opsieve.implements("bucketize", dtypes=[dtype], arrays="opencl")(bucketize)
