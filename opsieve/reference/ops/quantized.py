"""Matrix products of 8-bit numbers."""

from dataclasses import replace

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import BFLOAT16, FLOAT8S, FLOAT16, FLOAT32, FLOATS, INT8, INT32, INT64, Array, DType, cast
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, in_float8, real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.context import HOPPER_BITS, Context, current
from opsieve.reference.op import op
from opsieve.reference.ops.linalg import draw_product, product_shape
from opsieve.reference.sampler import ANY, Args, Domain, Sampler

BLOCK = 128  # elements along an axis that share a scale
_SCALINGS = ("tensor", "row", "row", "block", "block")
_OUTPUTS = (FLOAT32, FLOAT32, BFLOAT16, BFLOAT16, FLOAT16, *FLOAT8S)


def sample_int_mm(g: Sampler) -> Args:
    _, rows, inner, columns = draw_product(g, 2, 2)
    return {"input": g.tensor((rows, inner), INT8), "mat2": g.tensor((inner, columns), INT8)}


@op(sample_int_mm, dtypes=[INT8], aten=[], home="torch._", batch=lambda args: 1)
def int_mm(input: Array, mat2: Array) -> Array:
    require(input.dtype == mat2.dtype == INT8, "both factors must be int8")
    product_shape(input, mat2, 2)
    return cast(cast(input, INT64) @ cast(mat2, INT64), INT32)


def _blocks(extent: int) -> int:
    return -(-extent // BLOCK)


def _block_scales(rows: int, inner: int, columns: int) -> list[tuple[Shape, Shape]]:
    """A block is 1 by 128 or 128 by 128, and only one factor may have the larger kind."""
    depth = _blocks(inner)
    outer = (rows, _blocks(columns)), (rows, columns), (_blocks(rows), columns)
    return [((down, depth), (depth, across)) for down, across in outer]


def has_blocks(args: Args) -> bool:
    """Whether the scales are neither for the whole tensors, nor for each row and column."""
    a, b = args["scale_a"], args["scale_b"]
    by_row = (args["input"].shape[0], 1), (1, args["mat2"].shape[1])
    return not (a.size == b.size == 1 or (a.shape, b.shape) == by_row)


def sample_scaled_mm(g: Sampler) -> Args:
    (_, rows, inner, columns), scaling = draw_product(g, 2, 2), g.choice(_SCALINGS)
    if scaling == "block" and inner <= BLOCK and not g.rarely():  # a single block is a row
        inner = min(inner + BLOCK * g.integer(1, 2), g.most)
        rows, columns = (min(extent, 3, g.most // inner) for extent in (rows, columns))
        if g.rarely() and g.most > 2**16:
            rows, columns = g.choice([(rows, columns + BLOCK), (rows + BLOCK, columns)])
    shapes: dict[str, list[tuple[Shape, Shape]]] = {
        "tensor": [((), ()), ((1,), (1,)), ((1, 1), (1, 1))],
        "row": [((rows, 1), (1, columns))],
        "block": _block_scales(rows, inner, columns),
    }
    scales = g.choice(shapes[scaling])

    def scale(shape: Shape) -> Tensor:
        tensor = g.tensor(shape, FLOAT32, ANY if g.rarely() else Domain((2.0**-20, 2.0**20)))
        return Tensor.of(tensor.array)  # torch takes no other layout

    args = {"input": g.tensor((rows, inner), g.dtype()), "mat2": g.tensor((inner, columns), g.dtype())}
    args |= dict(zip(("scale_a", "scale_b"), map(scale, scales), strict=True))
    options = next(filter(None, (g.options(out_dtype=lambda: g.choice(_OUTPUTS)) for _ in range(3))), {})
    dtype = options.get("out_dtype", BFLOAT16)
    bias = g.options(bias=lambda: g.tensor((columns,), dtype if dtype in FLOATS else BFLOAT16))
    return args | bias | options | g.options(use_fast_accum=g.flag)


@op(
    sample_scaled_mm,
    dtypes=FLOAT8S,
    aten=[],
    home="torch._",
    pinned=["scale_a", "scale_b", "bias", "out_dtype"],
    shaped=["input", "mat2"],
)
def scaled_mm(
    input: Array,
    mat2: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None = None,
    *,
    out_dtype: DType | None = None,
    use_fast_accum: bool = False,
) -> Real:
    """(input * scale_a) @ (mat2 * scale_b) + bias. The shapes of the scales tell how many elements share one."""
    (rows, columns), inner = product_shape(input, mat2, 2), len(mat2)
    dtype, rules = input.dtype if out_dtype is None else out_dtype, current().rules
    require(input.dtype in FLOAT8S and mat2.dtype in FLOAT8S, "both factors must be float8")
    require(scale_a.dtype == scale_b.dtype == FLOAT32, "the scales must be float32")
    require(dtype in _OUTPUTS, "out_dtype must be a float of at most 32 bits")
    require(bias is None or (bias.shape == (columns,) and bias.dtype in _OUTPUTS[:5]), "the bias does not suit")
    if not has_blocks({"input": input, "mat2": mat2, "scale_a": scale_a, "scale_b": scale_b}):
        depth, scale_a, scale_b = inner, scale_a.reshape(-1, 1), scale_b.reshape(1, -1)
    else:
        require((scale_a.shape, scale_b.shape) in _block_scales(rows, inner, columns), "the scales do not fit")
        depth = BLOCK
        scale_a = scale_a if len(scale_a) == rows else scale_a.repeat(BLOCK, 0)[:rows]
        scale_b = scale_b if scale_b.shape[1] == columns else scale_b.repeat(BLOCK, 1)[:, :columns]
    with Context(replace(rules, accumulator_bits=rules.accumulator_bits or HOPPER_BITS * use_fast_accum)):
        result = _scaled(input, mat2, real(scale_a, FLOAT32), real(scale_b, FLOAT32), depth, bias, dtype)
    return in_float8(result) if dtype in FLOAT8S else result


def _scaled(a: Array, b: Array, left: Real, right: Real, depth: int, bias: Array | None, dtype: DType) -> Real:
    """A kernel may scale the sum of each block, in any order, or scale the factors first."""
    count, inner = left.value.shape[1], len(b)
    spare = count * depth - inner
    x = real(np.pad(a, [(0, 0), (0, spare)]).reshape(len(a), count, depth).swapaxes(0, 1), a.dtype)
    y = real(np.pad(b, [(0, spare), (0, 0)]).reshape(count, depth, b.shape[1]), b.dtype)
    sums = replace(dot(np.matmul, x, y, min(depth, inner)), dtype=dtype)
    p, q = left.select(lambda v: v.T[..., None]), right.select(lambda v: v[:, None])
    late = summed(lambda v: np.sum(v, 0), (sums * p * q).hull(sums * q * p).hull(sums * (p * q)))
    plus = None if bias is None else real(bias, FLOAT32)
    with Context(replace(current().rules, accumulator_bits=0, tf32=False)):
        x = real(a, FLOAT32) * left.select(lambda v: v.repeat(depth, 1)[:, :inner])
        y = real(b, FLOAT32) * right.select(lambda v: v.repeat(depth, 0)[:inner])
        early = dot(np.matmul, x, y, inner, plus)
    return (late.or_stored() + plus if plus else late).hull(early)
