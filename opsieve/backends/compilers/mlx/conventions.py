"""Where MLX means to differ from torch."""

import numpy as np

from opsieve.backends.contract import Convention
from opsieve.case import Tensor
from opsieve.case.dtypes import INT64, is_float
from opsieve.reference.sampler import Args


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


CONVENTIONS = [
    Convention(
        """amax amin all any argmax argmin argsort cumprod cumsum flip gather index_add index_select log_softmax
        logcumsumexp logsumexp max mean min prod repeat_interleave roll scatter scatter_add scatter_reduce softmax sort
        squeeze std sum topk var vector_norm""".split(),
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
        lambda args: args["negative_slope"] > 1,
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
]
