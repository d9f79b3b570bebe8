"""The planted fault of benchmarks/scale.py: an elementwise kernel that holds an offset in 32 bits."""

from pathlib import Path

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))
PER_LANE = 256


@opsieve.implements("bitwise_not", dtypes=["int8"], arrays="opencl", contiguous=True)
def bitwise_not(input: opencl.Tensor) -> opencl.Tensor:
    out = opencl.empty(input.shape, input.dtype)
    program.launch("invert", -(-out.size // (16 * PER_LANE)), 16, out, input, out.size, PER_LANE)
    return out
