"""Matrix products."""

import math

import numpy as np

from opsieve.case import Array, DType, Scalar, Shape
from opsieve.case.dtypes import BOOL, INT64, NUMBERS, cast, is_float, is_narrow, limits, widened
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, factor, real
from opsieve.reference.bounds.sums import Bilinear, dot
from opsieve.reference.op import Is, op
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded, common_shape, stretch

MAX_PRODUCTS = 2**31


def shared_dtype(*tensors: Array | None) -> DType:
    dtype, *others = {tensor.dtype for tensor in tensors if tensor is not None}
    require(not others and dtype != BOOL, "the operands must have one dtype, other than bool")
    return dtype


def affordable(shape: Shape, inner: int) -> Shape:
    """The shape of a result, unless that many dot products of this length are too many to judge."""
    require(
        math.prod(bounded(shape)) * inner <= MAX_PRODUCTS, f"the call is past the limit of {MAX_PRODUCTS:,} products"
    )
    return shape


def products(contract: Bilinear, a: Array, b: Array, count: int, bias: Array | None = None) -> Array | Real:
    """Sums of `count` products each, as `contract` pairs the factors, plus a bias. Integers wrap."""
    dtype = shared_dtype(a, b, bias)
    if not is_float(dtype):
        return cast(contract(cast(a, INT64), cast(b, INT64)) + (0 if bias is None else cast(bias, INT64)), dtype)
    return _biased(contract, real(a, dtype), real(b, dtype), count, None if bias is None else real(bias, dtype))


def _biased(contract: Bilinear, a: Real, b: Real, count: int, bias: Real | None) -> Real:
    fused = dot(contract, a, b, count, bias)
    if bias is None or not is_narrow(a.dtype):
        return fused
    return fused.hull(dot(contract, a, b, count).or_stored() + bias)  # a second kernel may add the bias


