"""What a gradient may be. Where there is a kink or a tie, it must be a subgradient as a whole."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOAT64, cast
from opsieve.reference.bounds.expected import Limit
from opsieve.reference.gradients.noise import GradientNoise
from opsieve.reference.traced.analysis import Analysis
from opsieve.reference.traced.bound import SURELY_OUT, Derived
from opsieve.reference.traced.noise import RADIUS
from opsieve.reference.traced.tape import Tape


class GradientAnalysis(Analysis):
    """The quick one keeps to torch's subgradients, which most kernels share. The thorough one takes any."""

    _noise: GradientNoise

    def _run(self, tape: Tape) -> GradientNoise:
        return GradientNoise(tape, self._arithmetic, self._runs, self.is_thorough)

    def _special(self, exact: Array) -> Array:
        return ~np.isfinite(exact)

    @functools.cached_property
    def has_known_choices(self) -> bool:
        is_judged = any((estimate.spread < np.inf).any() for estimate in self.estimates)
        return is_judged and bool(self._noise.choices) and self._noise.is_affine

    def most(self, weights: Mapping[int, Array]) -> float:
        """How far choices and rounding can raise this sum of the results' elements. `weights` are by result."""
        noise, slopes = self._noise, self._sensitivity.slopes(weights)
        _, rounding, is_whole = self._sensitivity.sums(slopes, noise.errors | noise.roundings)
        chosen = sum(choice.most(slopes[place]) for place, choice in noise.choices.items() if place in slopes)
        return rounding + chosen if is_whole and all(np.isfinite(x).all() for x in slopes.values()) else np.inf

    def room(self, output: int, index: Shape) -> tuple[float, float]:
        low, high, spread, _ = self.estimates[output]
        bound = self.bound(output, index)
        if not self.has_known_choices or low[index] != high[index] or not 0 < spread[index] < np.inf:
            return bound, bound
        (weights := np.zeros(low.shape))[index] = 1
        return min(self.most({output: -weights}), bound), min(self.most({output: weights}), bound)


@dataclass(slots=True)
class Gradient(Derived):
    @np.errstate(all="ignore")
    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = Derived.accepts(self, got, outputs)
        if not right.all() or not (limit := self.broken_limit(outputs)):
            return right
        return np.asarray(limit.weights[len(outputs) - len(self.analysis.estimates) + self.output] == 0)

    @np.errstate(all="ignore")
    def broken_limit(self, outputs: Sequence[Array]) -> Limit | None:
        """Subgradients form a convex set. It tries the plane that is square to the gradients' distance from torch's."""
        if not self.analysis.is_doubted or not (thorough := self.analysis.thorough).has_known_choices:  # type: ignore[attr-defined]
            return None
        before, offs = len(outputs) - len(thorough.estimates), list[Array]()
        for got, quick, estimate in zip(outputs[before:], self.analysis.estimates, thorough.estimates, strict=True):
            off = cast(got, FLOAT64) - estimate.low
            is_plain = (estimate.low == estimate.high) & ~estimate.special & (estimate.spread < np.inf)
            offs.append(np.where(is_plain & np.isfinite(off) & (abs(off) > RADIUS * quick.spread), off, 0))
        if not (size := max(abs(off).max(initial=0) for off in offs)):
            return None
        weights = [off / size for off in offs]

        def total(arrays: Sequence[Array]) -> float:
            return float(sum((w * x)[w != 0].sum() for w, x in zip(weights, arrays, strict=True)))

        room = thorough.most(dict(enumerate(weights)))  # type: ignore[attr-defined]
        # Where a tape is far from linear, its runs show more error than its slopes do.
        room += SURELY_OUT * total(
            [np.sign(w) * x.spread for w, x in zip(weights, self.analysis.estimates, strict=True)]
        )
        if not total(offs) > room:
            return None
        most = total([estimate.low for estimate in thorough.estimates]) + room
        return Limit([*(np.zeros(x.shape) for x in outputs[:before]), *weights], most)
