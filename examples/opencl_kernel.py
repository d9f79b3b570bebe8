"""The arguments and launch size for opencl_kernel.cl.

opsieve fuzz --backend examples/opencl_kernel.py --sanitize
"""

from pathlib import Path

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))


@opsieve.implements("sum", arrays="opencl", dtypes=["float32"], ranks=2, contiguous=True, fixed={"dim": 1})
def sum_rows(x):
    (rows, n), lanes = x.shape, opencl.lanes()
    out = opencl.empty((rows,), x.dtype)
    program.launch("sum_rows", rows, lanes, out, x, n, opencl.local(lanes, x.dtype))
    return out
