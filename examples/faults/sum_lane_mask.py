"""A reduction with several rows to a work-group computes its lane mask in 32 bits.

The mistake is in the .cl file.

    opsieve fuzz --backend examples/faults/sum_lane_mask.py
"""

import math
from pathlib import Path

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))


@opsieve.implements("sum", dtypes=["float32"], arrays="opencl")
@opsieve.implements("sum", dtypes=["int64"], arrays="opencl")
def sum(input: opencl.Tensor, dim: int | tuple[int, ...] | None = None, keepdim: bool = False) -> opencl.Tensor:
    axes = range(input.ndim)
    dims = [dim] if isinstance(dim, int) else dim or axes
    gone = [axis for axis in axes if axis in dims or axis - input.ndim in dims]
    kept = [axis for axis in axes if axis not in gone]
    shape = [1 if axis in gone else input.shape[axis] for axis in (axes if keepdim else kept)]
    out, n = opencl.empty(shape, input.dtype), math.prod(input.shape[axis] for axis in gone)

    lanes = min(64, opencl.limits().lanes)
    width = min(16, 1 << max(n - 1, 0).bit_length())  # the lanes that share a row
    layout = input.permute(kept + gone).layout
    program.launch(
        "sum_rows", -(-out.size * width // lanes), lanes, out.size, n, width, out, input, layout, T=out.dtype
    )
    return out
