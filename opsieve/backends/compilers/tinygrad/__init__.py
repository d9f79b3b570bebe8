"""tinygrad on its OpenCL device, which is the first of the first driver."""

from opsieve.backends.compilers.program import Dialect
from opsieve.backends.compilers.route import Route
from opsieve.backends.compilers.tinygrad.conventions import CONVENTIONS, EMULATED_HALF
from opsieve.backends.contract import Contract
from opsieve.case.dtypes import ALL

_METHODS = """
    abs acos acosh add asin asinh atan atanh bitwise_not ceil clone copysign cos cosh diagonal div elu eq erf exp expand
    flip floor fmod full_like gather hardtanh isinf isnan lerp log log10 log2 log_softmax logical_not masked_fill matmul
    maximum minimum mul ne neg permute reciprocal relu repeat roll round rsqrt scaled_dot_product_attention scatter
    scatter_reduce sigmoid sign silu sin sinh softmax softplus split sqrt stack sub tan tanh tril triu trunc unsqueeze
"""
_OWN = "arange cat embedding full index index_put interpolate layer_norm linear pad select squeeze view where"
_OPERATORS = {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "floor_divide": "floordiv"}
_OPERATORS |= {"bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift", "remainder": "mod"}

OFFERED = {
    **{op: f"Tensor.{op}" for op in _METHODS.split()},
    **{op: op for op in _OWN.split()},
    **{op: f"operator.{_OPERATORS.get(op, op)}" for op in (*_OPERATORS, "ge", "gt", "le", "lt", "pow")},
    **{op: f"reduction(Tensor.{op})" for op in ("logsumexp", "mean", "std", "var")},
    **{op: f"indexed(Tensor.{op})" for op in ("argsort", "cummax", "cummin", "sort")},
    **{op: f"indexed(renamed(Tensor.{op}, dim='axis'))" for op in ("argmax", "argmin")},
    **{op: f"partial(total, Tensor.{op})" for op in ("prod", "sum")},
    **{op: f"partial(running, Tensor.{op})" for op in ("cumprod", "cumsum")},
    **{f"{op}{n}d": f"partial(pool, Tensor.{op}2d, {n})" for op in ("avg_pool", "max_pool") for n in (1, 2, 3)},
    **{f"{op}{n}d": f"partial(convolve, Tensor.{op}2d)" for op in ("conv", "conv_transpose") for n in (1, 2, 3)},
    "amax": "reduction(Tensor.max)",
    "amin": "reduction(Tensor.min)",
    "any": "any_of",
    "bmm": "Tensor.matmul",
    "clamp": "renamed(Tensor.clamp, min='min_', max='max_')",
    "gelu": "partial(Tensor.gelu, approximate='none')",
    "leaky_relu": "renamed(Tensor.leaky_relu, negative_slope='neg_slope')",
    "mm": "Tensor.matmul",
    "slice": "sliced",
    "to": "Tensor.cast",
    "topk": "indexed(renamed(Tensor.topk, sorted='sorted_'))",
}
NEEDS = {"": {"tinygrad": "tinygrad"}}

# Keywords that no method has, so that no case is spent on them.
_ABSENT = """
    accumulate antialias copy decimals divisor_override max_norm non_blocking norm_type padding_idx
    recompute_scale_factor scale scale_factor scale_grad_by_freq sparse sparse_grad stable threshold unbiased
"""
_DECLINES = (
    r"got an unexpected keyword argument|is not supported|only supports|base needs to be float|ndim must (all )?equal"
)


def preload() -> None:
    from opsieve.backends.compilers.tinygrad import ops, steps  # noqa: F401


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers.tinygrad import ops, steps
    from opsieve.backends.opencl import devices

    devices.listed()  # sets PoCL up as for our own kernels, before tinygrad loads it
    return [
        Route(
            steps.start(),
            Contract()
            .asked_for(ALL)
            .taking(absent=frozenset(_ABSENT.split()), contiguous=True)
            .calling(route="static shapes"),
            Dialect(ops.__name__, {op: f"strong({spelling})" for op, spelling in OFFERED.items()}),
            [("import", steps.trace), ("compile", steps.build)],
            _DECLINES,
            CONVENTIONS if steps.has_half() else [*CONVENTIONS, EMULATED_HALF],
        )
    ]
