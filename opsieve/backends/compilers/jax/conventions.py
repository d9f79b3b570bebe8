"""Where JAX means to differ from torch."""

import numpy as np

from opsieve.backends.contract import Convention
from opsieve.case import Array, Tensor, leaves
from opsieve.case.dtypes import FLOAT64, INT64, UINT8, is_float, is_narrow, result_type
from opsieve.reference.op import REQUIRES_GRAD
from opsieve.reference.sampler import Args

_GIVING_FLOATS = """
    acos acosh asin asinh atan atan2 atanh copysign cos cosh div erf exp expm1 log log10 log1p log2 logsumexp reciprocal
    sigmoid sin sinh sqrt tan tanh
"""
_PROMOTING = """
    add atan2 bucketize clamp copysign div eq floor_divide fmod ge gt le lt maximum minimum mul ne pow remainder
    searchsorted sub where
"""
_PROMOTION = "docs.jax.dev, Type promotion semantics"


def _tensors(args: Args) -> list[Tensor]:
    given = (value for name, value in args.items() if name not in ("condition", "sorter", "grad_outputs"))
    return [leaf for value in given for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _float_meets_no_floats(args: Args) -> bool:
    return float in map(type, args.values()) and not any(is_float(tensor.dtype) for tensor in _tensors(args))


def _has_axis_of_scalar(args: Args) -> bool:
    dim = args.get("dim", args.get("dims"))
    return "input" in args and dim not in (None, ()) and getattr(args["input"], "ndim", 1) == 0


def _values(operand: object) -> Array:
    return np.asarray(operand.values if isinstance(operand, Tensor) else operand)


def _has_open_integer_power(args: Args) -> bool:
    """JAX reads six bits of an exponent in an array, which is right until a power overflows."""
    if not isinstance(args["exponent"], Tensor) or is_float(result_type(args["input"], args["exponent"])):
        return False
    base, power = _values(args["input"]), _values(args["exponent"])
    return bool(((power < 0) | (power > 63) & ((base > 1) | (base < -1))).any())


def _differentiates_zero_to_the_zero(args: Args) -> bool:
    is_at_origin = (_values(args["input"]) == 0) & (_values(args["exponent"]) == 0)
    return REQUIRES_GRAD in args and not isinstance(args["exponent"], int) and bool(is_at_origin.any())


def _masks_a_whole_row(args: Args) -> bool:
    mask = args["attn_mask"]
    return mask is not None and bool((mask.values == (-np.inf if is_float(mask.dtype) else False)).all(-1).any())


def _has_no_freedom(args: Args) -> bool:
    shape, dim = args["input"].shape, args["dim"]
    count = np.prod(shape if dim in (None, ()) or not shape else np.take(shape, dim))
    return bool(args["correction"] is not None and 1 < count <= args["correction"])


def _integer_stands_apart(args: Args) -> bool:
    """Whether a slice lies among the other subscripts, which are both integers and lists."""
    kinds = "".join(":" if i is None else "l" if getattr(i, "ndim", 0) else "i" for i in args["indices"])
    return "i" in kinds and "l" in kinds and ":" in kinds.strip(":")


def _scatters_twice(args: Args) -> bool:
    index = np.atleast_1d(args["index"].values)
    return not args["reduce"] and bool((np.diff(np.sort(index, args["dim"]), axis=args["dim"]) == 0).any())


def _subscript(index: object) -> Array | slice:
    values = _values(index)
    return slice(None) if index is None else values.astype(bool) if values.dtype == UINT8 else values


def _puts_twice(args: Args) -> bool:
    places = np.arange(args["input"].size).reshape(args["input"].shape)
    written = places[tuple(map(_subscript, args["indices"]))]
    return not args["accumulate"] and len(np.unique(written)) < written.size


CONVENTIONS = [
    Convention(
        _GIVING_FLOATS.split(),
        "a function of int64 gives float64",
        "jax/_src/dtypes.py, to_inexact_dtype",
        lambda args: not args.get("rounding_mode") and all(tensor.dtype == INT64 for tensor in _tensors(args)),
    ),
    Convention(_PROMOTING.split(), "a Python float makes integers float64", _PROMOTION, _float_meets_no_floats),
    Convention(
        [], "an array without axes has no axis 0 or -1", "jax/_src/util.py, canonicalize_axis", _has_axis_of_scalar
    ),
    Convention(
        ["pow"],
        "an integer power is implementation-defined if it is negative or overflows",
        "jax.numpy.power, and jax-ml/jax issue 10692",
        _has_open_integer_power,
    ),
    Convention(
        ["pow"],
        "0.0 to the power 0.0 has no gradient",
        "jax-ml/jax pull request 16419",
        _differentiates_zero_to_the_zero,
    ),
    Convention(
        ["cumprod", "mean", "prod", "sum"],
        "dtype is also that of the accumulator",
        "jax/_src/numpy/reductions.py, _reduction",
        lambda args: args["dtype"] is not None and is_narrow(args["dtype"]),
    ),
    Convention(
        ["std", "var"],
        "a variance without degrees of freedom is NaN",
        "jax/_src/numpy/reductions.py, _var",
        _has_no_freedom,
    ),
    Convention(
        ["sign"], "the sign of NaN is NaN", "jax.lax.sign", lambda args: bool(np.isnan(args["input"].values).any())
    ),
    Convention(
        ["scaled_dot_product_attention"],
        "the softmax has no special case for a query whose keys are all masked",
        "jax/_src/nn/functions.py, _apply_masks",
        _masks_a_whole_row,
    ),
    Convention(
        ["index", "index_put"],
        "an integer among lists of positions counts as one, as in NumPy",
        "jax.numpy.ndarray.at",
        _integer_stands_apart,
    ),
    Convention(
        ["max_pool1d", "max_pool2d", "max_pool3d"],
        "a dilated window has no gradient",
        "jax/_src/lax/windowed_reductions.py, _select_and_gather_add_transpose",
        lambda args: REQUIRES_GRAD in args and bool(np.any(np.not_equal(args["dilation"], 1))),
    ),
    Convention(
        ["index_put", "scatter"],
        "of two writes to one element, only the one that stays has a gradient",
        "jax/_src/lax/slicing.py, _scatter_jvp",
        lambda args: REQUIRES_GRAD in args and (_puts_twice if "indices" in args else _scatters_twice)(args),
    ),
    Convention(
        ["bucketize"],
        "boundaries rise or fall, so none is NaN",
        "jax.numpy.digitize",
        lambda args: bool(np.isnan(args["boundaries"].values).any()),
    ),
    Convention(
        ["softplus"],
        "softplus has no threshold past which it is linear, which float64 can show",
        "jax.nn.softplus",
        lambda args: args["input"].dtype == FLOAT64 and bool((abs(args["input"].values - 30) < 10).any()),
    ),
]
