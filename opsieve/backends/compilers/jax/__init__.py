"""JAX under `jax.jit`, with its 64-bit dtypes turned on."""

from typing import Any

from opsieve.backends.compilers.jax.conventions import CONVENTIONS
from opsieve.backends.compilers.program import Dialect
from opsieve.backends.compilers.route import Route
from opsieve.backends.compilers.tables import by_contract, limits_of
from opsieve.backends.contract import Calling, Constraints, Contract
from opsieve.case.dtypes import FLOATS
from opsieve.reference.context import Rules

_IN_NUMPY = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor ceil copysign cos cosh exp expm1 floor floor_divide fmod full_like isinf isnan log
    log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum minimum pow reciprocal
    remainder round sign sin sinh sqrt tan tanh trunc where
"""
_RENAMED = """
    bmm=matmul clamp=clip clone=copy eq=equal fill=full_like flip=flip ge=greater_equal gt=greater le=less_equal
    linear=inner lt=less mm=matmul mul=multiply ne=not_equal neg=negative permute=transpose repeat=tile sub=subtract
    to=astype unsqueeze=expand_dims
"""
_OWN = """
    arange argsort bucketize cat div einsum embedding expand full gather gelu group_norm index index_add index_put
    index_select interpolate layer_norm logcumsumexp masked_fill masked_scatter median narrow one_hot pad prelu
    repeat_interleave roll scatter searchsorted select select_scatter slice_scatter sort split squeeze topk view
"""

OFFERED = {
    **{op: f"jnp.{op}" for op in _IN_NUMPY.split()},
    **{op: f"jnp.{name}" for op, name in (pair.split("=") for pair in _RENAMED.split())},
    **{op: op for op in _OWN.split()},
    **{op: f"nn.{op}" for op in ("elu", "leaky_relu", "log_softmax", "mish", "relu", "selu", "silu", "softmax")},
    **{op: f"numpy_style(jnp.{op})" for op in ("argmax", "argmin", "diagonal", "stack", "tril", "triu")},
    **{op: f"reduction(jnp.{op})" for op in ("amax", "amin", "mean")},
    **{op: f"partial(logical, jnp.{op})" for op in ("all", "any")},
    **{op: f"partial(total, jnp.{op})" for op in ("cumprod", "cumsum", "prod", "sum")},
    **{op: f"partial(spread, jnp.{op})" for op in ("std", "var")},
    **{op: f"partial(extreme, jnp.{op}, jnp.arg{op}, jnp.{op}imum)" for op in ("max", "min")},
    **{f"{op}{n}d": f"partial({op}, {n})" for op in ("avg_pool", "max_pool") for n in (1, 2, 3)},
    **{f"conv{n}d": "convolve" for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": "convolve_transposed" for n in (1, 2, 3)},
    "erf": "special.erf",
    "glu": "numpy_style(nn.glu)",
    "hardsigmoid": "nn.hard_sigmoid",
    "hardswish": "nn.hard_swish",
    "hardtanh": "nn.hard_tanh",
    "int_mm": "partial(jnp.matmul, preferred_element_type='int32')",
    "logsigmoid": "nn.log_sigmoid",
    "logsumexp": "reduction(special.logsumexp)",
    "rsqrt": "lax.rsqrt",
    "scaled_dot_product_attention": "attention",
    "scatter_add": "partial(scatter, reduce='add')",
    "scatter_reduce": "scatter",
    "sigmoid": "special.expit",
    "slice": "sliced",
    "softplus": "nn.softplus",
    "vector_norm": "reduction(jnp.linalg.vector_norm)",
}
NEEDS = {"": {"jax": "jax"}}

# Keywords that JAX lacks in every op, and in some.
_ABSENT = """
    align_corners beta bias ceil_mode count_include_pad divisor_override dropout_p include_self max_norm max_val
    min_val non_blocking norm_type output_padding padding_idx recompute_scale_factor return_indices scale_factor
    scale_grad_by_freq sparse sparse_grad threshold
"""
_ABSENT_IN = {
    "add sub index_add": "alpha",
    "conv_transpose1d conv_transpose2d conv_transpose3d": "groups",
    "group_norm layer_norm": "weight",
    "log_softmax softmax vector_norm": "dtype",
    "median": "dim keepdim",
    "topk": "largest",
}
_TAKES: dict[str, dict[str, Any]] = {
    "avg_pool1d avg_pool2d avg_pool3d median rsqrt": {"dtypes": frozenset(FLOATS)},
    "cumprod cumsum full_like mean prod sum to view": {"mixed_dtypes": True},  # these convert, and do not promote
    "interpolate": {"present": frozenset(["mode"])},
    "one_hot": {"present": frozenset(["num_classes"])},
    **{f"conv{n}d conv_transpose{n}d": {"ranks": (("input", (n + 2,)),)} for n in (1, 2, 3)},
}
# These sum 16-bit floats in float32. Scans, scatters, windows and the gradient of a broadcast keep to 16 bits.
_WIDE_SUMS = "bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear mean mm std sum var"
# Limits that JAX states in its errors.
_REFUSALS = [
    r"ConcretizationTypeError",
    r"(add|mul|sign) does not accept dtype bool",
    r"Integers cannot be raised to negative powers",
]


def preload() -> None:
    from opsieve.backends.compilers.jax import ops, steps  # noqa: F401


def routes(variant: str) -> list[Route]:
    """There is one way through JAX, but a `Route` for each contract."""
    from opsieve.backends.compilers.jax import ops, steps

    takes = Constraints(contiguous=True, mixed_dtypes=False, grad=None)  # JAX promotes by a lattice of its own
    called = Calling("jax", route="static shapes", has_narrow_integers=True)

    def contract_of(op: str) -> Contract:
        # XLA promises no accuracy for its functions, and may round 16-bit floats after each primitive.
        computes = Rules("relaxed", narrow_steps=True, narrow_sums=op not in _WIDE_SUMS.split())
        return Contract(takes, computes, called).taking(**limits_of(op, _ABSENT, _ABSENT_IN, _TAKES))

    device, declines = steps.start(), "|".join(_REFUSALS)
    return [
        Route(device, contract, Dialect(ops.__name__, spellings), [("compile", steps.jitted)], declines, CONVENTIONS)
        for contract, spellings in by_contract(OFFERED, contract_of).items()
    ]
