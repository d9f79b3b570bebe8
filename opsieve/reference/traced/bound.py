"""What each output of a traced reference may be. The work is put off until an answer needs it."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOAT64, cast, comparable, finfo, is_float, limits
from opsieve.errors import Invalid
from opsieve.reference.bounds.expected import Expected, Range, same, scale_of
from opsieve.reference.context import Rules
from opsieve.reference.traced.noise import RADIUS, Noise
from opsieve.reference.traced.replay import Sensitivity, replay
from opsieve.reference.traced.rounding import Arithmetic
from opsieve.reference.traced.tape import Slot, Tape
from opsieve.reference.traced.variants import marked, spoiled, variants

_FEW_RUNS, _MANY_RUNS = 2, 16  # to pass an answer, and to fail one
_TRACED_BACK = 3  # elements: those that are furthest out
_CANCELLED = 2.0**-20  # times the error, below which a value is only what float64 left of a zero
_MOST_BRANCHES = 16
_SURELY_OUT = 12  # times the spread, from where an element counts as wrong beside one that was traced back

Recorder = Callable[[Mapping[int, Any]], Tape]  # given other values for Python to be handed


class Estimate(NamedTuple):
    """Of one output. A right element lies from `low` to `high`, but for errors of about `spread`."""

    low: Array
    high: Array
    spread: Array  # infinite where nothing can be said
    special: Array  # where NaN and the infinities pass

    @classmethod
    def exactly(cls, value: Array) -> Self:
        return cls(value, value, np.zeros(value.shape), np.zeros(value.shape, bool))

    def lacks(self, other: Array) -> Array:
        """Where the other answer is finite and new."""
        if other.shape != self.low.shape:
            raise ValueError("a shape depends on rounding")
        return np.asarray(np.isfinite(other) & ~((self.low <= other) & (other <= self.high)))

    def opened(self, other: Array) -> "Estimate":
        """Where overflow on the way changes a finite answer, a kernel may overflow in only some of those places."""
        return self._replace(spread=np.where(self.lacks(other), np.inf, self.spread))

    def joined(self, other: "Estimate") -> "Estimate":
        """With the other's answers, and all that lies between."""
        is_own, is_other = np.isfinite(self.low), np.isfinite(other.low)
        low = np.where(is_other & (~is_own | (other.low < self.low)), other.low, self.low)
        high = np.where(is_other & (~is_own | (other.high > self.high)), other.high, self.high)
        spread = np.where(is_other, np.maximum(self.spread, other.spread), self.spread)
        return Estimate(low, high, spread, self.special | (is_own != is_other))


class Analysis:
    def __init__(self, tape: Tape, recorder: Recorder, rules: Rules, runs: int = _FEW_RUNS) -> None:
        self.tape, self.recorder, self.rules, self._runs = tape, recorder, rules, runs
        floats = {
            form.dtype for slot in tape.given if (form := tape.forms[slot]).dtype.is_floating_point and form.shape
        }
        self._arithmetic = Arithmetic.of(floats or {f.dtype for f in tape.forms if f.dtype.is_floating_point}, rules)
        self._bounds: dict[tuple[int, Shape], float] = {}

    @functools.cached_property
    def thorough(self) -> "Analysis":
        return Analysis(self.tape, self.recorder, self.rules, _MANY_RUNS)

    @functools.cached_property
    @np.errstate(all="ignore")
    def estimates(self) -> Sequence[Estimate]:
        try:
            noise = Noise(self.tape, self._arithmetic, self._runs)
            self._errors = noise.errors
            estimates = self._of(noise)
            for variant in variants(self.tape, self._arithmetic, noise.reaches, noise.makes_nan):
                estimates = self._or_variant(estimates, variant)
            for variant in spoiled(self.tape, self._arithmetic, noise.reaches):
                estimates = [each.opened(x.numpy()) for each, x in zip(estimates, replay(variant), strict=True)]
            if noise.reaches or noise.fragile:
                results = replay(marked(self.tape, self._arithmetic, noise.reaches, noise.fragile))
                estimates = [_or_marked(each, x.numpy()) for each, x in zip(estimates, results, strict=True)]
            if len(noise.reads) > _MOST_BRANCHES:
                raise RuntimeError("rounding can lead to too many branches")
            for place, value in noise.reads:
                with contextlib.suppress(Invalid):  # the branch of an assertion
                    estimates = self._or_variant(estimates, self.recorder({place: value}))
            return estimates
        except (RuntimeError, IndexError, ValueError):
            shapes = [self.tape.forms[slot].shape for slot in self.tape.results]
            return [Estimate(np.zeros(s), np.zeros(s), np.full(s, np.inf), np.ones(s, bool)) for s in shapes]

    def _or_variant(self, estimates: Sequence[Estimate], tape: Tape) -> Sequence[Estimate]:
        """With the answers of another tape. Their errors are estimated only if some finite answer is new."""
        others = [Estimate.exactly(result.numpy()) for result in replay(tape)]
        if any(each.lacks(other.low).any() for each, other in zip(estimates, others, strict=True)):
            others = self._of(Noise(tape, self._arithmetic, self._runs))
        return list(map(Estimate.joined, estimates, others))

    def _of(self, noise: Noise) -> Sequence[Estimate]:
        return [self._estimate(noise, slot) for slot in noise.tape.results]

    def _estimate(self, noise: Noise, slot: Slot) -> Estimate:
        exact = noise.runs[0][slot].numpy()
        if exact.dtype != FLOAT64:
            values = np.array([run[slot].numpy() for run in noise.runs])
            return Estimate(values.min(0), values.max(0), np.zeros(exact.shape), np.zeros(exact.shape, bool))
        special = ~(exact < np.inf)  # -inf has a meaning of its own, as a mask or as the logarithm of nothing
        if noise.is_exact(slot):
            return Estimate(exact, exact, np.zeros(exact.shape), special & noise.is_computed(slot))
        spread, dtype = noise.spread(slot), noise.tape.forms[slot].dtype
        last = np.where(
            np.isfinite(exact) & (spread > 0), self._arithmetic.storing(exact, self._arithmetic.stored(dtype)), 0
        )
        return Estimate(exact, exact, np.maximum(spread, last), special)

    @functools.cached_property
    def _sensitivity(self) -> Sensitivity:
        return Sensitivity(self.tape, self._arithmetic, self._errors)

    def bound(self, output: int, index: Shape) -> float:
        """How far the errors of all steps can move one element."""
        spread = float(self.estimates[output].spread[index])
        if 0 < spread < np.inf and (output, index) not in self._bounds:
            worst, bound, is_whole = self._sensitivity.of(output, index)
            # Runs that strayed past the worst case show that the function is far from linear here.
            floor = 3 * RADIUS if not is_whole else RADIUS if spread > worst * 1.001 and worst else 1
            self._bounds[output, index] = max(bound, floor * spread)
        return self._bounds.get((output, index), spread)


