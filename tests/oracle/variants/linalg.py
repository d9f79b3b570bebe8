import numpy as np

from opsieve.case.dtypes import FLOATS
from tests.oracle.variants import correct, faulty

FLOAT_NAMES = [dtype.name for dtype in FLOATS]


def working(x):
    return x.astype(np.float32) if x.itemsize == 2 else x


def one_by_one(input, other, dtype, start=0):
    """Adds the products to `start` from first to last, in `dtype`."""
    a = input[None] if input.ndim == 1 else input
    b = other[:, None] if other.ndim == 1 else other
    terms = a.astype(dtype)[..., None] * b.astype(dtype)[..., None, :, :]
    first = np.broadcast_to(start, terms.shape[:-2] + terms.shape[-1:]).astype(dtype)[..., None, :]
    total = np.cumsum(np.concatenate([first, terms], -2), -2, dtype)[..., -1, :]
    return total.squeeze((-2,) * (input.ndim == 1) + (-1,) * (other.ndim == 1))


def tf32(x, carry):
    return np.where(np.isnan(x), x, ((x.view(np.int32) + carry) & -0x2000).view(np.float32))


@correct("matmul", dtypes=["float32", "float16", "bfloat16"])
def serial_float32(input, other):
    return one_by_one(input, other, np.float32).astype(input.dtype)


@correct("matmul", dtypes=FLOAT_NAMES)
def split_k(input, other):
    parts = np.array_split(np.arange(input.shape[-1]), 3)
    a, b, c = (working(input)[..., k] @ working(other).take(k, -min(other.ndim, 2)) for k in parts)
    return np.asarray(c + a + b).astype(input.dtype)


@correct("matmul", dtypes=FLOAT_NAMES)
def float64_inside(input, other):
    return np.asarray(input.astype(np.float64) @ other.astype(np.float64)).astype(input.dtype)


@faulty("matmul", dtypes=["float32"])
@correct("matmul", dtypes=["float32"], tf32=True)
def rounded_tf32(input, other):
    return tf32(input, 0x1000) @ tf32(other, 0x1000)


@correct("matmul", dtypes=["float32"], tf32=True)
def truncated_tf32(input, other):
    return tf32(input, 0) @ tf32(other, 0)


@faulty("matmul", dtypes=["float32"], tf32=True)
def bfloat16_declared_as_tf32(input, other):
    a, b = (x.astype("bfloat16").astype(np.float32) for x in (input, other))
    return a @ b


@faulty("matmul", dtypes=["float16"])
def accumulated_in_float16(input, other):
    return one_by_one(input, other, np.float16)


@correct("linear", dtypes=FLOAT_NAMES)
def starts_at_the_bias(input, weight, bias=None):
    return one_by_one(input, weight.T, working(input).dtype, 0 if bias is None else bias).astype(input.dtype)


@correct("addmm", dtypes=FLOAT_NAMES)
def scales_each_half_of_the_sum(input, mat1, mat2, beta=1, alpha=1):
    a, b, c = map(working, (mat1, mat2, input))
    total = np.broadcast_to(beta * c if beta else c.dtype.type(0), (len(a), b.shape[1]))
    for k in np.array_split(np.arange(len(b)), 2):
        if k.size:
            total = total + alpha * (a[:, k] @ b[k])
    return total.astype(input.dtype)


@faulty("addmm", dtypes=["float32"])
def multiplies_nan_by_a_beta_of_zero(input, mat1, mat2, beta=1, alpha=1):
    return beta * input + alpha * (mat1 @ mat2)
