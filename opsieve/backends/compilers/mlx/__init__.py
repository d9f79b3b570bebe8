"""MLX on its default device, op by op or through `mx.compile`."""

import sys
from functools import partial
from typing import Any

from opsieve.backends.arrays import library
from opsieve.backends.compilers.mlx.conventions import CONVENTIONS
from opsieve.backends.compilers.program import Dialect
from opsieve.backends.compilers.route import Route
from opsieve.backends.compilers.tables import by_contract, limits_of
from opsieve.backends.contract import Calling, Constraints, Contract
from opsieve.case.dtypes import BOOL, FLOATS, INT32, INT64
from opsieve.reference.context import Rules

_CORE = """
    abs add addmm bitwise_and bitwise_or bitwise_xor ceil cos cosh erf exp expm1 flip floor floor_divide full full_like
    isinf isnan log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum
    minimum reciprocal remainder round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc where
"""
_CORE_AS = """
    acos:arccos acosh:arccosh asin:arcsin asinh:arcsinh atan:arctan atan2:arctan2 atanh:arctanh
    bitwise_left_shift:left_shift bitwise_not:bitwise_invert bitwise_right_shift:right_shift bmm:matmul clone:contiguous
    cumprod:cumprod cumsum:cumsum eq:equal ge:greater_equal gt:greater le:less_equal logcumsumexp:logcumsumexp lt:less
    mm:matmul mul:multiply ne:not_equal neg:negative permute:transpose pow:power repeat:tile softmax:softmax
    sub:subtract to:array.astype unsqueeze:expand_dims
"""
_NN = "elu hardswish leaky_relu log_softmax mish relu selu silu softplus"
_OWN = """
    arange argsort as_strided batch_norm bucketize cat clamp div einsum embedding expand gather gelu group_norm index
    index_add index_put index_select instance_norm interpolate kl_div layer_norm linear narrow pad prelu
    repeat_interleave rms_norm roll scatter searchsorted select select_scatter slice_scatter sort split squeeze stack
    topk vector_norm view
"""
_REDUCTIONS = "argmax argmin logsumexp mean median prod sum"

