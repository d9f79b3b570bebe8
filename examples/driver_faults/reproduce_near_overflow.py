"""Double exp, sinh and cosh just short of overflow. Needs only NumPy and pyopencl; exits non-zero on a fault."""

import math
import sys

import numpy as np
import pyopencl as cl

queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
faults = 0
for name, x in [("exp", 709.782712893384), ("sinh", 710.4758600739393), ("cosh", 710.4758600739393)]:
    values = np.array([x])
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    program = cl.Program(context, f"kernel void k(global double *x) {{ *x = {name}(*x); }}").build()
    program.k(queue, (1,), None, buffer)
    cl.enqueue_copy(queue, values, buffer)
    print(f"{name}({x}) is {getattr(math, name)(x)}; {queue.device.name} gives {values[0]}")
    faults += not math.isclose(values[0], getattr(math, name)(x))
sys.exit(faults)
