"""Runs a call of an instrumented kernel under varied conditions, to show faults that one right answer hides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opsieve.backends.instrumentation import Trial
from opsieve.fuzz.judge.verdict import Verdict

_THREADED_ONE_IN = 3  # cases; prime to the number of trials, so that each gets its share
_OVERLAPPING_GROUPS = 16  # with fewer, one thread is done before another wakes

Attempt = Callable[[Trial | None], Verdict]


@dataclass(frozen=True)
class Conditions:
    """A generated case gets the trial whose turn it is. Any other case, or one that fails, gets them all."""

    turn: int | None = None
    alignment: int = 1

    def run(self, trials: Sequence[Trial], attempt: Attempt) -> Verdict:
        if self.turn is None:
            return self._run(attempt, trials, repeats=2)
        repeats = 2 * (self.turn % _THREADED_ONE_IN == 0)
        first = self._run(attempt, [trials[self.turn % len(trials)]], repeats)
        if not first.failure or first.failure.kind == "race":
            return first
        again = self._run(attempt, trials, repeats=2)
        return again if again.failure else first

    def run_large(self, trials: Sequence[Trial], attempt: Attempt) -> Verdict:
        """One trial is all that there is time for, so it is the one that shows the most."""
        return self._once(attempt, replace(trials[0], threaded=True))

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
        trial = trial if self.alignment == 1 else replace(trial, alignment=self.alignment)
        verdict = attempt(trial)
        return verdict._replace(failure=replace(verdict.failure, trial=trial)) if verdict.failure else verdict
