"""OpenCL kernels whose faults a right answer can hide, an op for each."""

from pathlib import Path

import numpy as np

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))
KERNELS = {
    "neg": "reads_after",
    "abs": "reads_before",
    "floor": "writes_after",
    "ceil": "skips_the_last",
    "trunc": "vectorized",
    "clone": "assumes_16_lanes",
    "round": "lacks_a_barrier",
    "relu": "diverges",
    "sign": "reads_unwritten",
}


def mapping(kernel):
    def run(x):
        x, out, lanes = opencl.upload(x.numpy()), opencl.empty(x.shape, x.dtype), opencl.lanes()
        program.launch(kernel, x.size // lanes + 1, lanes, out, x, x.size)
        return out

    return run


for op, kernel in KERNELS.items():
    opsieve.implements(op, dtypes=["float32"], arrays="opencl")(mapping(kernel))


@opsieve.implements("sum", dtypes=["int64"], arrays="opencl")
def total(x):
    x, out = opencl.upload(x.numpy()), opencl.upload(np.zeros((), np.int64))
    program.launch("adds_without_atomics", -(-x.size // 4), 4, out, x, x.size)
    return out
