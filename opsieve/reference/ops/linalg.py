"""Matrix products."""

import math

import numpy as np

from opsieve.errors import require
from opsieve.reference.dtypes import INT64, NUMBERS, Array, cast, is_float
from opsieve.reference.op import op
from opsieve.reference.real import Real, real
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded, common_shape, stretch
from opsieve.reference.sums import dot

MAX_PRODUCTS = 2**31


def sample_matmul(g: Sampler) -> Args:
    *batch, rows, inner = g.shape(2)
    # The other operand and the result must fit, and the work must stay within 128 tensors' worth.
    (columns,) = g.shape(1, 1, beside=math.prod(b or 1 for b in batch) * max(rows, inner, rows * inner // 128, 1))
    if g.flag():
        rows, columns = columns, rows
    left = (inner,) if g.rarely() else (*g.broadcastable(tuple(batch)), rows, inner)
    right = (inner,) if g.rarely() else (*g.broadcastable(tuple(batch)), inner, columns)
    dtype = g.dtype()
    return {"input": g.tensor(left, dtype), "other": g.tensor(right, dtype)}


@op(sample_matmul, dtypes=NUMBERS, aten=["mm", "bmm"])
def matmul(input: Array, other: Array) -> Array | Real:
    dtype = input.dtype
    require(dtype == other.dtype and dtype in NUMBERS, "both operands must have one dtype, other than bool")
    require(input.ndim and other.ndim, "a 0-d tensor is no matrix")
    inner = input.shape[-1]
    require(inner == other.shape[-min(other.ndim, 2)], "the inner extents differ")
    batch = common_shape(input.shape[:-2], other.shape[:-2])
    for operand in (input, other):
        stretch(operand, batch + operand.shape[-2:])
    shape = bounded(batch + input.shape[-2:-1] + other.shape[1:][-1:])
    require(math.prod(shape) * inner <= MAX_PRODUCTS, f"the call is past the limit of {MAX_PRODUCTS:,} products")
    if is_float(dtype):
        return dot(np.matmul, real(input, dtype), real(other, dtype), inner)
    return cast(cast(input, INT64) @ cast(other, INT64), dtype)
