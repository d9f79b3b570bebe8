"""Launches kernels on opsieve's buffers by itself, as a library with its own host code does."""

import functools
from pathlib import Path

import numpy as np
import pyopencl as cl

import opsieve
from opsieve import opencl


@functools.cache
def built(context, name):
    program = cl.Program(context, Path(__file__).with_name("device_faults.cl").read_text()).build()
    return cl.CommandQueue(context), cl.Kernel(program, name)


def launch(name, x):
    x, out = opencl.upload(x.numpy()), opencl.empty(x.shape, x.dtype)
    queue, kernel = built(x.buffer.context, name)
    kernel(queue, (x.size,), (1,), out.buffer, x.buffer, np.int64(x.size)).wait()
    return out


for op, name in ("trunc", "vectorized"), ("neg", "reads_after"):
    opsieve.implements(op, dtypes=["float32"], arrays="opencl", empty=False)(functools.partial(launch, name))
