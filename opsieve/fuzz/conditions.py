"""Runs a call of an OpenCL kernel under varied conditions, to show faults that one right answer hides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opsieve.backends.opencl import sanitizer
from opsieve.backends.opencl.trials import Trial, Watch
from opsieve.fuzz.verdict import Failure
from opsieve.reference.dtypes import Array

TRIALS = (Trial("end", 64), Trial("start", 64), Trial("end", 4), Trial("start", 16), Trial("end", 256))
_THREADED_ONE_IN = 3  # cases; prime to the number of trials, so that each gets its share
_OVERLAPPING_GROUPS = 16  # with fewer, one thread is done before another wakes

Attempt = Callable[[], tuple[Failure | None, Sequence[Array]]]


@dataclass(frozen=True)
class Conditions:
    """A generated case gets the trial whose turn it is. Any other case, or one that fails, gets them all."""

    turn: int | None = None
    alignment: int = 1

    def run(self, attempt: Attempt) -> tuple[Failure | None, Sequence[Array]]:
        if self.turn is None:
            return self._run(attempt, TRIALS, repeats=2)
        repeats = 2 * (self.turn % _THREADED_ONE_IN == 0)
        first = self._run(attempt, [TRIALS[self.turn % len(TRIALS)]], repeats)
        if not first[0] or first[0].kind == "race":
            return first
        again = self._run(attempt, TRIALS, repeats=2)
        return again if again[0] else first

    def run_large(self, attempt: Attempt) -> tuple[Failure | None, Sequence[Array]]:
        """One trial is all that there is time for, so it is the one that shows the most."""
        return self._once(attempt, replace(TRIALS[0], threaded=True))[:2]

    def _run(self, attempt: Attempt, trials: Sequence[Trial], repeats: int) -> tuple[Failure | None, Sequence[Array]]:
        wrong = None
        again: list[Trial] = []
        for trial in trials:
            failure, outputs, groups = self._once(attempt, trial)
            if failure and failure.kind != "value":
                return failure, outputs
            wrong = wrong or failure  # a stray access, if a later trial shows one, says more about it
            if groups >= _OVERLAPPING_GROUPS and not sanitizer.is_on():
                again += [replace(trial, threaded=True)] * repeats
        for trial in () if wrong else again:
            if failure := self._once(attempt, trial)[0]:
                message = f"right at first, but not when run again on threads: {failure.message}"
                race = replace(failure, kind="race", message=message)
                return race if failure.kind == "value" else failure, outputs
        return wrong, outputs

    def _once(self, attempt: Attempt, trial: Trial) -> tuple[Failure | None, Sequence[Array], int]:
        """Also gives the groups in its largest launch."""
        with Watch(trial if self.alignment == 1 else replace(trial, alignment=self.alignment)) as watch:
            plain, outputs = attempt()
        failure = plain
        for fault in watch.faults[:1]:
            message = f"{fault}\n{plain.message if plain else 'the answer is right all the same'}"
            failure = replace(plain, beneath=plain.kind) if plain else Failure(fault.kind, message)
            failure = replace(failure, kind=fault.kind, message=message, detail=fault.detail)
        return failure and replace(failure, trial=watch.trial), outputs, watch.most_groups
