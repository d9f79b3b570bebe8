"""A user's own tolerance, on top of the derived bound."""

from dataclasses import replace

import numpy as np

from opsieve.case.dtypes import FLOAT64, Array, cast, comparable, is_float
from opsieve.reference.bounds.expected import Between, Expected
from opsieve.reference.bounds.readings import OneOf


@np.errstate(all="ignore")
def tolerant(expected: Expected, tolerance: tuple[float, float] | None) -> Expected:
    """Widens each end by atol + rtol * |value|. Integers, infinities and NaN stay exact."""
    if not tolerance or not is_float((value := expected.value).dtype):
        return expected
    room = np.nan_to_num(tolerance[1] + tolerance[0] * abs(cast(value, FLOAT64)), posinf=0)

    def moved(end: Array, step: Array) -> Array:
        return comparable(cast(cast(end, FLOAT64) + step, value.dtype))

    if isinstance(expected, Between):
        return replace(
            expected, low=moved(expected.low, -room), high=moved(expected.high, room), signed=False, real=None
        )
    return OneOf(value, [expected, Between(value, moved(value, -room), moved(value, room))])
