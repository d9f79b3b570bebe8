"""Where JAX means to differ from torch."""

from opsieve.backends.contract import Convention
from opsieve.case import Tensor, leaves
from opsieve.case.dtypes import INT64, is_float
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
]
