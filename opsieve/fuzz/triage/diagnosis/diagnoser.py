"""From one failing case to its simplest form and its cause, by re-running the backend."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from opsieve.backends.contract import Contract, on_route
from opsieve.case import Case, dtypes
from opsieve.corpus.causes import Cause, Feature, Features, Severity, Trait, in_words
from opsieve.corpus.entry import Entry, Error, Facts, Finding, Settings, Variation
from opsieve.corpus.environment import environment
from opsieve.defaults import BUDGET, COMPILER_BUDGET
from opsieve.errors import Unsupported
from opsieve.fuzz.execute.executor import Executor, OutOfTime
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.verdict import Failure, Verdict
from opsieve.fuzz.minimize.forms import plainer_layouts
from opsieve.fuzz.minimize.reduce import reduce
from opsieve.fuzz.minimize.scale import COMPILED_UNTIL, USUALLY_UNTIL, descale
from opsieve.fuzz.minimize.search import Search
from opsieve.fuzz.minimize.shapes import at_place
from opsieve.fuzz.minimize.values import amplified
from opsieve.fuzz.triage import features, variations
from opsieve.fuzz.triage.causes import Known, Symptom
from opsieve.fuzz.triage.diagnosis import advice, sentences
from opsieve.fuzz.triage.diagnosis.ablation import Ablation, Subject
from opsieve.fuzz.triage.diagnosis.history import HANG
from opsieve.fuzz.triage.severity import severity
from opsieve.fuzz.triage.survey import Surveyed
from opsieve.reference import large, ops
from opsieve.reference.edits import fitted_to_results
from opsieve.reference.oracle import invalidity
from opsieve.reference.state import programs

LARGE_BUDGET = 60  # runs of a case that minimizing may take, if that is more than its budget
FACTS_BUDGET = 10.0  # seconds
REPEATS = 3  # runs that must all fail for a failure to be minimized as a steady one
_STEADY_RUNS = 20  # and at the end, since the first few may all have failed by chance
FLAKY_RUNS = 40  # runs over which the rate of failure is measured
_DESCALED = 2**15  # elements, past which a case is first cut by its recipes


@dataclass(frozen=True)
class Diagnosis(Symptom):
    cause: Cause
    complete: bool  # false if time ran out, so that `cause` may list more than is needed
    rate: float = 1.0

    def finding(self, backend: str, device: str, /, **found_with: str) -> Finding:
        found_with |= environment(device)
        return Finding(backend, self.cause, self.failure.message, self.complete, found_with, None, self.rate)


@functools.cache
def _given(op: str, contracts: tuple[Contract, ...]) -> Features:
    """The features that a declaration forces on every case, and which therefore tell nothing."""
    contracts = tuple(contract for contract in contracts if contract.takes.suits(ops.named(op)))
    is_free = any(dtypes.FLOAT32 in contract.takes.dtypes and not contract.takes.is_narrow for contract in contracts)
    if is_free and not ops.named(op).traced:
        return frozenset()
    try:
        cases = [Stream(op, contracts, "small").case(index) for index in range(60)]
    except Unsupported:
        return frozenset()
    cases = [case for case in cases if case.elements] or cases  # an empty one has no shape to speak of
    return frozenset.intersection(*(features.of_case(case) | features.of_shape(case) for case in cases))


def _is_sequence(case: Case) -> bool:
    return len(list(programs(case))) > 1


class Diagnoser:
    def __init__(self, executor: Executor, settings: Settings, case: Case, failure: Failure, budget: float = 0) -> None:
        self._executor, self._settings, self._failure = executor, replace(settings, route=failure.route), failure
        self.budget = budget or (COMPILER_BUDGET if failure.route else BUDGET)
        self._original, self._op = case, case.calls[failure.call].op
        self._failures = {id(case): Symptom(case, failure)}  # holding the case keeps its id its own
        self._afresh: dict[int, tuple[Case, Failure | None]] = {}
        self._rate, self._run_time = 1.0, 0.0
        self._stop_at = math.inf
        self.is_afresh = not failure.is_slow and _is_sequence(case)  # whether each run needs a process of its own
        self.is_random = False  # whether one case has been seen to fail, pass and fail again
        self.streak = 1  # runs in a row that a candidate must fail
        self.avoids: Callable[[Symptom], bool] = lambda symptom: False  # failures with another cause
        contracts = executor.contracts.get(self._op, [])
        self._routes = list(dict.fromkeys(contract.called.route for contract in contracts))
        self._given = frozenset[Feature]() if failure.route else _given(self._op, tuple(contracts))
        pins = (pin for contract in contracts for pin in contract.takes.extents if not pin.argument)
        lengths = sorted({length for pin in pins for length in pin.allowed[:12]})
        self.search = Search(case, self._fails, features.of_case, self._fitted, lengths, self._rescue)

    @property
    def is_flaky(self) -> bool:
        return self._rate < 1 or (self._failure.kind, self._failure.detail) == ("race", "")

    def reproduces(self) -> bool:
        """Whether the case fails again. Also learns whether it does so every time."""
        started = time.monotonic()
        if self._is_expensive(self._original):
            if self._failure.is_slow:  # what the process has run so far may be the cause
                self._executor.stop()
            again = self._run(self._original)
            self._run_time = time.monotonic() - started
            return again
        if all(self._run(self._original) for _ in range(max(REPEATS, self.streak))):
            return True
        return self._measure_rate(self._original) > 0

    def minimize(self, first: Callable[[Search], None] | None = None) -> Diagnosis:
        """Runs `first`, then the reducer. Running out of time ends them, and is no error."""
        slow = self._failure.is_slow
        self._stop_at = time.monotonic() + (self.budget if slow else max(self.budget, LARGE_BUDGET * self._run_time))
        try:
            self._take_plainer_route()
            self._amplify()
            self._cut_to_wrong_element()
            if len(self._original.calls) == 1 and (self._has_recipes() or self._failure.route):
                descale(self.search, COMPILED_UNTIL if self._failure.route else USUALLY_UNTIL)
            if first and self.search.best is self._original and not self._is_expensive(self._original):
                first(self.search)
            if not any(map(large.is_large, self.search.best.calls)) or not self._has_recipes():
                reduce(self.search, frugal=bool(self._failure.route))
            if self._amplify() or self._turns_into_a_stray_access():
                reduce(self.search, frugal=bool(self._failure.route))
            self._take_plainer_route()
            best = self.search.best
            runs = _STEADY_RUNS if best.elements <= _DESCALED and not self.is_afresh else REPEATS
            if not self._is_expensive(best) and (self.is_flaky or not all(self._run(best) for _ in range(runs))):
                self._measure_rate(best)
            return self._confirmed(self._needs(), complete=True)
        except OutOfTime:
            return self.so_far()

    def so_far(self) -> Diagnosis:
        needs = frozenset([Trait.FLAKY]) if self.is_flaky else self.search.features - self._given
        try:
            return self._confirmed(needs, complete=False)
        except OutOfTime:
            return self._diagnosis(self._original, needs, complete=False)

    def described(self, entry: Entry, diagnosis: Diagnosis, taken: Surveyed | None) -> Entry:
        """The diagnosis's entry, with all that further runs of the backend can tell in the time left."""
        assert entry.finding
        finding = replace(entry.finding, facts=self.ablate(diagnosis)[0], survey=taken.stored if taken else None)
        with contextlib.suppress(OutOfTime):
            finding = replace(finding, error=self.steady_error(diagnosis.case, diagnosis.failure))
            if not (self.is_flaky or self.is_afresh or self._is_expensive(diagnosis.case)):
                known = Known.of(replace(entry, finding=finding))
                alike = [other for other in taken.failures if known.explains(other)] if taken else []
                declaration = advice.declaration(self._executor, self._settings, diagnosis, alike, taken)
                finding = replace(finding, declaration=declaration)
        return replace(entry, finding=finding)

    def ablate(self, diagnosis: Diagnosis) -> tuple[Facts, dict[Variation, Symptom | None]]:
        """What the failure depends on, and how each variation that showed it fared."""
        case, failure = diagnosis.case, diagnosis.failure
        if diagnosis.complete and self.is_afresh and _is_sequence(case):
            others = in_words(features.of_case(case) - {Trait.SEVERAL_CALLS} - self._given)
            return Facts(tuple(sentences.needing(Trait.STATE.words, *others))), {}
        if not diagnosis.complete or self.is_flaky or failure.kind == "missed-error" or len(case.calls) > 1:
            return Facts(), {}
        self._stop_at = time.monotonic() + max(min(FACTS_BUDGET, self.budget / 3), 2 * self._run_time)
        step = self.search.lengths[0] if self.search.lengths else 1
        ablation = Ablation(Subject(case, failure, diagnosis.cause, self._valid, self._judge, step))
        return ablation.facts(), ablation.probes

    def in_new_process(self, case: Case) -> Failure | None:
        self._afresh[id(case)] = case, self._executor.judge_afresh([case], self._settings).failure
        return self._afresh[id(case)][1]

    def steady_error(self, case: Case, failure: Failure) -> Error | None:
        """The failure's error, unless it differs in a new process, as stray memory does."""
        if failure.kind != "value" or self.is_flaky or self._is_expensive(case):
            return None
        again = self._afresh[id(case)][1] if id(case) in self._afresh else self.in_new_process(case)
        return failure.error if again and again.error == failure.error else None

    def worst_severity(self) -> Severity:
        self._amplify()
        return self._severity

    @property
    def _severity(self) -> Severity:
        """Of the simplest case so far. A candidate must be as severe, so a gross error never becomes a small one."""
        return self._failures[id(self.search.best)].severity

    def _amplify(self) -> bool:
        """Goes on from other values in the same shapes, if they show that the error is gross. True if they do."""
        if self._failure.kind != "value" or self._severity == Severity.WRONG or self.is_flaky:
            return False
        for case in filter(None, map(self._valid, amplified(self.search.best))):
            if self._fails(case) and self._failures[id(case)].severity == Severity.WRONG:
                self._start_from(case)
                return True
        return False

    def _cut_to_wrong_element(self) -> None:
        """A failure that needs one rare value is lost by nearly every other cut of a long axis."""
        case = self.search.best
        wrong = self._failures[id(case)].failure.wrong
        if wrong and wrong.allowed and case.elements > USUALLY_UNTIL and not self._is_expensive(case):
            for extent, place in zip(wrong.shape, next(iter(wrong.allowed)), strict=True):
                any(map(self.search.offer, at_place(self.search.best, extent, place)))

    def _rescue(self, case: Case) -> Iterable[Case]:
        """A candidate whose error is small may have the gross fault too, and only the wrong values to show it."""
        is_near_miss = id(case) in self._failures and self._severity == Severity.WRONG
        return amplified(case) if is_near_miss and self._failure.kind == "value" and not self.is_flaky else ()

    def _start_from(self, case: Case) -> None:
        self.search = Search(case, self._fails, features.of_case, self._fitted, self.search.lengths, self._rescue)

    def _valid(self, case: Case) -> Case | None:
        fitted = self._fitted(fitted_to_results(case))
        return fitted if fitted and not invalidity(fitted) else None

    def _take_plainer_route(self) -> None:
        route = self._settings.route
        for plainer in self._routes[: self._routes.index(route)] if route else ():
            self._settings = replace(self._settings, route=plainer)
            if self._fails(self.search.best):
                return
        self._settings = replace(self._settings, route=route)

    def _route_needs(self, failure: Failure) -> Features:
        return features.of_route(failure.route) - features.of_route(self._routes[0]) if failure.route else frozenset()

    def _turns_into_a_stray_access(self) -> bool:
        """A wrong value may come of reading past a view, into a storage that happens to go on."""
        if self._failure.kind != "value" or not self._failure.trial or self._is_expensive(self.search.best):
            return False
        tight = self._fitted(next(plainer_layouts(self.search.best)))
        failure = self._judge(tight).failure if tight else None
        if not tight or not failure or failure.kind != "memory":
            return False
        self._failure, self._failures[id(tight)] = failure, Symptom(tight, failure)
        self._start_from(tight)
        return True

    def _is_expensive(self, case: Case) -> bool:
        return self._failure.is_slow or any(map(large.is_large, case.calls))

    def _has_recipes(self) -> bool:
        return any(storage.recipe and storage.size > _DESCALED for storage in self.search.best.storages)

    def _measure_rate(self, case: Case) -> int:
        """Of a case that is known to have both failed and passed. Gives the number of further failures."""
        failures = sum(self._run(case) for _ in range(FLAKY_RUNS))
        self.is_random |= 0 < failures < FLAKY_RUNS
        self._rate = (1 + failures) / (2 + FLAKY_RUNS)
        return failures

    def _confirmed(self, needs: Features, complete: bool) -> Diagnosis:
        best = self.search.best
        if self._failure.kind == "timeout" and best is not self._original and not self._run(best):
            return self._diagnosis(self._original, needs, complete=False)  # it was only slow
        return self._diagnosis(best, needs, complete)

    def _diagnosis(self, case: Case, needs: Features, complete: bool) -> Diagnosis:
        failure = self._failures[id(case)].failure
        if self.is_flaky and failure.signature == ("value", ""):
            failure = replace(failure, kind="race" if failure.trial and failure.trial.guard else "nondeterminism")
        # What else it needs may lie in the earlier calls, which a later failure does not show.
        if self.is_afresh and _is_sequence(case):
            needs = frozenset([Trait.STATE])
        needs |= self._route_needs(failure) | features.of_answer(failure)
        cause = Cause(self._op, failure.kind, failure.detail, needs, severity(case, failure), failure.is_refusal)
        return Diagnosis(case, failure, cause, complete, round(self._rate, 3))

    def _needs(self) -> Features:
        if self.is_flaky:
            return frozenset([Trait.FLAKY])
        if self._failure.kind == "missed-error":
            return frozenset()
        best, needs = self.search.best, self.search.features - self._given
        if needs or self._failure.kind != "value":
            return needs
        # float32 is where minimizing heads, so being there says nothing until integers have been tried.
        with np.errstate(all="ignore"):
            among = () if self._is_expensive(best) else dtypes.INDICES
            cases = [case for dtype in among for case in variations.in_dtype(best, dtype)]
        outcomes = {self._judge(case).outcome for case in cases if not invalidity(case)}
        only_floats = "passed" in outcomes and "failed" not in outcomes
        return features.shape_needs(best) - self._given | ({Trait.FLOATS} if only_floats else set())

    def _fitted(self, case: Case) -> Case | None:
        self._executor.deadline.check()
        if time.monotonic() > self._stop_at:
            raise OutOfTime
        calls = []
        for call in case.calls:
            op, contracts = (
                ops.named(call.op),
                on_route(self._settings.route, self._executor.contracts.get(call.op, ())),
            )
            takes = next((c.takes for c in contracts if c.takes.holds(op, c.takes.with_fixed(op, call))), None)
            if not takes or (not takes.broadcast and Trait.BROADCASTING in features.of_case(case)):
                return None
            calls.append(takes.with_fixed(op, call))
        return case if all(a is b for a, b in zip(calls, case.calls, strict=True)) else Case(tuple(calls))

    def _judge(self, case: Case) -> Verdict:
        """A probe or a candidate. One that may hang is not waited for in full."""
        timeout = min(self._executor.timeout, HANG) if self._failure.kind == "timeout" else None
        return self._verdict(case, timeout)

    def _verdict(self, case: Case, timeout: float | None = None) -> Verdict:
        if self.is_afresh:
            return self._executor.judge_afresh([case], self._settings, timeout)
        if (trial := self._failure.trial) and not trial.guard:  # trying every config of an autotuner takes too long
            return self._executor.judge(case, self._settings, timeout, config=trial.config)
        return self._executor.judge(case, self._settings, timeout)

    def _fails(self, case: Case) -> bool:
        if not self.is_flaky:
            return all(self._run(case, self._judge) for _ in range(self.streak))
        # Twice, or minimizing would drift to cases that hardly ever fail.
        failures = (True for _ in range(min(math.ceil(4 / self._rate), FLAKY_RUNS)) if self._run(case, self._judge))
        return next(failures, False) and next(failures, False)

    def _run(self, case: Case, judge: Callable[[Case], Verdict] | None = None) -> bool:
        """Without `judge`, it is a repeat, and any failure of the same signature counts."""
        failure = (judge or self._verdict)(case).failure
        if not failure or not failure.is_like(self._failure) or case.calls[failure.call].op != self._op:
            return False
        symptom = Symptom(case, failure)
        if judge and self.avoids(symptom):
            return False
        is_as_severe = not judge or self.is_flaky or symptom.severity >= self._severity
        if id(case) not in self._failures or symptom.severity >= self._failures[id(case)].severity:
            self._failures[id(case)] = symptom
        return is_as_severe
