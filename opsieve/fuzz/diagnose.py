"""From one failing case to its simplest form and its cause, by re-running the backend."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opsieve.corpus.entry import Cause, Settings
from opsieve.fuzz import traits
from opsieve.fuzz.minimize.forms import recast
from opsieve.fuzz.minimize.reduce import reduce
from opsieve.fuzz.minimize.search import Search
from opsieve.fuzz.verdict import Failure, Outcome
from opsieve.fuzz.workers.worker import OutOfTime, Worker
from opsieve.reference import dtypes, ops
from opsieve.reference.case import Case
from opsieve.reference.oracle import invalidity

BUDGET = 30.0  # seconds for minimizing one case
REPEATS = 3  # runs that must all fail for a failure to count as steady
FLAKY_RUNS = 20  # runs that must agree before a failure counts as gone, or as certain
_HANG = 1.0  # seconds after which a candidate is taken to hang; the result is confirmed in full


@dataclass(frozen=True)
class Diagnosis:
    case: Case
    failure: Failure
    cause: Cause
    complete: bool  # false if time ran out, so that `cause` may list more than is needed


def cause_of(case: Case, failure: Failure, needs: frozenset[str]) -> Cause:
    return Cause(case.calls[failure.call].op, failure.kind, failure.detail, needs)


class Diagnoser:
    def __init__(self, worker: Worker, settings: Settings, case: Case, failure: Failure) -> None:
        self._worker, self._settings, self._failure = worker, settings, failure
        self._original = case
        self._failures = {id(case): (case, failure)}  # holding the case keeps its id its own
        self._runs = 1
        self.avoids_floats = False
        self._stop_at = time.monotonic() + BUDGET
        self.search = Search(case, self._fails, self._tick)

    def reproduces(self) -> bool:
        """Whether the case fails again. Also learns whether it does so every time."""
        slow = self._failure.kind == "timeout"
        steady = all(self._run(self._original) for _ in range(1 if slow else REPEATS))
        self._runs = 1 if steady else REPEATS
        self._stop_at = time.monotonic() + BUDGET
        return steady or (not slow and any(self._run(self._original) for _ in range(FLAKY_RUNS)))

    def minimize(self, first: Callable[[Search], None] | None = None) -> Diagnosis:
        """Runs `first`, then the reducer. Running out of time ends them, and is no error."""
        try:
            if first:
                first(self.search)
            reduce(self.search)
            if self._failure.kind != "timeout" and not all(self._run(self.search.best) for _ in range(FLAKY_RUNS)):
                self._runs = REPEATS  # the first few runs all failed by chance
            return self._confirmed(self._needs(), complete=True)
        except OutOfTime:
            return self.so_far()

    def so_far(self) -> Diagnosis:
        needs = frozenset([traits.FLAKY]) if self._runs > 1 else self.search.traits
        try:
            return self._confirmed(needs, complete=False)
        except OutOfTime:
            return self._diagnosis(self._original, needs, complete=False)

    def _confirmed(self, needs: frozenset[str], complete: bool) -> Diagnosis:
        best = self.search.best
        if self._failure.kind == "timeout" and best is not self._original and not self._run(best):
            return self._diagnosis(self._original, needs, complete=False)  # it was only slow
        return self._diagnosis(best, needs, complete)

    def _diagnosis(self, case: Case, needs: frozenset[str], complete: bool) -> Diagnosis:
        failure = self._failures[id(case)][1]
        return Diagnosis(case, failure, cause_of(case, failure, needs), complete)

    def _needs(self) -> frozenset[str]:
        if self._runs > 1:
            return frozenset([traits.FLAKY])
        if self._failure.kind == "missed-error":
            return frozenset()
        if self.search.traits or self._failure.kind != "value":
            return self.search.traits
        # float32 is where minimizing heads, so being there says nothing until integers have been tried.
        outcomes = {self._outcome_in(dtype) for dtype in dtypes.INDICES}
        only_floats = "passed" in outcomes and "failed" not in outcomes
        return traits.shape_needs(self.search.best) | ({traits.FLOATS} if only_floats else set())

    def _outcome_in(self, dtype: dtypes.DType) -> Outcome:
        with np.errstate(all="ignore"):
            case = recast(self.search.best, dtype)
        pairs = zip(case.storages, self.search.best.storages, strict=True)
        if invalidity(case) or not all((a.data == b.data).all() for a, b in pairs):
            return "undecided"
        return self._worker.judge(case, self._settings).outcome

    def _tick(self) -> None:
        self._worker.deadline.check()
        if time.monotonic() > self._stop_at:
            raise OutOfTime

    def _fails(self, case: Case) -> bool:
        in_scope = all(
            any(scope.holds(ops.named(call.op), call) for scope in self._worker.scopes.get(call.op, ()))
            for call in case.calls
        )
        if not in_scope or (self.avoids_floats and traits.has_floats(case)):
            return False
        timeout = min(self._worker.timeout, _HANG) if self._failure.kind == "timeout" else None
        return any(self._run(case, timeout) for _ in range(self._runs))

    def _run(self, case: Case, timeout: float | None = None) -> bool:
        failure = self._worker.judge(case, self._settings, timeout).failure
        if not failure or not failure.is_like(self._failure):
            return False
        self._failures[id(case)] = case, failure
        return case.calls[failure.call].op == self._original.calls[self._failure.call].op
