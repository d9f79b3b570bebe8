"""How far each library function may stray: OpenCL C 3.0, "Relative Error as ULPs", full profile."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opsieve.case.dtypes import FLOAT64, Array, is_narrow
from opsieve.reference.bounds.precision import Precision

Allowance = Callable[[Precision, Array, Array], Any]  # an absolute error, at an argument x with the result y

# In ULPs of the exact result. A function that is absent is correctly rounded.
STRICT = {
    **dict.fromkeys(["rsqrt", "log1p"], 2.0),
    "divide": 2.5,
    **dict.fromkeys(["sqrt", "exp", "expm1", "log", "log2", "log10"], 3.0),
    **dict.fromkeys(["sin", "cos", "sinh", "cosh", "asin", "acos", "asinh", "acosh", "hypot"], 4.0),
    **dict.fromkeys(["tan", "tanh", "atan", "atanh"], 5.0),
    "atan2": 6.0,
    **dict.fromkeys(["pow", "erf", "erfc"], 16.0),
}
_CORRECTLY_ROUNDED_IN_FLOAT64 = ("divide", "sqrt")

# The table for unsafe math optimizations has two parts: a result may be within these ULPs, or as far off as
# RELAXED says. The table is for float32; float64 gets the same figures in its own ULPs.
RELAXED_ULPS = {
    **dict.fromkeys(["acos", "asin", "atan"], 4096.0),
    "atan2": 4096 + 2 * STRICT["divide"] + 1,  # as atan(y / x) + pi
    **dict.fromkeys(["acosh", "asinh", "atanh", "cosh", "sinh", "tan", "tanh", "expm1", "log1p", "pow"], 8192.0),
}


def _relative(work: Precision, *functions: str, roundings: int = 0) -> float:
    """The relative error of these steps in a row. One ULP is at most two roundings."""
    return (2 * sum(STRICT[function] for function in functions) + roundings) * work.unit


def _exp(work: Precision, x: Array, y: Array, slope: float = 2) -> Any:
    """3 + floor(|slope * x|) ULPs. The second term is the rounding of x log2(e), so it vanishes as y underflows."""
    spacing = np.minimum(work.ulp(y), 2 * work.unit * abs(y))
    return STRICT["exp"] * work.ulp(y) * (y != 0) + np.floor(slope * abs(np.where(y > 0, x, 0))) * spacing


def _log(work: Precision, x: Array, y: Array) -> Any:
    """2^-21 from 0.5 to 2, and the usual ULPs elsewhere."""
    return np.where((x >= 0.5) & (x <= 2), 2**3 * work.unit, STRICT["log"] * work.ulp(y))


def _wave(work: Precision, x: Array, y: Array) -> Any:
    """2^-11 from -pi to pi. Beyond, the table says only "larger": add the two roundings of x / 2 pi."""
    return (2**13 + 2 * abs(x) * (abs(x) > np.pi)) * work.unit


def _tan(work: Precision, x: Array, y: Array, wave: Allowance = _wave) -> Any:
    """As sin(x) * (1 / cos(x)), which may be anything where the cosine may be zero."""
    slip = wave(work, x, y)
    spread = slip * (1 + abs(y)) / np.maximum(1 / np.hypot(1, y) - slip, 0)
    return spread + (abs(y) + spread) * _relative(work, "divide", roundings=1)


def _log_of_root(work: Precision, x: Array, y: Array, shift: int) -> Any:
    """As log(x + sqrt(x * x + shift)), which cancels for negative x and overflows early."""
    root, total, square_slip = np.sqrt(x * x + shift), np.exp(y), work.unit * x * x
    slip = square_slip / np.maximum(root, np.sqrt(square_slip)) + root * _relative(work, "sqrt", roundings=1)
    lost = np.where(x * x > work.largest, 1, np.minimum(slip / total + work.unit, 1))
    return _log(work, total, y) - np.log1p(-lost)


def _pow(work: Precision, x: Array, y: Array) -> Any:
    """As exp2(p * log2|x|), where the exponent p multiplies the logarithm's error. `x` is the base."""
    logarithm, product = np.log2(abs(x)), np.log2(abs(y))
    slip = abs(product / logarithm) * _log(work, abs(x), logarithm) + work.unit * abs(product)
    slip = np.where(np.isfinite(slip), slip, 0)  # powers of 0, 1 and infinity
    return abs(y) * np.expm1(np.log(2) * slip) + _exp(work, product, abs(y))


