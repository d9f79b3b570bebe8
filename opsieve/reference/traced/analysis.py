"""Estimates the right answers of a tape, and bounds the errors of single elements. The work is put off until needed."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOAT64
from opsieve.errors import Invalid
from opsieve.reference.bounds.expected import same
from opsieve.reference.bounds.extremes import is_extreme
from opsieve.reference.context import Rules
from opsieve.reference.traced import float8
from opsieve.reference.traced.noise import RADIUS, Noise
from opsieve.reference.traced.replay import Sensitivity, replay
from opsieve.reference.traced.rounding import Arithmetic
from opsieve.reference.traced.tape import Slot, Tape
from opsieve.reference.traced.tipping import Ranking
from opsieve.reference.traced.variants import marked, spoiled, variants

_FEW_RUNS, _MANY_RUNS = 2, 16  # to pass an answer, and to fail one
_MOST_BRANCHES, _MOST_FORCED = 16, 4
_UNDERFLOWED = 2.0**-1000
_NEGLIGIBLE = 2.0**-6  # times the spread

Recorder = Callable[[Mapping[int, Any]], Tape]  # given, by step, other discrete results to go on with


class Estimate(NamedTuple):
    """Of one output. A right element lies from `low` to `high`, but for errors of about `spread`."""

    low: Array
    high: Array
    spread: Array  # infinite where nothing can be said
    special: Array  # where NaN and the infinities pass
    nan: Any = False  # where NaN alone does

    @classmethod
    def exactly(cls, value: Array) -> Self:
        return cls(value, value, np.zeros(value.shape), np.zeros(value.shape, bool))

    def lacks(self, other: Array) -> Array:
        """Where the other answer is finite and new."""
        if other.shape != self.low.shape:
            raise ValueError("a shape depends on rounding")
        return np.asarray(np.isfinite(other) & ~((self.low <= other) & (other <= self.high)))

    def opened(self, where: Array) -> "Estimate":
        return self._replace(spread=np.where(where, np.inf, self.spread))

    def joined(self, other: "Estimate") -> "Estimate":
        """With the other's answers, and all that lies between."""
        is_own, is_other = np.isfinite(self.low), np.isfinite(other.low)
        low = np.where(is_other & (~is_own | (other.low < self.low)), other.low, self.low)
        high = np.where(is_other & (~is_own | (other.high > self.high)), other.high, self.high)
        spread = np.where(is_other, np.maximum(self.spread, other.spread), self.spread)
        return Estimate(low, high, spread, self.special | (is_own != is_other), self.nan | other.nan)