def _or_marked(estimate: Estimate, result: Array) -> Estimate:
    return estimate._replace(special=estimate.special | ((result != result) & (estimate.low == estimate.low)))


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
                    low, high, spread, _ = analysis.estimates[self.output]
                    right = right | (spread > 0) | ((low <= got) & (got <= high) & is_valid)
            return np.asarray(right)
        for analysis in (self.analysis, self.analysis.thorough):
            estimate = analysis.estimates[self.output]
            off = np.where(right, 0, _distance(cast(got, FLOAT64), estimate))
            ratios = np.where(off > estimate.spread, np.where(estimate.spread > 0, off / estimate.spread, np.inf), 0)
            furthest = np.argsort(-ratios, None)[: min(_TRACED_BACK, np.count_nonzero(ratios))] if ratios.any() else ()
            indices = [tuple(map(int, np.unravel_index(place, got.shape))) for place in furthest]
            if not (wrong := [index for index in indices if off[index] > analysis.bound(self.output, index)]):
                return np.ones(got.shape, bool)
        right = np.asarray(ratios < _SURELY_OUT)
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
        low, high, spread, special = (part[index].item() for part in analysis.estimates[self.output])
        if not is_float(self.value.dtype):
            return [limits(self.value.dtype) if spread else (min(low, own), max(high, own))]
        if spread == np.inf:
            return [(-np.inf, np.inf), (np.nan, np.nan)]
        bound = analysis.bound(self.output, index)
        ranges = [
            (_inward(low - bound, self.value.dtype, 1) or -0.0, _inward(high + bound, self.value.dtype, -1) or 0.0)
        ]
        ranges = [(low, high) for low, high in ranges if low <= high]
        ranges += [(-np.inf, -np.inf), (np.inf, np.inf), (np.nan, np.nan)] * special
        is_listed = any(low <= own <= high or (own != own and low != low) for low, high in ranges)
        return ranges + [(own, own)] * (not is_listed)

    @np.errstate(all="ignore")
    def unjudged(self) -> int:
        """Those whose range is wider than the output's own scale. An integer may be one of two neighbours.

        An output of all zeros has no scale, and takes the first input's.
        """
        low, high, spread, _ = self.analysis.estimates[self.output]
        width = np.nan_to_num(cast(high, FLOAT64) - cast(low, FLOAT64))
        if not is_float(self.value.dtype):
            return int(np.count_nonzero((spread > 0) | (width > (low.dtype != bool))))
        if (scale := max(scale_of(low), scale_of(high))) <= scale_of(spread) * _CANCELLED:
            scale = next((scale_of(x.numpy()) for x in self.analysis.tape.memories if x.is_floating_point()), 0)
        least = float(finfo(self.value.dtype).smallest_normal) * 2**10  # underflow is allowed for at every step
        return int(np.count_nonzero(width + 2 * RADIUS * spread > max(scale, least)))


def _distance(got: Array, estimate: Estimate) -> Array:
    """From the range of right values, before errors."""
    low, high, spread, special = estimate
    off = np.maximum(np.maximum(low - got, got - high), 0)
    is_right = (spread == np.inf) | (special & ~np.isfinite(got)) | (got == low) | ((got != got) & (low != low))
    return np.where(is_right, 0, np.where(off == off, off, np.inf))


def _inward(end: float, dtype: Any, toward: int) -> float:
    """The nearest number of the dtype on that side."""
    near = np.array(end).astype(dtype)
    return float(np.nextafter(near, np.array(toward * np.inf, dtype)) if (float(near) - end) * toward < 0 else near)
