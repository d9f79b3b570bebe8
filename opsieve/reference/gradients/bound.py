"""What a gradient may be. Where there is a kink or a tie, it must be a subgradient as a whole."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOAT64, cast
from opsieve.reference.bounds.expected import Limit, Range
from opsieve.reference.gradients.noise import GradientNoise
from opsieve.reference.traced.analysis import Analysis, Estimate
from opsieve.reference.traced.bound import SURELY_OUT, Derived
from opsieve.reference.traced.noise import RADIUS, Noise
from opsieve.reference.traced.replay import replay
from opsieve.reference.traced.tape import Tape

_HEADROOM = 64  # how much larger than a run shows a partial sum may be
_PLANES = 8  # to try on one answer


class GradientAnalysis(Analysis):
    """The quick one keeps to torch's subgradients, which most kernels share. The thorough one takes any."""

    _noise: GradientNoise

    def _run(self, tape: Tape) -> GradientNoise:
        return GradientNoise(tape, self._arithmetic, self._runs, self.is_thorough)

    def _special(self, exact: Array) -> Array:
        return ~np.isfinite(exact)

    def _of(self, noise: Noise) -> Sequence[Estimate]:
        """What another subgradient lets through may overflow, though torch's does not."""
        found = super()._of(noise)
        if not (isinstance(noise, GradientNoise) and noise.choices):
            return found
        near = float(self._arithmetic.work.largest) / _HEADROOM
        return [x._replace(special=x.special | ((x.spread > near) & (x.spread < np.inf))) for x in found]

    @functools.cached_property
    def has_known_choices(self) -> bool:
        is_judged = any((estimate.spread < np.inf).any() for estimate in self.estimates)
        return is_judged and bool(self._noise.choices) and self._noise.is_affine

    @property
    def slack(self) -> float:
        """The share by which later steps may round what a choice gives. Each element has such an error of its own."""
        return self._noise.slack

    def most(self, weights: Mapping[int, Array]) -> float:
        """How far choices and rounding can raise this sum of the results' elements. `weights` are by result."""
        noise, slopes = self._noise, self._sensitivity.slopes(weights)
        _, rounding, is_whole = self._sensitivity.sums(slopes, noise.errors | noise.roundings)
        chosen = sum(np.nansum(slopes[place] * x) for place, x in self._steepest(slopes).items())
        return rounding + chosen if is_whole and all(np.isfinite(x).all() for x in slopes.values()) else np.inf

    def _steepest(self, slopes: Mapping[int, Array]) -> dict[int, Array]:
        return {place: each.steepest(slopes[place]) for place, each in self._noise.choices.items() if place in slopes}

    def corner(self, weights: Mapping[int, Array]) -> list[Array]:
        """The results under the choices that raise that sum the most."""
        moves = self._steepest(self._sensitivity.slopes(weights))
        results = replay(self._noise.tape, lambda at, _, __, x: x + torch.tensor(moves[at]) if at in moves else x)
        return [x.numpy() for x in results]

    def room(self, output: int, index: Shape) -> tuple[float, float]:
        low, high, spread, *_ = self.estimates[output]
        bound = self.bound(output, index)
        if not self.has_known_choices or low[index] != high[index] or not 0 < spread[index] < np.inf:
            return bound, bound
        (weights := np.zeros(low.shape))[index] = 1
        return min(self.most({output: -weights}), bound), min(self.most({output: weights}), bound)


@dataclass(slots=True)
class Gradient(Derived):
    # A kernel may scale a finished gradient by a loss's own. If that is not finite, even a zero becomes NaN.
    may_be_nan: bool = False

    def ranges(self, index: Shape) -> list[Range]:
        return Derived.ranges(self, index) + [(np.nan, np.nan)] * self.may_be_nan

    @np.errstate(all="ignore")
    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        right = Derived.accepts(self, np.where(got != got, self.value, got) if self.may_be_nan else got, outputs)
        if not right.all() or not (limit := self.broken_limit(outputs)):
            return right
        return np.asarray(limit.weights[len(outputs) - len(self.analysis.estimates) + self.output] == 0)

    @np.errstate(all="ignore")
    def broken_limit(self, outputs: Sequence[Array]) -> Limit | None:
        """Subgradients form a convex set. It looks for a plane between that and the gradients, by Gilbert's method."""
        if not self.analysis.is_doubted or not (thorough := self.analysis.thorough).has_known_choices:  # type: ignore[attr-defined]
            return None
        before, estimates = len(outputs) - len(thorough.estimates), thorough.estimates
        ends = np.cumsum([x.low.size for x in estimates])
        parts = ((x.low, x.high, x.spread, x.special | x.nan) for x in estimates)
        low, high, spread, special = map(_joined, zip(*parts, strict=True))
        quick, got = _joined(x.spread for x in self.analysis.estimates), _joined(outputs[before:])
        is_plain = (low == high) & ~(special > 0) & (spread < np.inf) & np.isfinite(got - low)
        rounded = thorough.slack * spread  # type: ignore[attr-defined]
        nearest = low  # of the subgradients seen so far
        for _ in range(_PLANES):
            off = np.where(is_plain & (abs(got - nearest) > RADIUS * quick + rounded), got - nearest, 0)
            if not (counts := off != 0).any():
                break
            normal = off / abs(off).max()
            weights = [w.reshape(x.low.shape) for w, x in zip(np.split(normal, ends), estimates, strict=False)]
            # Where a tape is far from linear, its runs show more error than its slopes do.
            room = (abs(normal) * (SURELY_OUT * quick + RADIUS * rounded))[counts].sum()
            room += thorough.most(dict(enumerate(weights)))  # type: ignore[attr-defined]
            if (normal * (got - low))[counts].sum() > room:
                most = float((normal * low)[counts].sum() + room)
                return Limit([*(np.zeros(x.shape) for x in outputs[:before]), *weights], most)
            step = np.where(is_plain, _joined(thorough.corner(dict(enumerate(weights)))) - nearest, 0)  # type: ignore[attr-defined]
            if not 0 < (share := step @ off / (step @ step)) < np.inf:
                break
            nearest = nearest + min(share, 1) * step
        return None


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([cast(x, FLOAT64).ravel() for x in arrays])
