"""CLBlast's single-precision routines, through its C interface, on opsieve's guarded buffers.

apt-get install libclblast1
opsieve fuzz --backend examples/libraries/clblast.py
"""

import ctypes
import functools

import pyopencl as cl

import opsieve
from opsieve import opencl

ROW_MAJOR, AS_IT_IS, TRANSPOSED, CROSS_CORRELATION = 101, 111, 112, 151
library, queue_in = ctypes.CDLL("libclblast.so.1"), functools.cache(cl.CommandQueue)
declare = functools.partial(opsieve.implements, arrays="opencl", dtypes=["float32"], empty=False, broadcast=False)


def run(routine, out, *args):
    """A tensor is passed as its buffer and its offset."""
    queue, given = queue_in(out.buffer.context), []
    for x in args:
        is_tensor = isinstance(x, opencl.Tensor)
        given += [ctypes.c_void_p(x.buffer.int_ptr), ctypes.c_size_t(x.offset)] if is_tensor else []
        given += [] if is_tensor else [ctypes.c_float(x) if isinstance(x, float) else ctypes.c_size_t(x)]
    if status := getattr(library, f"CLBlast{routine}")(*given, ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None):
        raise RuntimeError(f"{routine} gave status {status}")
    queue.finish()
    return out


def vector(x):
    if not x.strides[0]:
        raise opsieve.Unsupported("BLAS has no increment of zero")
    return x, x.strides[0]


def matrix(x):
    """How it is turned, and then the matrix with its leading dimension."""
    for turn, axis in (AS_IT_IS, 1), (TRANSPOSED, 0):
        if x.strides[axis] == 1 and x.strides[1 - axis] >= x.shape[axis]:
            return turn, x, x.strides[1 - axis]
    raise opsieve.Unsupported("BLAS needs rows or columns that are contiguous")


def reduced(routine, x, dtype="float32"):
    return run(routine, out := opencl.empty((), dtype), x.size, out, *vector(x))


declare("sum", ranks=1, fixed={"dim": None})(lambda x: reduced("Ssum", x))
declare("vector_norm", ranks=1, fixed={"ord": 2})(lambda x: reduced("Snrm2", x))
declare("vector_norm", ranks=1, fixed={"ord": 1})(lambda x: reduced("Sasum", x))
declare("matmul", ranks=1)(
    lambda x, y: run("Sdot", out := opencl.empty((), x.dtype), x.size, out, *vector(x), *vector(y))
)


@declare("argmax", ranks=1, finite=True)
def index_of_maximum(x):
    if (x.numpy() == x.numpy().max()).sum() > 1:
        raise opsieve.Unsupported("CLBlast gives any of the indices that tie")
    return opencl.upload(reduced("iSmax", x, "uint32").numpy().astype("int64"))


@declare("add", ranks=1)
def axpy(y, x, alpha=1):
    return run("Saxpy", out := opencl.upload(y.numpy()), x.size, float(alpha), *vector(x), out, 1)


@declare("matmul", ranks={"input": 2, "other": 1})
def gemv(a, x):
    (turn, *stored), out = matrix(a), opencl.empty(a.shape[:1], a.dtype)
    shape = a.shape if turn == AS_IT_IS else a.shape[::-1]
    return run("Sgemv", out, ROW_MAJOR, turn, *shape, 1.0, *stored, *vector(x), 0.0, out, 1)


@declare("addmm", ranks={"input": 2})
def gemm(c, a, b, beta=1, alpha=1):
    (first, *left), (second, *right), (m, k), n = matrix(a), matrix(b), a.shape, b.shape[1]
    out = opencl.upload(c.expand((m, n)).numpy())
    return run("Sgemm", out, ROW_MAJOR, first, second, m, n, k, float(alpha), *left, *right, float(beta), out, n)


@declare("conv2d", ranks={"input": 4}, contiguous=True)
def convgemm(x, weight, stride=1, padding=0, dilation=1):
    if isinstance(padding, str):
        raise opsieve.Unsupported("CLBlast has no padding by name")
    pairs = [(each * 2 if isinstance(each, tuple) else (each, each))[:2] for each in (padding, stride, dilation)]
    sizes = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, p, s, d in zip(x.shape[2:], weight.shape[2:], *pairs, strict=True)
    ]
    out = opencl.empty((x.shape[0], weight.shape[0], *sizes), x.dtype)
    window = *x.shape[1:], *weight.shape[2:], *pairs[0], *pairs[1], *pairs[2]
    return run("Sconvgemm", out, CROSS_CORRELATION, *window, weight.shape[0], x.shape[0], x, weight, out)
