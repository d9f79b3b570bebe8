"""Fuzzes code that opsieve's authors did not write: pyopencl's arrays, reductions, scans and math functions.

opsieve fuzz --backend examples/pyopencl_library.py
"""

import functools

import pyopencl as cl
from pyopencl import array, clmath

import opsieve

queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))


def on_device(function):
    def run(*inputs):
        return function(*(array.to_device(queue, x) for x in inputs)).get()

    return run


declare = functools.partial(
    opsieve.implements, ranks=[1, 2, 3], contiguous=True, broadcast=False, mixed_dtypes=False, empty=False
)
FLOATS, NUMBERS = ["float32"], ["float32", "int64"]

declare("add", dtypes=NUMBERS, absent=["alpha"])(on_device(lambda x, y: x + y))
declare("exp", dtypes=FLOATS)(on_device(clmath.exp))
declare("sum", dtypes=NUMBERS, absent=["dim", "keepdim", "dtype"])(on_device(array.sum))
declare("amax", dtypes=NUMBERS, absent=["dim", "keepdim"])(on_device(array.max))
declare("matmul", dtypes=NUMBERS, ranks=1)(on_device(array.dot))


@declare("cumsum", dtypes=NUMBERS, ranks=1, fixed={"dim": 0})
def cumsum(x):
    return on_device(array.cumsum)(x)
