"""multinomial sampling takes int32 row indices for int64. The mistake is in the .cl file.

opsieve fuzz --backend examples/faults/multinomial_index_width.py
"""

from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))


@opsieve.implements("multinomial_from_uniform", dtypes=["float32"], arrays="opencl")
def multinomial_from_uniform(
    prob: opencl.Tensor, samples: opencl.Tensor, rows: opencl.Tensor, dtype: DTypeLike = np.int64
) -> opencl.Tensor:
    out = opencl.empty(samples.shape, dtype)
    args = out.size, out, prob, prob.layout, samples, samples.layout, rows, rows.layout
    program.launch("sample", -(-out.size // 16), 16, *args, OUT=out.dtype)
    return out