class Analysis:
    def __init__(self, tape: Tape, recorder: Recorder, rules: Rules, runs: int = _FEW_RUNS) -> None:
        self.tape, self.rules, self._runs = float8.by_convention(tape, rules), rules, runs
        self.recorder: Recorder = lambda forced: float8.by_convention(recorder(forced), rules)
        floats = {
            form.dtype for slot in tape.given if (form := tape.forms[slot]).dtype.is_floating_point and form.shape
        }
        self._arithmetic = Arithmetic.of(floats or {f.dtype for f in tape.forms if f.dtype.is_floating_point}, rules)
        self.is_thorough = runs == _MANY_RUNS
        self.is_doubted = False  # whether some answer has lain outside this analysis's bounds
        self._bounds: dict[tuple[int, Shape], float] = {}

    @functools.cached_property
    def thorough(self) -> Self:
        return type(self)(self.tape, self.recorder, self.rules, _MANY_RUNS)

    def _run(self, tape: Tape) -> Noise:
        return Noise(tape, self._arithmetic, self._runs)

    def _special(self, exact: Array) -> Array:
        """Where NaN and the infinities pass. -inf has a meaning of its own, as a mask or as the logarithm of 0."""
        return ~(exact < np.inf)

    @functools.cached_property
    @np.errstate(all="ignore")
    def estimates(self) -> Sequence[Estimate]:
        try:
            estimates = self._estimates({}, self.tape)
            return self._within_float64(estimates) if self._arithmetic.work.dtype == FLOAT64 else estimates
        except (RuntimeError, IndexError, ValueError, Invalid):
            shapes = [self.tape.forms[slot].shape for slot in self.tape.results]
            return [Estimate(np.zeros(s), np.zeros(s), np.full(s, np.inf), np.ones(s, bool)) for s in shapes]

    def _within_float64(self, estimates: Sequence[Estimate]) -> Sequence[Estimate]:
        """The replay has no more range than a float64 kernel, so it cannot say what comes of leaving that range."""
        if not any(is_extreme(memory.numpy()) for memory in self.tape.memories):
            return estimates
        return [
            each.opened(each.special | each.nan | ~np.isfinite(each.low) | (abs(each.low) < _UNDERFLOWED))
            if each.low.dtype == FLOAT64 and self._noise.is_computed(slot)
            else each
            for each, slot in zip(estimates, self._noise.tape.results, strict=True)
        ]

    def _estimates(self, forced: Mapping[int, Any], tape: Tape) -> Sequence[Estimate]:
        noise = self._noise = self._run(tape)
        if noise.has_diverged or len(noise.reads) > _MOST_BRANCHES:
            return self._around_doubt(noise, forced)
        estimates = self._of(noise)
        for variant in variants(tape, noise.reaches, noise.makes_nan, singly=self.is_thorough):
            estimates = self._or_variant(estimates, variant)
        for variant in spoiled(tape, noise.reaches):  # a kernel may be any mixture of the two
            results = zip(estimates, replay(variant), strict=True)
            estimates = [each.opened(each.lacks(x.numpy())) for each, x in results]
        if noise.reaches or noise.fragile:
            results = zip(estimates, replay(marked(tape, noise.reaches, noise.fragile)), strict=True)
            estimates = [each._replace(special=each.special | _is_marked(each, x.numpy())) for each, x in results]
        if noise.masked:
            results = zip(estimates, replay(marked(tape, {}, noise.masked)), strict=True)
            estimates = [each._replace(nan=_is_marked(each, x.numpy())) for each, x in results]
        for place, value in noise.reads:
            with contextlib.suppress(Invalid):  # the branch of an assertion
                estimates = self._or_variant(estimates, self.recorder({**forced, place: value}))
        return estimates

    def _around_doubt(self, noise: Noise, forced: Mapping[int, Any]) -> Sequence[Estimate]:
        """Where rounding can tip a shape, as in routing to experts, it judges the elements that this cannot move."""
        if not noise.doubts or len(forced) == _MOST_FORCED:
            raise RuntimeError("rounding can lead to too many branches")
        place, (exact, low, high) = min(noise.doubts.items())
        mixed = np.where(np.arange(low.size).reshape(low.shape) % 2, low, high)

        def forcing(result: Array, lost: Any = False) -> Mapping[int, Any]:
            return {**forced, place: (torch.as_tensor(lost), torch.as_tensor(result))}

        estimates, usual = self._estimates(forcing(exact), tape := self.recorder(forcing(exact))), replay(tape)
        for other in forcing(low, low != high), forcing(high), forcing(mixed):
            results = zip(estimates, usual, replay(self.recorder(other)), strict=True)
            estimates = [each.opened(_is_moved(a.numpy(), b.view(a.shape).numpy(), each)) for each, a, b in results]
        return estimates

    def _or_variant(self, estimates: Sequence[Estimate], tape: Tape) -> Sequence[Estimate]:
        """With the answers of another tape. Their errors are estimated only if some finite answer is new."""
        others: Sequence[Estimate] = [Estimate.exactly(result.numpy()) for result in replay(tape)]
        if any(each.lacks(other.low).any() for each, other in zip(estimates, others, strict=True)):
            others = self._of(self._run(tape))
        return list(map(Estimate.joined, estimates, others))

    def _of(self, noise: Noise) -> Sequence[Estimate]:
        if noise.has_diverged:
            raise RuntimeError("a shape depends on rounding")
        return [self._estimate(noise, slot) for slot in noise.tape.results]

    def ranking(self, output: int) -> Ranking | None:
        """If the output is the positions that a sort or a maximum gave, and some of those tie."""
        low, _, spread, *_ = self.estimates[output]
        if spread.any() or not (found := self._noise.rankings.get(self._noise.tape.results[output])):
            return None
        is_unchanged = np.array_equal(low.ravel(), found.first.ravel()) and low.dtype.kind in "iu"
        return found if is_unchanged and found.groups is not None else None

    def _estimate(self, noise: Noise, slot: Slot) -> Estimate:
        exact = noise.runs[0][slot].numpy()
        if exact.dtype != FLOAT64:
            values = np.array([run[slot].numpy() for run in noise.runs])
            return Estimate(values.min(0), values.max(0), np.zeros(exact.shape), np.zeros(exact.shape, bool))
        special = self._special(exact)
        if noise.is_exact(slot):
            return Estimate(exact, exact, np.zeros(exact.shape), special & noise.is_computed(slot))
        spread, dtype = noise.spread(slot), noise.tape.forms[slot].dtype
        if dtype.itemsize == 1:  # like an integer, a float8 is one of those that rounding can tip it to
            values = np.array([run[slot].numpy() for run in noise.runs])
            low, high = (np.where(exact == exact, pick.reduce(values), exact) for pick in (np.fmin, np.fmax))
            return Estimate(low, high, np.where(spread == np.inf, spread, 0), special)
        last = np.where(
            np.isfinite(exact) & (spread > 0), self._arithmetic.storing(exact, self._arithmetic.stored(dtype)), 0
        )
        return Estimate(exact, exact, np.maximum(spread, last), special)

    @functools.cached_property
    def _sensitivity(self) -> Sensitivity:
        return Sensitivity(self._noise.tape, self._arithmetic, self._noise.errors)

    def bound(self, output: int, index: Shape) -> float:
        """How far the errors of all steps can move one element."""
        spread = float(self.estimates[output].spread[index])
        if 0 < spread < np.inf and (output, index) not in self._bounds:
            (weights := np.zeros(self.estimates[output].low.shape))[index] = 1
            worst, bound, is_whole = self._sensitivity.sums(
                self._sensitivity.slopes({output: weights}), self._noise.errors
            )
            # Runs that strayed past the worst case show that the function is far from linear here.
            floor = 3 * RADIUS if not is_whole else RADIUS if spread > worst * 1.001 and worst else 1
            self._bounds[output, index] = max(bound, floor * spread)
        return self._bounds.get((output, index), spread)

    def room(self, output: int, index: Shape) -> tuple[float, float]:
        """How far one element may lie below its estimate, and how far above."""
        return (bound := self.bound(output, index)), bound


def _is_moved(usual: Array, other: Array, estimate: Estimate) -> Array:
    gap = abs(usual.astype(FLOAT64) - other)
    return np.asarray(~((gap <= estimate.spread * _NEGLIGIBLE) | same(usual, other) | (gap == 0)))


def _is_marked(estimate: Estimate, result: Array) -> Array:
    return np.asarray((result != result) & (estimate.low == estimate.low))