# Absolute errors at an argument x with the result y: the table's own, and those of the "derived implementations"
# that it allows. Those of sinh, tanh and atanh switch to x near zero; many kernels do not, and pass too.
RELAXED: dict[str, Allowance] = {
    "exp": _exp,
    **dict.fromkeys(["log", "log2", "log10"], _log),
    **dict.fromkeys(["sin", "cos"], _wave),
    "tan": _tan,
    "pow": _pow,
    "acosh": lambda work, x, y: _log_of_root(work, x, y, -1),
    "asinh": lambda work, x, y: _log_of_root(work, x, y, 1),
    # exp(x) - 1
    "expm1": lambda work, x, y: _exp(work, x, y + 1),
    # log(x + 1)
    "log1p": lambda work, x, y: _log(work, x + 1, y) + work.unit,
    # (exp(x) - exp(-x)) / 2
    "sinh": lambda work, x, y: _relative(work, "exp", roundings=1),
    # (exp(x) - exp(-x)) / (exp(x) + exp(-x)), or 2 / (1 + exp(-2x)) - 1
    "tanh": lambda work, x, y: _relative(work, "exp", "divide", roundings=2),
    # log((1 + x) / (1 - x)) / 2
    "atanh": lambda work, x, y: (_log(work, np.exp(2 * y), 2 * y) + _relative(work, "divide", roundings=2)) / 2,
}


def _fast_log(limit: float) -> Allowance:
    """The absolute error is `limit` from 0.5 to 2. Elsewhere it is within the usual ULPs."""
    return lambda work, x, y: limit * ((x >= 0.5) & (x <= 2))


def _fast_wave(work: Precision, x: Array, y: Array) -> Any:
    """2^-21.19 from -pi to pi. Beyond, the guide says only "larger": add the two roundings of x / 2 pi."""
    return 2**-21.19 + 2 * abs(x) * (abs(x) > np.pi) * work.unit


# Absolute errors of the float32 intrinsics in the CUDA C++ Programming Guide, "Mathematical Functions". Triton's
# exp is the same instructions as __expf. CUDA's ordinary functions are all within STRICT.
CUDA: dict[str, Allowance] = {
    "exp": lambda work, x, y: _exp(work, x, y, 1.173),
    "log": _fast_log(2**-21.41),
    "log2": _fast_log(2**-22),
    "log10": _fast_log(2**-24),
    **dict.fromkeys(["sin", "cos"], _fast_wave),
    "tan": lambda work, x, y: _tan(work, x, y, _fast_wave),
}


def is_cuda_float32(work: Precision) -> bool:
    """CUDA has no intrinsics for float64."""
    return work.accuracy == "cuda" and work.dtype != FLOAT64


def ulps(function: str, work: Precision) -> float:
    if is_narrow(work.dtype):  # it is computed in float32, whose ULPs are smaller, and then rounded
        return ulps(function, work.library) * work.library.unit / work.unit
    if work.relaxed and function in RELAXED_ULPS:
        return RELAXED_ULPS[function]
    exact = work.dtype == FLOAT64 and function in _CORRECTLY_ROUNDED_IN_FLOAT64 and not work.relaxed
    return 0.0 if exact else STRICT.get(function, 0.0)


def error(function: str, work: Precision, x: Array, y: Array) -> Any:
    """The absolute error allowed where the function takes x to y. An exact zero has no ULPs: exp(-inf), 0 / 3."""
    work = work.library
    in_ulps = ulps(function, work) * work.ulp(y) * (y != 0)
    table = RELAXED if work.relaxed else CUDA if is_cuda_float32(work) else {}
    return np.fmax(in_ulps, table[function](work, x, y)) if function in table else in_ulps
