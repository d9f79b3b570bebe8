"""Turns the failures of one op on one backend into findings: one for each cause, the worst first."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from opsieve.backends.contract import is_taken
from opsieve.case import Case
from opsieve.corpus.causes import Features, Trait
from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Stored
from opsieve.errors import UsageError
from opsieve.fuzz.execute.executor import Deadline, Executor, OutOfTime
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.verdict import EXHAUSTED, Failure
from opsieve.fuzz.triage import features, variations
from opsieve.fuzz.triage.causes import Known, Symptom
from opsieve.fuzz.triage.diagnosis.diagnoser import Diagnoser, Diagnosis
from opsieve.fuzz.triage.diagnosis.history import hangs_again, with_history
from opsieve.fuzz.triage.filing import Filing
from opsieve.fuzz.triage.ledger import Ledger
from opsieve.fuzz.triage.reported import Reported
from opsieve.fuzz.triage.survey import Origin
from opsieve.reference import ops
from opsieve.reference.oracle import oracles

_SECOND_LOOK_ELEMENTS = 64  # only a small case is worth minimizing on the chance of a hidden cause
_STREAK = 12  # failures in a row that a flaky fault is unlikely to give
_MOST_STALLS = 3  # hangs of one op that do not come again; a busy machine explains fewer
_FREE_MISSES = 16  # unexplained failures that may turn out to be known, before fewer are tried
_MOST_AHEAD = 3  # failures of the survey that are examined before one of the run


class Triage:
    def __init__(
        self, executor: Executor, stream: Stream, settings: Settings, filing: Filing, budget: float = 0
    ) -> None:
        self._diagnoser = functools.partial(Diagnoser, executor, budget=budget)
        self.executor, self._stream, self._settings, self._filing = executor, stream, settings, filing
        self.ledger = Ledger(executor, stream, settings, filing, self._diagnoser)
        self.on_finding: Callable[[], None] = lambda: None  # for one that is complete while an examination goes on
        self._seen = Counter[object]()
        self._misses = Counter[object]()
        self._examined: set[int] = set()  # indices in the survey
        self._stalls: list[tuple[Diagnoser, Diagnosis]] = []

    def explaining_call(self, case: Case, place: int, failure: Failure) -> Reported | None:
        """A finding of one call that could be behind the failure of a longer case."""
        if not self.ledger.findings or (place != failure.call % len(case.calls) and not failure.route):
            return None
        # Where the wrong elements lie says nothing about an earlier call.
        wrong = failure.wrong and failure.wrong._replace(shape=())
        symptom = Symptom(Case((oracles(case)[place].call,)), replace(failure, wrong=wrong))
        explaining = self.ledger.explaining(symptom)
        return next((reported for known, reported in explaining if features.is_distinctive(known.cause.needs)), None)

    def examine(self, symptom: Symptom, origin: Origin) -> Reported | None:
        """Gives the finding that the failure belongs to, which may be new. None if it was the machine's doing.

        `symptom` is the failure of `origin`, perhaps in fewer calls.
        """
        key = symptom.failure.signature, symptom.severity
        if explaining := [known for known, _ in self.ledger.explaining(symptom)]:
            if self._worth_a_second_look(explaining, symptom):
                self._look_again(symptom)
        else:
            self._seen[key] += 1
            is_due = self._misses[key] <= _FREE_MISSES or self._seen[key].bit_count() == 1
            if is_due and not self._investigate(symptom, origin, looks_ahead=True):
                return None
        return self.ledger.likeliest(symptom)

    def blame_stalls(self) -> None:
        """For an op that is stopped early. That is a finding, though no one case could be blamed."""
        if self._stalls and not any(reported.failure.is_slow for reported in self.ledger.findings):
            self.ledger.record(*self._stalls[-1])

    def _investigate(self, symptom: Symptom, origin: Origin, looks_ahead: bool = False) -> bool:
        """Minimizes a failure that no known cause explains, and records it. False if it was the machine's doing."""
        failure, diagnoser = symptom.failure, self._diagnoser(self._settings, symptom.case, symptom.failure)
        diagnoser.avoids = self.ledger.other_causes(symptom)
        raw = diagnoser.so_far()
        draft: Stored | None = self._filing.draft(self.ledger.entry(raw))
        try:
            for other in self._ahead_of(symptom) if looks_ahead else ():
                if draft:  # the other's draft takes its place
                    self._filing.discard(draft)
                    draft = None
                self._investigate(other, other)
                self.on_finding()
                if self.ledger.explaining(symptom):
                    return True
            draft = draft or self._filing.draft(self.ledger.entry(raw))
            diagnosis = self._diagnose(diagnoser, symptom, origin)
            if diagnosis and (afresh := self._with_history(diagnoser, diagnosis, origin)):
                diagnosis = (diagnoser := afresh).minimize()
            if diagnosis is None and failure.is_slow:
                diagnoser, diagnosis = self._after_stall(diagnoser, raw, origin)
            if diagnosis is None:
                self._filing.discard(draft)
                return False
            self._misses[failure.signature, symptom.severity] += not self.ledger.record(diagnoser, diagnosis, draft)
        except (KeyboardInterrupt, OutOfTime, UsageError) as stop:
            self.executor.deadline.at = 0
            if draft and failure.detail == "SIGKILL" and isinstance(stop, UsageError):  # the fork server was killed too
                self._filing.discard(draft)
            elif draft:
                self.ledger.record(diagnoser, diagnoser.so_far(), draft)
            if not isinstance(stop, OutOfTime):
                raise
        return True

    def _ahead_of(self, symptom: Symptom) -> Iterator[Origin]:
        """Failures of the survey that are worse, or as bad and likely of the same cause.

        Starting from those also gives one cause the same minimized case from any seed.
        """
        failure = symptom.failure
        if failure.is_slow or len(symptom.case.calls) > 1 or not (taken := self.ledger.survey()):
            return
        ahead = [
            other
            for other in taken.failures
            if (other.severity, failure.is_like(other.failure)) >= (symptom.severity, True)
            and is_taken(other.case.calls[0], self._stream.contracts)
        ]
        for _ in range(_MOST_AHEAD):
            waiting = (
                other for other in ahead if other.index not in self._examined and not self.ledger.explaining(other)
            )
            if not (first := min(waiting, key=lambda other: other.priority, default=None)):
                return
            self._examined.add(first.index)
            yield first

    def _diagnose(self, diagnoser: Diagnoser, symptom: Symptom, origin: Origin) -> Diagnosis | None:
        failure, stream = symptom.failure, origin.stream
        if not diagnoser.reproduces():
            # A busy machine, a slow leak or someone's kill is no fault of this case. A wrong answer always is.
            return None if failure.kind == "timeout" or failure.detail in ("SIGKILL", EXHAUSTED) else diagnoser.so_far()
        # Hypothesis takes many small steps: too slow when the cause is likely known, or each step is many draws.
        is_expensive = any(contract.takes.is_narrow or contract.called.route for contract in stream.contracts)
        is_expensive |= bool(ops.named(stream.op).traced)  # each draw runs the reference
        if (
            self._misses[failure.signature, symptom.severity]
            or is_expensive
            or stream.size == "huge"
            or stream.chain > 1
            or stream.aim(origin.index)
        ):
            return diagnoser.minimize()
        from opsieve.fuzz.minimize.shrink import shrink  # slow to import, and a clean run needs none

        stream.draw(draws := stream.draws(origin.index))
        return diagnoser.minimize(functools.partial(shrink, draw=stream.draw, record=draws.record))

    def _after_stall(self, diagnoser: Diagnoser, raw: Diagnosis, origin: Origin) -> tuple[Diagnoser, Diagnosis | None]:
        """For a case that hung or ran out of memory, and does not alone. Earlier calls may be needed, or luck."""
        failure, settings = origin.failure, replace(self._settings, route=origin.failure.route)
        self._stalls.append((diagnoser, _now_and_then(raw, (len(self._stalls) + 1) / (origin.index + 1))))
        if failure.kind != "timeout":
            return diagnoser, None
        ran = [*origin.before, (origin.stream, range(origin.index, origin.index + 1))]
        if count := hangs_again(self.executor, settings, ran, Deadline(time.monotonic() + diagnoser.budget)):
            if afresh := self._behind_history(diagnoser, origin):
                return afresh, afresh.minimize()
            return diagnoser, _now_and_then(raw, 1 / count)
        return self._stalls[-1] if len(self._stalls) >= _MOST_STALLS else (diagnoser, None)

    def _with_history(self, diagnoser: Diagnoser, diagnosis: Diagnosis, origin: Origin) -> Diagnoser | None:
        """A case that fails here and not in a new process owes that to what ran before it."""
        failure = diagnosis.failure
        if diagnoser.is_random or diagnoser.is_afresh or failure.is_slow or diagnosis.case.is_huge:
            return None
        if self.executor.deadline.passed or self.ledger.covers(diagnosis):
            return None
        if failure.is_like(diagnoser.in_new_process(diagnosis.case)):
            return None
        return self._behind_history(diagnoser, origin)

    def _behind_history(self, diagnoser: Diagnoser, origin: Origin) -> Diagnoser | None:
        settings = replace(self._settings, route=origin.failure.route)
        until = Deadline(time.monotonic() + diagnoser.budget)
        if not (found := with_history(self.executor, settings, origin.before, origin.case, origin.failure, until)):
            return None
        afresh = self._diagnoser(settings, *found)
        afresh.is_afresh = True
        return afresh

    def _worth_a_second_look(self, explaining: Sequence[Known], symptom: Symptom) -> bool:
        """A cause that needs nothing unusual, or only luck, may hide another. Looks ever more rarely, by feature."""
        cause, case, failure = explaining[0].cause, symptom.case, symptom.failure
        settled = any(features.is_distinctive(k.cause.needs - features.OF_CHANCE) or not k.complete for k in explaining)
        if settled or case.elements > _SECOND_LOOK_ELEMENTS or failure.is_slow or failure.route:
            return False
        unusual: Features = symptom.features - cause.needs - set(map(features.of_dtype, variations.dtypes_of(case)))
        keys = [(cause, feature) for feature in unusual] if failure.kind == "value" else [(cause, "")]
        self._seen.update(keys)
        return any(self._seen[key] in (2, 32, 512) for key in keys)

    def _look_again(self, symptom: Symptom) -> None:
        diagnoser = self._diagnoser(self._settings, symptom.case, symptom.failure)
        if any(Trait.FLAKY in needs for needs in self.ledger.needs):
            diagnoser.streak = _STREAK
        is_stateful = any(Trait.STATE in needs for needs in self.ledger.needs)
        with contextlib.suppress(OutOfTime):
            if is_stateful and (diagnoser.is_afresh or not diagnoser.in_new_process(symptom.case)):
                return
            if not diagnoser.reproduces() or diagnoser.is_flaky or not (diagnosis := diagnoser.minimize()).complete:
                return
            if not is_stateful or diagnoser.in_new_process(diagnosis.case):
                self.ledger.record(diagnoser, diagnosis)


def _now_and_then(raw: Diagnosis, rate: float) -> Diagnosis:
    """A replay runs such a case again and again in a new process, as often as its rate calls for."""
    cause = replace(raw.cause, needs=frozenset([Trait.FLAKY]))
    return replace(raw, cause=cause, rate=min(max(round(rate, 3), 0.001), 1.0))
