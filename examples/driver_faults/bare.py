"""Right kernels that some drivers get wrong. docs/drivers.md says which."""

from pathlib import Path

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))


def declare(op, kernel, function):
    @opsieve.implements(op, arrays="opencl", dtypes=["float64"], contiguous=True)
    def run(x):
        out, lanes = opencl.empty(x.shape, x.dtype), opencl.lanes()
        program.launch(kernel, -(-x.size // lanes), lanes, out, x, x.size, FUNCTION=function)
        return out


for name in ("exp", "sinh", "cosh"):
    declare(name, "apply", name)
declare("clone", "copy_through_local_memory", "exp")
