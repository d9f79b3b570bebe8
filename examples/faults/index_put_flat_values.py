"""index_put reads `values` by flat position, without broadcasting it to the indexed shape.

opsieve fuzz --backend examples/faults/index_put_flat_values.py
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))


@opsieve.implements("index_put", dtypes=["float32", "float64", "int32", "int64"], arrays="opencl")
def index_put(
    input: opencl.Tensor, indices: tuple[opencl.Tensor, ...], values: opencl.Tensor, accumulate: bool = False
) -> opencl.Tensor:
    if any(index.dtype == bool for index in indices):
        raise opsieve.Unsupported("masks are not implemented")

    def launch(kernel: str, count: int, *args: Any, index: Any = "long") -> None:
        program.launch(
            kernel, -(-count // 16), 16, count, *args, T=input.dtype, BYTES=input.dtype.itemsize, INDEX=index
        )

    out = opencl.empty(input.shape, input.dtype)
    launch("copy", out.size, out, input, input.layout)
    positions = opencl.empty(np.broadcast_shapes(*(index.shape for index in indices)), np.int64)
    for axis, index in enumerate(indices):
        layout = index.expand(positions.shape).layout
        launch("fold_index", positions.size, positions, index, layout, input.shape[axis], axis, index=index.dtype)
    row = math.prod(input.shape[len(indices) :])
    # The mistake: `values` needs .expand(positions.shape + input.shape[len(indices):]).
    launch("scatter", positions.size * row, out, positions, row, values, values.layout, values.size, accumulate)
    return out