OFFERED = {
    **{op: f"mx.{op}" for op in _CORE.split()},
    **{op: f"mx.{name}" for op, name in (pair.split(":") for pair in _CORE_AS.split())},
    **{op: f"nn.{op}" for op in _NN.split()},
    **{op: op for op in _OWN.split()},
    **{op: f"partial(reduce, mx.{op})" for op in _REDUCTIONS.split()},
    **{f"a{op}": f"partial(reduce, mx.{op})" for op in ("max", "min")},
    **{op: f"partial(extreme, {op!r})" for op in ("max", "min")},
    **{op: f"partial(truth, mx.{op})" for op in ("all", "any")},
    **{op: f"partial(spread, mx.{op})" for op in ("std", "var")},
    **{op: f"renamed(mx.{op}, diagonal='k')" for op in ("tril", "triu")},
    **{op: f"partial(over_classes, nn.losses.{op})" for op in ("cross_entropy", "nll_loss")},
    **{op: f"partial(nn.losses.{op}, reduction='mean')" for op in ("mse_loss", "smooth_l1_loss")},
    **{f"{op}_pool{n}d": f"partial(pool, nn.{op.title()}Pool{n}d, {n})" for op in ("avg", "max") for n in (1, 2, 3)},
    **{f"conv{n}d": f"partial(convolve, mx.conv{n}d)" for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": f"partial(transposed, mx.conv_transpose{n}d)" for n in (1, 2, 3)},
    "binary_cross_entropy_with_logits": "binary_cross_entropy",
    "copy": "(lambda input, src: assigned(input, ..., src))",
    "diagonal": "renamed(mx.diagonal, dim1='axis1', dim2='axis2')",
    "fill": "mx.full_like",
    "glu": "renamed(nn.glu, dim='axis')",
    "hardtanh": "nn.hard_tanh",
    "logsigmoid": "nn.log_sigmoid",
    "masked_fill": "masked",
    "masked_scatter": "masked",
    "scaled_dot_product_attention": "attention",
    "scatter_add": "partial(scatter, reduce='add')",
    "scatter_reduce": "scatter",
    "slice": "sliced",
}
NEEDS = {variant: {"mlx": "mlx[cpu]"} for variant in ("", "compile")}

# Keywords that MLX lacks, at least in older releases: in every op, and in some.
_ABSENT = """
    ceil_mode copy count_include_pad descending divisor_override dropout_p ignore_index include_self largest max_norm
    momentum non_blocking norm_type out_int32 output_size padding_idx pos_weight recompute_scale_factor
    return_indices scale_grad_by_freq sorter sparse sparse_grad threshold use_input_stats
"""
_ABSENT_IN = {
    "add sub index_add": "alpha",
    "conv3d conv_transpose3d": "groups",
    "cross_entropy nll_loss": "weight",
    "cumprod cumsum log_softmax mean prod softmax sum vector_norm": "dtype",
    "instance_norm": "running_mean running_var",
    "max_pool1d max_pool2d max_pool3d": "dilation",
    "median": "dim keepdim",
    "softplus": "beta",
}
_FLOATS_ONLY = """
    addmm avg_pool1d avg_pool2d avg_pool3d bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    einsum hardtanh interpolate linear matmul median mm
"""
_TAKES: dict[str, dict[str, Any]] = {
    _FLOATS_ONLY: {"dtypes": frozenset(FLOATS)},
    "as_strided": {"contiguous": True},  # it counts strides in the array, and not in its storage
    "batch_norm": {"ranks": (("input", (2, 3, 4)),)},
    "cumprod": {"dtypes": frozenset([*FLOATS, INT64, INT32])},  # a scan keeps the dtype, and torch's gives int64
    "cumsum": {"dtypes": frozenset([*FLOATS, INT64, INT32, BOOL])},
    "full full_like to view": {"mixed_dtypes": True},
    "kl_div": {"fixed": (("reduction", "sum"), ("log_target", True)), "ranks": (("input", (1, 2, 3, 4, 5, 6)),)},
    "mse_loss smooth_l1_loss": {"broadcast": False},
    "scaled_dot_product_attention": {"ranks": tuple((name, (4,)) for name in ("query", "key", "value"))},
    "searchsorted": {"ranks": (("sorted_sequence", (1,)),)},
}
# Softmax is documented to sum in the input's dtype, and a scan or a scatter accumulates in its output. The gradient of
# a gather or a window is such a scatter, and that of `prod` is a scan. `kl_div` and `pad`'s gradient sum in stages.
_NARROW_SUMS = """
    as_strided avg_pool1d avg_pool2d avg_pool3d cumprod cumsum embedding gather index index_add index_put index_select
    interpolate kl_div logcumsumexp max_pool1d max_pool2d max_pool3d pad prod scatter scatter_add scatter_reduce
    softmax
"""
_SELU_DIGITS = (3e-6, 0.0)  # its constants are documented as 1.0507 and 1.67326
# Limits that MLX states in its errors.
_REFUSALS = [
    r"Converting \S+ to \w+ would result in overflow",
    r"Slice indices must be 32-bit",
    r"VJP not implemented|\[Primitive::vjp\] Not implemented",
    r"Convolution::eval\] got unsupported data type",
    r"Cannot (arg)?(max|min) reduce|Received empty array",
    r"must be (a )?positive|Label smoothing must",
    r"antialias=True.* not supported",
    r"matching n_kv_heads|mismatching batch dimension",
    r"Attempting to eval an array during function transformations",
    # What older releases lack.
    r"module 'mlx[.\w]*' has no attribute|keyword argument 'antialias'|Invalid padding mode",
    r"(conv_transpose.d|rms_norm|scaled_dot_product_attention)\(\): incompatible function arguments",
    r"Cannot index mlx array using the given type|Subscripts must be letters",
]


def _rules(op: str, is_on_gpu: bool) -> Rules:
    """MLX is built without fast math, but has a fast exp, sin and cos of its own, which CUDA's bounds cover.

    Each of its ops rounds to the arrays' dtype. Only its portable CPU code widens the sum in a reduction.
    """
    narrow_sums = is_on_gpu or sys.platform == "darwin" or op in _NARROW_SUMS.split()
    tolerance = _SELU_DIGITS if op == "selu" else None
    return Rules("cuda", tf32=is_on_gpu, narrow_steps=True, narrow_sums=narrow_sums, tolerance=tolerance)


def preload() -> None:
    """MLX starts its threads when it is first used, and imports quickly."""


def routes(variant: str) -> list[Route]:
    """A variant is one way through MLX, but has a `Route` for each contract."""
    from opsieve.backends.compilers.mlx import ops

    arrays = library("mlx")
    device, declines = arrays.start(), "|".join(_REFUSALS)
    takes = Constraints(mixed_dtypes=False, grad=None)  # MLX promotes as JAX does
    called = Calling("mlx", route="static shapes" if variant else "eager", is_eager=not variant)

    def contract_of(op: str) -> Contract:
        usual = Contract(takes, _rules(op, device.endswith("gpu")), called).calling(has_narrow_integers=True)
        limits = limits_of(op, _ABSENT, _ABSENT_IN, _TAKES)
        return usual.taking(unasked=frozenset(), **limits).asked_for(arrays.dtypes())

    steps = [("compile", partial(ops.evaluated, fuses=bool(variant)))]
    return [
        Route(device, contract, Dialect(ops.__name__, spellings, "mx_dtype({!r})"), steps, declines, CONVENTIONS)
        for contract, spellings in by_contract(OFFERED, contract_of).items()
    ]
