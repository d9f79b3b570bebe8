"""Keeps the bounds of float64 sound where `longdouble` is only float64, as on Apple silicon.

Each bound already allows for the reference's own rounding. But the reference then overflows and underflows where a
careful kernel does not, so a call with extreme magnitudes is left unjudged.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from opsieve.case.dtypes import FLOAT64
from opsieve.reference.bounds import precision
from opsieve.reference.bounds.expected import Between, Expected
from opsieve.reference.bounds.readings import OneOf

_EXTREME = 2.0**250  # a product of four lesser numbers stays in range


def within_reach(expected: tuple[Expected, ...], args: Iterable[Any]) -> tuple[Expected, ...]:
    if precision.EXTENDED.itemsize > FLOAT64.itemsize or not any(map(is_extreme, args)):
        return expected
    return tuple(map(_opened, expected))


def is_extreme(arg: Any) -> bool:
    if isinstance(arg, tuple):
        return any(map(is_extreme, arg))
    if not isinstance(arg, float | np.ndarray) or (size := abs(np.asarray(arg))).dtype != FLOAT64:
        return False
    return bool((((size > _EXTREME) & (size < np.inf)) | ((size < 1 / _EXTREME) & (size > 0))).any())


def _opened(expected: Expected) -> Expected:
    if (value := expected.value).dtype != FLOAT64 or not isinstance(expected, Between | OneOf):
        return expected
    return Between(value, np.full(value.shape, -np.inf), np.full(value.shape, np.inf), True)
