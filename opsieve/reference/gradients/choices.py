"""The subgradients that a step of a backward pass may give in place of torch's, each as a difference from that."""

from typing import NamedTuple, Protocol

import numpy as np

from opsieve.case import Array


class Choice(Protocol):
    @property
    def size(self) -> Array:
        """For each element, the greatest difference."""

    def steepest(self, slope: Array) -> Array:
        """The difference that gives the greatest sum when it is multiplied by these slopes."""


class Kink(NamedTuple):
    """Each element may lie anywhere in a range of its own."""

    down: Array
    up: Array

    @property
    def size(self) -> Array:
        return np.asarray(np.maximum(self.up, -self.down))

    def steepest(self, slope: Array) -> Array:
        return np.where(slope > 0, self.up, np.where(slope < 0, self.down, 0))


class Tie:
    """Elements that tie may trade their gradients, or mix them. Their sum stays as it is."""

    def __init__(self, gradient: Array, x: Array, radius: Array, labels: Array, of_maximum: bool) -> None:
        """Only elements with one label can tie. Of a maximum, the greatest share one gradient in any proportions."""
        self._shape = gradient.shape
        x, radius, labels = np.where(x == x, x, np.inf).ravel(), radius.ravel(), labels.ravel()
        order = np.lexsort((x, labels))
        x, radius, labels = x[order], radius[order], labels[order]
        is_first = np.append(True, labels[1:] != labels[:-1])
        row = np.cumsum(is_first) - 1
        reach = 2 * np.maximum.reduceat(radius, np.flatnonzero(is_first))[row]
        if of_maximum:
            top = np.maximum.reduceat(x, np.flatnonzero(is_first))[row]
            is_tied = ((x == top) | ~(top - x > reach))[:-1]
        else:
            is_tied = (x[1:] == x[:-1]) | ~(x[1:] - x[:-1] > reach[1:])
        is_start = is_first | np.append(True, ~is_tied)
        self._order, self._groups, starts = order, np.cumsum(is_start) - 1, np.flatnonzero(is_start)
        self._own = dealt = np.nan_to_num(gradient.ravel()[order], posinf=0, neginf=0)
        if of_maximum:
            dealt = np.where(is_start, np.add.reduceat(dealt, starts)[self._groups], 0)
        self._dealt = dealt[np.lexsort((dealt, self._groups))]  # rising, in each group
        low, high = (pick.reduceat(dealt, starts)[self._groups] for pick in (np.minimum, np.maximum))
        self.size = self._unsorted(np.maximum(high - self._own, self._own - low))
        # An infinite gradient may go to any of them, and no sum can be taken then.
        is_lost = np.logical_or.reduceat(~np.isfinite(gradient.ravel()[order]), starts)
        self.is_open = self._unsorted((is_lost & (np.diff(starts, append=len(x)) > 1))[self._groups])
        self.is_open |= self.size == np.inf  # two gradients may differ by more than float64 holds

    def _unsorted(self, values: Array) -> Array:
        placed = np.empty_like(values)
        placed[self._order] = values
        return placed.reshape(self._shape)

    def steepest(self, slope: Array) -> Array:
        """The greatest gradient of a group goes to its steepest element, and so on down."""
        dealt = np.empty_like(self._dealt)
        dealt[np.lexsort((slope.ravel()[self._order], self._groups))] = self._dealt
        return self._unsorted(dealt - self._own)
