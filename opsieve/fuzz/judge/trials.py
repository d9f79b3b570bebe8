"""Runs a call of an instrumented kernel under varied conditions, to show faults that one right answer hides."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opsieve.backends.instrumentation import POISONS, Instrumentation, Trial
from opsieve.fuzz.judge.verdict import Verdict

_THREADED_ONE_IN = 3  # cases; prime to the number of trials, so that each gets its share
_OVERLAPPING_GROUPS = 16  # with fewer, one thread is done before another wakes

_NOT_RESIZABLE = "storage that is not resizable"  # what torch says of a tensor with red zones

Attempt = Callable[[Trial | None], Verdict]


class Conditions(NamedTuple):
    """A generated case gets the trial whose turn it is. Any other case, or one that fails, gets them all."""

    turn: int | None = None
    alignment: int = 1
    config: int | None = None  # the only one of an autotuner's to try

    def run(self, instrumentation: Instrumentation, attempt: Attempt) -> Verdict:
        trials = instrumentation.trials
        if self.turn is None:
            return self._run(attempt, trials, repeats=2) if trials[1:] else self._run_as_seen(attempt, trials[0])
        repeats = 2 * (self.turn % _THREADED_ONE_IN == 0)
        first = self._run(attempt, [instrumentation.in_turn(self.turn)], repeats)
        if not first.failure or first.failure.kind == "race" or not trials[1:]:
            return first
        again = self._run(attempt, trials, repeats=2)
        return again if again.failure else first

    def run_large(self, instrumentation: Instrumentation, attempt: Attempt) -> Verdict:
        """One trial is all that there is time for, so it is the one that shows the most."""
        return self._once(attempt, replace(instrumentation.trials[0], threaded=True, config=self.config or 0))

    def aligned(self, trial: Trial) -> Trial:
        return trial if self.alignment == 1 else replace(trial, alignment=self.alignment)

    def _run_as_seen(self, attempt: Attempt, first: Trial) -> Verdict:
        """The launches of the first trial tell which others could make a difference."""
        run = functools.cache(functools.partial(self._once, attempt))
        if not (seen := (verdict := run(replace(first, config=self.config or 0))).seen):
            return verdict
        trials = [each if self.config is None else replace(each, config=self.config) for each in seen.trials]
        for trial in trials:
            if failure := (verdict := run(trial)).failure:
                others = (run(replace(trial, poison=poison)).failure for poison in POISONS if failure.wrong)
                if failure.kind == "value" and any(not each or each.message != failure.message for each in others):
                    failure = replace(failure, message=f"{failure.message}\n{(verdict.seen or seen).undefined}")
                return verdict._replace(failure=failure)
        return verdict

    def _run(self, attempt: Attempt, trials: Sequence[Trial], repeats: int) -> Verdict:
        wrong = None
        again: list[Trial] = []
        for trial in trials:
            verdict = self._once(attempt, trial)
            if verdict.failure and verdict.failure.kind != "value":
                return verdict
            if verdict.failure:  # a stray access, if a later trial shows one, says more about it
                wrong = wrong or verdict
            if verdict.groups >= _OVERLAPPING_GROUPS:
                again += [replace(trial, threaded=True)] * repeats
        for trial in () if wrong else again:
            if failure := (threaded := self._once(attempt, trial)).failure:
                message = f"right at first, but not when run again on threads: {failure.message}"
                race = replace(failure, kind="race", message=message)
                return threaded._replace(failure=race) if failure.kind == "value" else threaded
        return wrong or verdict

    def _once(self, attempt: Attempt, trial: Trial) -> Verdict:
        verdict = attempt(trial := self.aligned(trial))
        if verdict.failure and trial.red_zones and _NOT_RESIZABLE in verdict.failure.message:
            return self._once(attempt, replace(trial, red_zones=False))
        return verdict._replace(failure=replace(verdict.failure, trial=trial)) if verdict.failure else verdict
