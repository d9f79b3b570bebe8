"""What each output of a traced reference may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOAT64, cast, comparable, finfo, is_float, limits
from opsieve.reference.bounds.expected import Expected, Range, same, scale_of
from opsieve.reference.traced.analysis import Analysis, Estimate
from opsieve.reference.traced.noise import RADIUS

_TRACED_BACK = 3  # elements: those that are furthest out
_CANCELLED = 2.0**-20  # times the error, below which a value is only what float64 left of a zero
SURELY_OUT = 12  # times the spread, from where an element counts as wrong beside one that was traced back


@dataclass(slots=True)
class Derived(Expected):
    """`value` is what the reference itself gave, which always passes."""

    analysis: Analysis
    output: int

    @np.errstate(all="ignore")
    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = same(got, self.value)
        if not is_float(got.dtype):
            is_valid = got.view(np.uint8) < 2 if got.dtype == bool else True
            for analysis in (self.analysis, self.analysis.thorough):
                if not right.all():
                    low, high, spread, *_ = analysis.estimates[self.output]
                    is_within = (low <= got) & (got <= high) & is_valid
                    if ranking := analysis.ranking(self.output):
                        is_within &= (low == high) | ranking.admits(got)
                    right = right | (spread > 0) | is_within
            return np.asarray(right)
        for analysis in (self.analysis, self.analysis.thorough):
            estimate = analysis.estimates[self.output]
            off = np.where(right, 0, _distance(cast(got, FLOAT64), estimate))
            ratios = np.where(off > estimate.spread, np.where(estimate.spread > 0, off / estimate.spread, np.inf), 0)
            furthest = np.argsort(-ratios, None)[: min(_TRACED_BACK, np.count_nonzero(ratios))] if ratios.any() else ()
            indices = [tuple(map(int, np.unravel_index(place, got.shape))) for place in furthest]
            if not (wrong := [index for index in indices if off[index] > analysis.bound(self.output, index)]):
                return np.ones(got.shape, bool)
            analysis.is_doubted = True
        right = np.asarray(ratios < SURELY_OUT)
        for index in indices:
            right[index] = index not in wrong
        return right

    def nearest(self, got: Array) -> Array:
        low, high, *_ = self.analysis.estimates[self.output]
        return np.where(
            np.isfinite(comparable(self.value)), np.clip(comparable(got), low, high), comparable(self.value)
        )

    @np.errstate(all="ignore")
    def ranges(self, index: Shape) -> list[Range]:
        analysis, own = self.analysis.thorough, comparable(self.value)[index].item()
        parts = np.broadcast_arrays(*analysis.estimates[self.output])
        low, high, spread, special, nan = (part[index].item() for part in parts)
        if not is_float(self.value.dtype):
            if (ranking := analysis.ranking(self.output)) and low < high:
                place = int(np.ravel_multi_index(index, self.value.shape)) if index else 0
                return [(n, n) for n in sorted({own, *ranking.candidates(place)})]
            return [limits(self.value.dtype) if spread else (min(low, own), max(high, own))]
        if spread == np.inf:
            return [(-np.inf, np.inf), (np.nan, np.nan)]
        below, above = analysis.room(self.output, index)
        ranges = [
            (_inward(low - below, self.value.dtype, 1) or -0.0, _inward(high + above, self.value.dtype, -1) or 0.0)
        ]
        ranges = [(low, high) for low, high in ranges if low <= high]
        ranges += [(-np.inf, -np.inf), (np.inf, np.inf)] * special + [(np.nan, np.nan)] * (special or nan)
        is_listed = any(low <= own <= high or (own != own and low != low) for low, high in ranges)
        return ranges + [(own, own)] * (not is_listed)

    def unjudged(self) -> int:
        return int(np.count_nonzero(self.is_open()))

    @np.errstate(all="ignore")
    def is_open(self) -> Array:
        """Where the range is wider than the output's own scale. An integer may be one of two neighbours.

        An output of all zeros has no scale, and takes the first input's.
        """
        low, high, spread, *_ = self.analysis.estimates[self.output]
        width = np.nan_to_num(cast(high, FLOAT64) - cast(low, FLOAT64))
        if not is_float(self.value.dtype):
            return np.asarray(((spread > 0) | (width > (low.dtype != bool))) & (not self.analysis.ranking(self.output)))
        if (scale := max(scale_of(low), scale_of(high))) <= scale_of(spread) * _CANCELLED:
            scale = next((scale_of(x.numpy()) for x in self.analysis.tape.memories if x.is_floating_point()), 0)
        least = float(finfo(self.value.dtype).smallest_normal) * 2**10  # underflow is allowed for at every step
        return np.asarray(width + 2 * RADIUS * spread > max(scale, least))


def _distance(got: Array, estimate: Estimate) -> Array:
    """From the range of right values, before errors."""
    low, high, spread, special, nan = estimate
    off = np.maximum(np.maximum(low - got, got - high), 0)
    is_right = (spread == np.inf) | (special & ~np.isfinite(got)) | (got == low)
    return np.where(is_right | ((got != got) & (nan | (low != low))), 0, np.where(off == off, off, np.inf))


def _inward(end: float, dtype: Any, toward: int) -> float:
    """The nearest number of the dtype on that side."""
    near = np.array(end).astype(dtype)
    return float(np.nextafter(near, np.array(toward * np.inf, dtype)) if (float(near) - end) * toward < 0 else near)