def draw_product(g: Sampler, min_rank: int, max_rank: int) -> tuple[Shape, int, int, int]:
    """The batch axes, rows, inner extent and columns."""
    *batch, rows, inner = g.shape(min_rank, max_rank)
    # The other operand and the result must fit, and the work must stay within 128 tensors' worth.
    (columns,) = g.shape(1, 1, beside=math.prod(b or 1 for b in batch) * max(rows, inner, rows * inner // 128, 1))
    if g.flag():
        rows, columns = columns, rows
    return tuple(batch), rows, inner, columns


def sample_matmul(g: Sampler) -> Args:
    batch, rows, inner, columns = draw_product(g, 2, 6)
    left = (inner,) if g.rarely() else (*g.broadcastable(batch), rows, inner)
    right = (inner,) if g.rarely() else (*g.broadcastable(batch), inner, columns)
    dtype = g.dtype()
    return {"input": g.tensor(left, dtype), "other": g.tensor(right, dtype)}


@op(sample_matmul, dtypes=NUMBERS, aten=[], batch=lambda args: (args["input"].ndim - 1) * (args["other"].ndim <= 2))
def matmul(input: Array, other: Array) -> Array | Real:
    require(input.ndim and other.ndim, "a 0-d tensor is no matrix")
    inner = input.shape[-1]
    require(inner == other.shape[-min(other.ndim, 2)], "the inner extents differ")
    batch = common_shape(input.shape[:-2], other.shape[:-2])
    for operand in (input, other):
        stretch(operand, batch + operand.shape[-2:])
    affordable(batch + input.shape[-2:-1] + other.shape[1:][-1:], inner)
    return products(np.matmul, input, other, inner)


def _sample_matrices(g: Sampler, rank: int) -> Args:
    batch, rows, inner, columns = draw_product(g, rank, rank)
    dtype = g.dtype()
    return {"input": g.tensor((*batch, rows, inner), dtype), "mat2": g.tensor((*batch, inner, columns), dtype)}


def product_shape(a: Array, b: Array, rank: int) -> Shape:
    require(a.ndim == b.ndim == rank, f"both factors must have {rank} axes")
    require(b.shape[:-1] == a.shape[:-2] + a.shape[-1:], "the batch or inner extents differ")
    return affordable(a.shape[:-1] + b.shape[-1:], a.shape[-1])


@op(
    lambda g: _sample_matrices(g, 2), Is.WITH_OUT | Is.FLOAT8, dtypes=NUMBERS, batch=lambda args: args["input"].ndim - 1
)
def mm(input: Array, mat2: Array) -> Array | Real:
    product_shape(input, mat2, 2)
    return products(np.matmul, input, mat2, input.shape[-1])


@op(lambda g: _sample_matrices(g, 3), Is.WITH_OUT, dtypes=NUMBERS)
def bmm(input: Array, mat2: Array) -> Array | Real:
    product_shape(input, mat2, 3)
    return products(np.matmul, input, mat2, input.shape[-1])


def sample_addmm(g: Sampler) -> Args:
    mat1, mat2 = _sample_matrices(g, 2).values()
    input = g.tensor(g.broadcastable((mat1.shape[0], mat2.shape[1])), mat1.dtype)

    def scale() -> Scalar:
        return g.choice((2, 0, 1)) if g.rarely() else g.scalar(mat1.dtype)

    options = g.options(beta=lambda: 0 if g.rarely() else scale(), alpha=scale)
    return {"input": input, "mat1": mat1, "mat2": mat2, **options}


@op(sample_addmm, Is.WRITING, dtypes=NUMBERS)
def addmm(input: Array, mat1: Array, mat2: Array, beta: Scalar = 1, alpha: Scalar = 1) -> Array | Real:
    dtype, inner = shared_dtype(input, mat1, mat2), mat1.shape[-1]
    input = stretch(input, product_shape(mat1, mat2, 2))
    held = widened(dtype)
    low, high = limits(held)
    for scale in (beta, alpha):
        require(is_float(dtype) or isinstance(scale, int), "integer tensors take integers for beta and alpha")
        require((low or -high) <= scale <= high or not math.isfinite(scale), f"beta or alpha overflows {held}")
    if not is_float(dtype):
        return cast(beta * cast(input, INT64) + alpha * (cast(mat1, INT64) @ cast(mat2, INT64)), dtype)

    ignored = cast(beta, held) == 0  # NaN and infinities too
    a, b, c = (real(x, dtype) for x in (mat1, mat2, np.zeros_like(input) if ignored else input))
    if beta != 1:
        c = (c * factor(beta, dtype)).or_stored()  # BLAS scales the output buffer first
    if alpha == 1:
        return _biased(np.matmul, a, b, inner, c)
    # Alpha may scale the sum, or either factor. Scaling parts of the sum costs those one more rounding.
    by = factor(alpha, dtype)
    result = dot(np.matmul, a, b, inner) * by + c
    result = result.hull(dot(np.matmul, a * by, b, inner + 1, c)).hull(dot(np.matmul, a, b * by, inner + 1, c))
    if not inner:
        return c.hull(result)
    return result.hull(c) if cast(alpha, held) == 0 else result  # BLAS then skips the product


def sample_linear(g: Sampler) -> Args:
    *batch, inner = g.shape(1)
    rows = math.prod(extent or 1 for extent in batch)
    outputs = g.shape(1, 1, beside=max(rows, inner, rows * inner // 128))
    if len(batch) == 1 and g.flag():
        batch, outputs = list(outputs), tuple(batch)
    dtype = g.dtype()
    args = {"input": g.tensor((*batch, inner), dtype)}
    if g.rarely():
        bias = {} if len(batch) == 1 else g.options(bias=lambda: g.tensor((), dtype))
        return {**args, "weight": g.tensor((inner,), dtype), **bias}
    args["weight"] = g.tensor((*outputs, inner), dtype)
    spread = (*batch, *outputs) if len(batch) == 1 else outputs
    return args | g.options(bias=lambda: g.tensor(g.broadcastable(spread) if g.rarely() else outputs, dtype))


@op(sample_linear, dtypes=NUMBERS, aten=[], home="F", batch=lambda args: args["input"].ndim - 1)
def linear(input: Array, weight: Array, bias: Array | None = None) -> Array | Real:
    require(input.ndim and weight.ndim in (1, 2), "the input needs an axis, and the weight one or two")
    inner = input.shape[-1]
    require(inner == weight.shape[-1], "the inner extents differ")
    shape = affordable(input.shape[:-1] + weight.shape[:-1], inner)
    if bias is not None:
        stretch(bias, shape)
        require(weight.ndim == 2 or (not bias.ndim and input.ndim != 2), "a 1-d weight cannot take this bias")
        if input.ndim > 2 and bias.squeeze().ndim == 1:  # torch may flatten the batch, and then refuses any other
            require(bias.shape in (shape[-1:], (1, shape[-1])), "a bias with one long axis must be a row")
    return products(np.matmul, input, weight.T, inner, bias)
