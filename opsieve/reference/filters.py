"""Interpolation filters: which elements lie around a position, and their weights."""

import math
from dataclasses import dataclass

import numpy as np

from opsieve.reference.blends import Weights
from opsieve.reference.dtypes import INT64, Array
from opsieve.reference.real import Real


@dataclass(frozen=True)
class Filter:
    """A weight as a function of distance: a polynomial from 0 to 1, another from 1 to 2, and so on."""

    pieces: tuple[tuple[float, ...], ...]  # coefficients, from the highest power down
    slope: float  # no weight changes faster than this

    def around(self, position: Real, stretch: float = 1) -> tuple[Array, Weights]:
        """The indices near each position, along a new last axis, and their weights.

        The position must be known to within half of `stretch`, the factor by which the filter is widened.
        """
        work, radius = position.work, len(self.pieces)
        centre = position.value[..., None]
        doubt = np.maximum(position.high - position.value, position.value - position.low)[..., None] / stretch
        half = math.ceil(radius * stretch + (stretch != 1) * (1 + doubt.max(initial=0) * stretch))
        index = np.rint(centre).astype(INT64) + np.arange(-half, half + 1)
        distance = abs(index - centre) / stretch
        doubt = doubt + work.unit * np.maximum(distance, 1)  # from taking the distance, or one minus it
        value, size = np.zeros_like(distance), np.zeros_like(distance)
        for start, piece in enumerate(self.pieces):
            value = np.where((start <= distance) & (distance < start + 1), np.polyval(piece, distance), value)
            size = np.where(start <= distance + doubt, np.polyval(np.abs(piece), distance), size)
        # Horner's rule rounds twice per degree (Higham, Accuracy and Stability of Numerical Algorithms, 5.1).
        roundings = 2 * (len(self.pieces[0]) - 1)
        read = distance <= radius + doubt
        error = (self.slope * doubt + roundings * work.unit * size) * read
        return index, Weights(value, value - error, value + error, read)


def keys(a: float) -> Filter:
    """Cubic convolution (Keys, 1981). The slope is greatest where the inner piece turns."""
    return Filter(((a + 2, -(a + 3), 0, 1), (a, -5 * a, 8 * a, -4 * a)), (a + 3) ** 2 / (3 * (a + 2)))


LINEAR = Filter(((-1, 1),), 1)
CUBIC = keys(-0.75)


def only(weights: Weights, kept: Array) -> Weights:
    return Weights(weights.value * kept, weights.low * kept, weights.high * kept, weights.read & kept)
