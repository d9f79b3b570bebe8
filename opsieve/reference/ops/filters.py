"""Interpolation filters: which elements lie around a position, and their weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsieve.case.dtypes import INT64, Array
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.blends import Weights
from opsieve.reference.bounds.precision import Precision
from opsieve.reference.bounds.real import Real


@dataclass(frozen=True)
class Filter:
    """A weight as a function of distance."""

    radius: int
    slope: float  # no weight changes faster than this
    weight: Callable[[Array], Array]  # within the radius
    roundings: Callable[[Array, Precision], Any]  # the error of computing it, up to that distance, in roundings of 1

    def around(self, position: Real, stretch: float = 1) -> tuple[Array, Weights]:
        """The indices near each position, along a new last axis, and their weights.

        The position must be known to within half of `stretch`, the factor by which the filter is widened.
        """
        work, radius = position.work, self.radius
        centre = position.value[..., None]
        doubt = np.maximum(position.high - position.value, position.value - position.low)[..., None] / stretch
        half = math.ceil(radius * stretch + (stretch != 1) * (1 + doubt.max(initial=0) * stretch))
        index = np.rint(centre).astype(INT64) + np.arange(-half, half + 1)
        distance = abs(index - centre) / stretch
        doubt = doubt + work.unit * np.maximum(distance, 1)  # from taking the distance, or one minus it
        value, read = np.where(distance < radius, self.weight(distance), 0), distance <= radius + doubt
        error = (self.slope * doubt + self.roundings(distance + doubt, work) * work.unit) * read
        return index, Weights(value, value - error, value + error, read)


def keys(a: float) -> Filter:
    """Cubic convolution (Keys, 1981). The slope is greatest at the inner piece's inflection."""
    inner, outer = np.array([a + 2, -(a + 3), 0, 1]), np.array([a, -5 * a, 8 * a, -4 * a])

    def weight(x: Array) -> Array:
        return np.where(x < 1, np.polyval(inner, x), np.polyval(outer, x))

    def roundings(x: Array, work: Precision) -> Array:
        # By Horner's rule, the term of power k goes through at most 2k + 1 roundings.
        return np.where(x < 1, np.polyval(abs(inner) * [6, 5, 3, 1], x), np.polyval(abs(outer) * [6, 5, 3, 1], x))

    return Filter(2, (a + 3) ** 2 / (3 * (a + 2)), weight, roundings)


def _lanczos_roundings(x: Array, work: Precision) -> float:
    """Each of two factors has a sine, a division, and four roundings in its argument."""
    return 2 * (2 * accuracy.ulps("sin", work) + 2 * accuracy.ulps("divide", work) + 4 + 1) + 1


LINEAR = Filter(1, 1, lambda x: 1 - x, lambda x, work: 2)
CUBIC = keys(-0.75)
# The slope of sin(t) / t stays under 1 / 2.
LANCZOS = Filter(3, (math.pi + math.pi / 3) / 2, lambda x: np.sinc(x) * np.sinc(x / 3), _lanczos_roundings)


def only(weights: Weights, kept: Array) -> Weights:
    return Weights(weights.value * kept, weights.low * kept, weights.high * kept, weights.read & kept)
