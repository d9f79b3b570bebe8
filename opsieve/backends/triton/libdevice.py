"""CUDA's library of functions. They are computed in float64, and so are at least as accurate as on a GPU."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from opsieve.case import DType


def fma(a: Any, b: Any, c: Any) -> Any:
    wide = np.longdouble if c.dtype == np.float64 else np.float64
    return (a.astype(wide) * b.astype(wide) + c.astype(wide)).astype(c.dtype)


def rsqrt(x: Any) -> Any:
    return (1 / np.sqrt(x.astype(np.float64))).astype(x.dtype)


_IN_NUMPY = """
    abs cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmax fmin fmod hypot ldexp log log10 log1p log2 rint
    signbit sin sinh sqrt tan tanh trunc acos acosh asin asinh atan atan2 atanh
"""
_IN_SCIPY = "erf erfc erfcinv erfcx erfinv exp10 j0 j1 y0 y1"

# By name, without `__nv_`, `fast_` and the `f` of float32.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: getattr(special, name) for name in _IN_SCIPY.split()},
    **dict.fromkeys(["isnan", "isnand"], np.isnan),
    **dict.fromkeys(["isinf", "isinfd"], np.isinf),
    **dict.fromkeys(["finite", "isfinited"], np.isfinite),
    **dict.fromkeys(["fdivide", "fdiv_rn", "ddiv_rn"], np.divide),
    **dict.fromkeys(["pow", "powi"], np.power),
    **dict.fromkeys(["nearbyint", "llrint", "float2int_rn", "float2ll_rn"], np.rint),
    **dict.fromkeys(["round", "llround"], lambda x: np.trunc(x) + np.copysign(abs(np.modf(x)[0]) >= 0.5, x)),
    **dict.fromkeys(["rsqrt", "frsqrt_rn"], rsqrt),
    **dict.fromkeys(["fsqrt_rn", "dsqrt_rn"], np.sqrt),
    **dict.fromkeys(["frcp_rn", "drcp_rn"], np.reciprocal),
    **dict.fromkeys(["fadd_rn", "dadd_rn"], np.add),
    **dict.fromkeys(["fsub_rn", "dsub_rn"], np.subtract),
    **dict.fromkeys(["fmul_rn", "dmul_rn"], np.multiply),
    **dict.fromkeys(["fma", "fmaf_rn", "fma_rn"], fma),
    "llabs": np.abs,
    "scalbn": np.ldexp,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "lgamma": special.gammaln,
    "tgamma": special.gamma,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "cyl_bessel_i0": special.i0,
    "cyl_bessel_i1": special.i1,
}


def function_of(symbol: str, dtype: DType) -> Callable[..., Any]:
    name = re.sub(r"^__nv_(fast_)?", "", symbol)
    if not (function := _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f"))):
        raise NotImplementedError(f"it lacks {symbol}")
    return lambda *args: function(*(x.astype(np.float64) if x.dtype == np.float32 else x for x in args)).astype(dtype)
