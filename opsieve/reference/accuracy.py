"""How far each library function may stray: OpenCL C 3.0, "Relative Error as ULPs", full profile."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opsieve.reference.dtypes import FLOAT64, Array
from opsieve.reference.precision import Precision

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

# The table for unsafe math optimizations, as absolute errors at an argument x with the result y.
RELAXED: dict[str, Callable[[Precision, Array, Array], Any]] = {
    "exp": lambda work, x, y: (3 + np.floor(2 * abs(np.nan_to_num(x, posinf=0, neginf=0)))) * work.ulp(y),
}


def ulps(function: str, work: Precision) -> float:
    exact = work.dtype == FLOAT64 and function in _CORRECTLY_ROUNDED_IN_FLOAT64 and not work.relaxed
    return 0.0 if exact else STRICT.get(function, 0.0)


def error(function: str, work: Precision, x: Array, y: Array) -> Any:
    """The absolute error allowed where the function takes x to y. An exact zero has none: exp(-inf), 0 / 3."""
    strict = ulps(function, work) * work.ulp(y) * (y != 0)
    return np.maximum(strict, RELAXED[function](work, x, y)) if work.relaxed and function in RELAXED else strict
