"""Where MLX means to differ from torch."""

import numpy as np

from opsieve.backends.contract import Convention
from opsieve.case import Tensor
from opsieve.case.dtypes import INT64, cast, is_float, result_type
from opsieve.reference.op import REQUIRES_GRAD
from opsieve.reference.sampler import Args

_ALONG_AN_AXIS = """
    amax amin all any argmax argmin argsort cumprod cumsum flip gather index_add index_select log_softmax logcumsumexp
    logsumexp max mean min prod repeat_interleave roll scatter scatter_add scatter_reduce softmax sort squeeze std sum
    topk var vector_norm
"""


def _names_axis_of_scalar(args: Args) -> bool:
    has_axis = any(args.get(name) not in (None, ()) for name in ("dim", "dims"))
    return has_axis and isinstance(args.get("input"), Tensor) and not args["input"].ndim


def _passes_32_bits(total: np.ufunc, args: Args) -> bool:
    x = args["input"]
    if is_float(x.dtype) or x.dtype == INT64:
        return False
    with np.errstate(over="ignore"):
        return bool(total.reduce(np.maximum(abs(x.values.astype(float)), 1), None) >= 2**31)


def _scales(args: Args) -> list[tuple[int, float]]:
    """Each length, with its factor."""
    lengths = args["input"].shape[2:]
    given = np.broadcast_to(args["scale_factor"] if args["size"] is None else args["size"], len(lengths))
    return [(n, s if args["size"] is None else s / n) for n, s in zip(lengths, given, strict=True)]


def _resamples_otherwise(args: Args) -> bool:
    is_nearest = args["mode"] == "nearest"
    return any(s * n % 1 or (is_nearest and s > 1 and s % 1) for n, s in _scales(args))


def _has_negative_integer_power(args: Args) -> bool:
    power = args["exponent"].values if isinstance(args["exponent"], Tensor) else args["exponent"]
    return not is_float(result_type(args["input"], args["exponent"])) and bool(np.any(power < 0))


def _floors_otherwise(args: Args) -> bool:
    operands = args["input"], args["other"]
    if args.get("rounding_mode", "floor") != "floor" or not is_float(dtype := result_type(*operands)):
        return False
    with np.errstate(all="ignore"):
        a, b = (cast(np.asarray(x.values if isinstance(x, Tensor) else x), dtype).astype(float) for x in operands)
        rounded, exact = (cast(np.asarray(quotient), dtype).astype(float) for quotient in (a / b, a // b))
        return not np.array_equal(np.floor(rounded), exact, equal_nan=True)


def _is_no_distribution(args: Args) -> bool:
    target = args["target"]
    return is_float(target.dtype) and not (target.values.astype(float).sum(min(1, target.ndim - 1)) == 1).all()


def _masks_a_whole_row(args: Args) -> bool:
    mask = args["attn_mask"]
    return mask is not None and bool((mask.values == (-np.inf if is_float(mask.dtype) else False)).all(-1).any())


def _integer_stands_apart(args: Args) -> bool:
    """Whether a slice lies among the other subscripts, which are both integers and lists."""
    kinds = "".join(":" if i is None else "l" if getattr(i, "ndim", 0) else "i" for i in args["indices"])
    return "i" in kinds and "l" in kinds and ":" in kinds.strip(":")


def _may_tie_in_backward(args: Args) -> bool:
    values = np.concatenate([args[name].values.astype(float).ravel() for name in ("input", "src")])
    return REQUIRES_GRAD in args and args["reduce"] in ("amax", "amin") and len(np.unique(values)) < len(values)


CONVENTIONS = [
    Convention(
        _ALONG_AN_AXIS.split(),
        "an array without axes has no axis 0, as in NumPy",
        "mlx/utils.cpp, normalize_axis_index",
        _names_axis_of_scalar,
    ),
    Convention(
        ["cumsum", "sum"],
        "integers of up to 32 bits are summed in 32",
        "mlx/ops.cpp, sum",
        lambda args: _passes_32_bits(np.add, args),
    ),
    Convention(
        ["cumprod", "prod"],
        "integers of up to 32 bits are multiplied in 32",
        "mlx/ops.cpp, prod",
        lambda args: _passes_32_bits(np.multiply, args),
    ),
    Convention(
        ["median"],
        "the median of an even count is the mean of the middle two, as in NumPy",
        "mlx/ops.cpp, median",
        lambda args: args["input"].size % 2 == 0,
    ),
    Convention(
        ["leaky_relu"],
        "leaky_relu is maximum(negative_slope * x, x), whatever the slope",
        "mlx.nn.leaky_relu",
        lambda args: not -np.inf < args["negative_slope"] <= 1,
    ),
    Convention(
        ["prelu"],
        "prelu is maximum(0, x) + weight * minimum(0, x), also for a weight that is not finite",
        "mlx.nn.prelu",
        lambda args: not np.isfinite(args["weight"].values.astype(float)).all(),
    ),
    Convention(
        ["div", "floor_divide"],
        "floor division of floats is the floor of the rounded quotient",
        "mlx.core.floor_divide",
        _floors_otherwise,
    ),
    Convention(
        ["cross_entropy", "nll_loss"],
        "no target is ignored",
        "mlx.nn.losses.cross_entropy",
        lambda args: not is_float(args["target"].dtype) and bool((args["target"].values < 0).any()),
    ),
    Convention(
        ["scaled_dot_product_attention"],
        "a causal mask aligns the last query with the last key",
        "mlx.core.fast.scaled_dot_product_attention",
        lambda args: args["is_causal"] and args["query"].shape[-2] != args["key"].shape[-2],
    ),
    Convention(
        ["interpolate"],
        "a fractional scale factor may pick other pixels than torch's",
        "mlx.nn.Upsample",
        _resamples_otherwise,
    ),
    Convention(
        ["pow"],
        "an integer to a negative power is 0",
        "mlx/backend/cpu/simd/base_simd.h, pow",
        _has_negative_integer_power,
    ),
    Convention(
        ["cross_entropy"],
        "targets that are floats are probabilities, so they sum to 1",
        "mlx.nn.losses.cross_entropy",
        _is_no_distribution,
    ),
    Convention(
        ["scaled_dot_product_attention"],
        "a query whose keys are all masked need not give zeros",
        "python/tests/test_fast_sdpa.py, test_sdpa_fully_masked",
        _masks_a_whole_row,
    ),
    Convention(
        ["index", "index_put"],
        "an integer among lists of positions counts as one, as in NumPy",
        "docs/src/usage/indexing.rst",
        _integer_stands_apart,
    ),
    Convention(
        ["scatter_reduce"],
        "each element that ties for a maximum or minimum gets the whole gradient",
        "the test in pull request 431 of ml-explore/mlx",
        _may_tie_in_backward,
    ),
]
