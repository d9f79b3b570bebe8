"""Turns the failures of one op on one backend into findings: one for each cause."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opsieve.backends.loading import label
from opsieve.corpus.entry import Entry, Facts, Settings
from opsieve.corpus.store import Corpus, Stored, fingerprint
from opsieve.errors import UsageError
from opsieve.fuzz import traits, variations
from opsieve.fuzz.diagnose import Diagnoser, Diagnosis
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.history import hangs_again, with_history
from opsieve.fuzz.known import Known, sole_dtype
from opsieve.fuzz.report import Reported, environment
from opsieve.fuzz.verdict import EXHAUSTED, Failure
from opsieve.fuzz.workers.worker import Deadline, OutOfTime, Ran, Worker
from opsieve.reference.case import Case
from opsieve.reference.oracle import invalidity, oracles

_SECOND_LOOK_ELEMENTS = 64  # only a small case is worth minimizing on the chance of a hidden cause
_STREAK = 12  # failures in a row that a flaky fault is unlikely to give
_MOST_STALLS = 3  # hangs of one op that do not come again; a busy machine explains fewer
_FREE_MISSES = 16  # unexplained failures that may turn out to be known, before fewer are tried


@dataclass(frozen=True)
class Origin:
    """A failure as a job met it."""

    stream: Stream
    index: int
    case: Case
    failure: Failure
    before: Ran


class Triage:
    def __init__(
        self,
        worker: Worker,
        stream: Stream,
        settings: Settings,
        corpus: Corpus,
        stored: Sequence[Stored],
        budget: float = 0,
    ) -> None:
        self._diagnoser = functools.partial(Diagnoser, worker, budget=budget)
        self.worker, self._stream, self._settings, self._corpus = worker, stream, settings, corpus
        self._label = label(worker.backend)
        self._stored = [
            (item, finding)
            for item in stored
            if (finding := item.entry.finding)
            and finding.cause.op == stream.op
            and (finding.backend == self._label or self._label in item.entry.accepted)
        ]
        self._paths = {item.path for item, _ in self._stored}
        self._known: list[Known] = []
        self._seen = Counter[object]()
        self._misses = Counter[object]()
        self._stalls: list[tuple[Diagnoser, Diagnosis]] = []
        self.findings: list[Reported] = []

    @property
    def needs(self) -> list[frozenset[str]]:
        """Of each cause found so far."""
        return [known.cause.needs for known in self._known]

    def explains_call(self, case: Case, place: int, failure: Failure) -> bool:
        """Whether a known cause of one call could be behind the failure of a longer case."""
        if not self._known or (place != failure.call % len(case.calls) and not failure.route):
            return False
        alone = Case((oracles(case)[place].call,))
        found, failure = traits.of_failure(alone, failure), replace(failure, wrong=None)
        return any(traits.is_distinctive(k.cause.needs) and k.explains(alone, failure, found) for k in self._known)

    def restore(self, stored: Stored) -> None:
        """Takes up a finding of the run that this one resumes. One that was cut short is finished under its name."""
        entry, finding = stored.entry, stored.entry.finding
        assert finding
        failure = Failure(finding.cause.kind, finding.message, finding.cause.detail, -1, route=entry.settings.route)
        with contextlib.suppress(OutOfTime):
            again = None if failure.is_slow else self.worker.judge_afresh([entry.case], entry.settings).failure
            failure = again or failure
            if (
                again
                and not finding.minimized
                and (diagnoser := self._diagnoser(entry.settings, entry.case, again)).reproduces()
            ):
                diagnosis = diagnoser.minimize()
                entry = replace(
                    self._entry(diagnosis, diagnoser.inquire(diagnosis)[0]), accepted=entry.accepted, note=entry.note
                )
                stored, failure = self._corpus.update(stored, entry), diagnosis.failure
        self._known.append(Known.of(entry.finding or finding))
        self.findings.append(Reported(stored, self.worker.backend, failure))

    def now_passing(self) -> Iterator[Stored]:
        """Of the accepted cases that one quick run can tell."""
        for stored, finding in self._stored:
            entry, is_chancy = stored.entry, finding.cause.needs & {traits.FLAKY, traits.STATE}
            if (
                self._label in entry.accepted
                and not (is_chancy or finding.cause.kind == "timeout" or entry.case.is_huge)
                and self.worker.judge(entry.case, entry.settings).outcome == "passed"
            ):
                yield stored

    def examine(self, case: Case, failure: Failure, origin: Origin) -> bool:
        """Adds to `findings` if the cause is new. False if the failure was the machine's doing."""
        found = traits.of_failure(case, failure)
        if explained := [known for known in self._known if known.explains(case, failure, found)]:
            if self._worth_a_second_look(explained, case, failure, found):
                self._look_again(case, failure)
            return True
        self._seen[failure.sort] += 1
        if self._misses[failure.sort] > _FREE_MISSES and self._seen[failure.sort].bit_count() > 1:
            return True

        diagnoser = self._diagnoser(self._settings, case, failure)
        if apart := [known for known in self._known if known.rules_out(case, failure)]:
            diagnoser.avoids = lambda c, f: any(known.explains(c, f, traits.of_failure(c, f)) for known in apart)
        raw = diagnoser.so_far()
        draft = self._draft(raw)
        try:
            diagnosis = self._diagnose(diagnoser, failure, origin)
            if diagnosis and (afresh := self._with_history(diagnoser, diagnosis, origin)):
                diagnosis = (diagnoser := afresh).minimize()
            if diagnosis is None and failure.is_slow:
                diagnoser, diagnosis = self._after_stall(diagnoser, raw, origin)
            if diagnosis is None:
                draft.path.unlink(missing_ok=True)
                return False
            self._misses[failure.sort] += not self._record(diagnoser, diagnosis, draft)
        except (KeyboardInterrupt, OutOfTime, UsageError) as stop:
            self.worker.deadline.at = 0
            self._record(diagnoser, diagnoser.so_far(), draft)
            if not isinstance(stop, OutOfTime):
                raise
        return True

    def _after_stall(self, diagnoser: Diagnoser, raw: Diagnosis, origin: Origin) -> tuple[Diagnoser, Diagnosis | None]:
        """For a case that hung or ran out of memory, and does not alone. Earlier calls may be needed, or luck."""
        failure, settings = origin.failure, replace(self._settings, route=origin.failure.route)
        self._stalls.append((diagnoser, _now_and_then(raw, (len(self._stalls) + 1) / (origin.index + 1))))
        if failure.kind != "timeout":
            return diagnoser, None
        ran = [*origin.before, (origin.stream, range(origin.index, origin.index + 1))]
        if count := hangs_again(self.worker, settings, ran, Deadline(time.monotonic() + diagnoser.budget)):
            until = Deadline(time.monotonic() + diagnoser.budget)
            if found := with_history(self.worker, settings, origin.before, origin.case, failure, until):
                (afresh := self._diagnoser(settings, *found)).is_afresh = True
                return afresh, afresh.minimize()
            return diagnoser, _now_and_then(raw, 1 / count)
        return self._stalls[-1] if len(self._stalls) >= _MOST_STALLS else (diagnoser, None)

    def blame_stalls(self) -> None:
        """For an op that is stopped early. That is a finding, though no one case could be blamed."""
        if self._stalls and not any(reported.failure.is_slow for reported in self.findings):
            self._record(*self._stalls[-1], None)

    def _draft(self, raw: Diagnosis) -> Stored:
        """Saves the case at once. A run that was killed may have left this very one."""
        entry = self._entry(raw, None)
        for place, (stored, finding) in enumerate(self._stored):
            is_untouched = not (finding.minimized or stored.entry.accepted or stored.entry.note)
            if is_untouched and finding.cause == raw.cause and fingerprint(stored.entry) == fingerprint(entry):
                return self._corpus.update(self._stored.pop(place)[0], entry)
        return self._corpus.add(raw.cause.id(self._label), entry)

    def look_for_spread(self) -> None:
        """An accepted case has variations that passed. One that no longer does shows a second fault."""
        for reported, known in list(zip(self.findings, self._known, strict=True)):
            entry = reported.stored.entry
            if not reported.acceptance or not known.facts.passes:
                continue
            diagnoser = self._diagnoser(entry.settings, entry.case, reported.failure)
            _, probes = diagnoser.inquire(Diagnosis(entry.case, reported.failure, known.cause, True))
            for name, (case, failure) in probes.items():
                if not failure or name not in known.facts.passes:
                    continue
                others = (other for other in self._known if other is not known)
                if not any(
                    other.explains(case, failure, traits.of_failure(case, failure) | {name}) for other in others
                ):
                    cause = replace(known.cause, needs=known.cause.needs | {name})
                    self._keep(self._diagnoser(entry.settings, case, failure), Diagnosis(case, failure, cause, True))
                break

    def _diagnose(self, diagnoser: Diagnoser, failure: Failure, origin: Origin) -> Diagnosis | None:
        from opsieve.fuzz.minimize.shrink import shrink  # slow to import, and a clean run needs none

        if not diagnoser.reproduces():
            # A busy machine, a slow leak or someone's kill is no fault of this case. A wrong answer always is.
            return None if failure.kind == "timeout" or failure.detail in ("SIGKILL", EXHAUSTED) else diagnoser.so_far()
        # Hypothesis takes many small steps: too dear when the cause is likely known, or each step is many draws.
        is_dear = self._stream.size == "huge" or any(scope.is_narrow or scope.route for scope in self._stream.scopes)
        if self._misses[failure.sort] or is_dear or self._stream.chain > 1:
            return diagnoser.minimize()
        return diagnoser.minimize(functools.partial(shrink, stream=self._stream, index=origin.index))

    def _with_history(self, diagnoser: Diagnoser, diagnosis: Diagnosis, origin: Origin) -> Diagnoser | None:
        """A case that fails here and not in a new process owes that to what ran before it."""
        failure, until = diagnosis.failure, Deadline(time.monotonic() + diagnoser.budget)
        if (
            diagnoser.is_random
            or diagnoser.is_afresh
            or failure.is_slow
            or diagnosis.case.is_huge
            or self.worker.deadline.passed
        ):
            return None
        settings = replace(self._settings, route=failure.route)
        if failure.is_like(self.worker.judge_afresh([diagnosis.case], settings).failure):
            return None
        settings = replace(settings, route=origin.failure.route)
        if not (found := with_history(self.worker, settings, origin.before, origin.case, origin.failure, until)):
            return None
        afresh = self._diagnoser(settings, *found)
        afresh.is_afresh = True
        return afresh

    def _worth_a_second_look(
        self, explained: Sequence[Known], case: Case, failure: Failure, found: frozenset[str]
    ) -> bool:
        """A cause that needs nothing unusual, or only luck, may hide another. Looks ever more rarely, by trait."""
        cause = explained[0].cause
        settled = any(
            traits.is_distinctive(k.cause.needs - {traits.FLAKY, traits.STATE}) or not k.complete for k in explained
        )
        if settled or case.elements > _SECOND_LOOK_ELEMENTS or failure.is_slow or failure.route:
            return False
        unusual = found - cause.needs - {dtype.name for dtype in variations.dtypes_of(case)}
        keys = [(cause, trait) for trait in unusual] if failure.kind == "value" else [(cause, "")]
        self._seen.update(keys)
        return any(self._seen[key] in (2, 32, 512) for key in keys)

    def _look_again(self, case: Case, failure: Failure) -> None:
        diagnoser = self._diagnoser(self._settings, case, failure)
        if any(traits.FLAKY in known.cause.needs for known in self._known):
            diagnoser.streak = _STREAK
        is_stateful = any(traits.STATE in known.cause.needs for known in self._known)
        with contextlib.suppress(OutOfTime):
            if is_stateful and (diagnoser.is_afresh or not self.worker.judge_afresh([case], self._settings).failure):
                return
            if not diagnoser.reproduces() or diagnoser.is_flaky or not (diagnosis := diagnoser.minimize()).complete:
                return
            if not is_stateful or self.worker.judge_afresh([diagnosis.case], self._settings).failure:
                self._record(diagnoser, diagnosis, None)

    def _record(self, diagnoser: Diagnoser, diagnosis: Diagnosis, draft: Stored | None) -> bool:
        """Keeps the diagnosis in place of its draft, unless its cause is kept. True if that is new to this run."""
        count = len(self.findings)
        if any(known.cause == diagnosis.cause and known.spares(diagnosis.case) for known in self._known):
            needs = diagnosis.cause.needs | {sole_dtype(diagnosis.case)}  # only that sets it apart
            diagnosis = replace(diagnosis, cause=replace(diagnosis.cause, needs=needs))
        if not any(known.covers(diagnosis) for known in self._known):
            self._keep(diagnoser, diagnosis, draft)
        if draft and all(reported.stored.path != draft.path for reported in self.findings):
            draft.path.unlink(missing_ok=True)
        return len(self.findings) > count

    def _keep(self, diagnoser: Diagnoser, diagnosis: Diagnosis, draft: Stored | None = None) -> None:
        stored, failure, known = self._earlier(diagnosis) or (None, diagnosis.failure, None)
        if stored is None or known is None:
            name, entry = diagnosis.cause.id(self._label), self._entry(diagnosis, diagnoser.inquire(diagnosis)[0])
            with self._corpus.locked():
                stored = self._corpus.twin(name, entry, self._paths) or (
                    self._corpus.update(draft, entry) if draft and draft.id == name else self._corpus.add(name, entry)
                )
            assert entry.finding
            known = Known.of(entry.finding)
        if all(reported.stored.path != stored.path for reported in self.findings):
            self._known.append(known)
            self.findings.append(Reported(stored, self.worker.backend, failure))

    def _earlier(self, diagnosis: Diagnosis) -> tuple[Stored, Failure, Known] | None:
        """The corpus's case for this cause. If that case now passes, its fault is gone and this is another."""
        found = traits.of_failure(diagnosis.case, diagnosis.failure)
        is_spread = not diagnosis.cause.needs <= found
        for stored, finding in self._stored:
            known = Known.of(finding)
            if not diagnosis.complete:
                matches = replace(known, complete=True).explains(diagnosis.case, diagnosis.failure, found)
            else:
                matches = finding.minimized and (
                    known.cause == diagnosis.cause if is_spread else known.covers(diagnosis)
                )
            # Without facts it is from a release that may have worded its cause otherwise.
            is_older = diagnosis.complete and finding.minimized and finding.facts is None and not is_spread
            as_stored = stored, replace(diagnosis.failure, message=finding.message, shown=None), known
            if matches and (traits.FLAKY in known.cause.needs or diagnosis.failure.is_slow):
                return as_stored
            if not matches and (not is_older or known.cause.kind == "timeout"):
                continue
            try:
                if traits.STATE in known.cause.needs:
                    self.worker.stop()
                failure = self.worker.judge(stored.entry.case, stored.entry.settings).failure
            except OutOfTime:
                return as_stored if matches else None
            if not failure or (matches and not failure.is_like(diagnosis.failure)):
                continue
            if not matches:
                anew = self._diagnoser(stored.entry.settings, stored.entry.case, failure).minimize()
                known = replace(known, cause=anew.cause)
            if matches or known.covers(diagnosis):
                return stored, failure, known
        return None

    def _entry(self, diagnosis: Diagnosis, facts: Facts | None) -> Entry:
        found_with = {**environment(self.worker.device), "seed": str(self._stream.seed)}
        invalid = self._settings.invalid and bool(invalidity(diagnosis.case))
        settings = replace(self._settings, invalid=invalid, route=diagnosis.failure.route)
        return Entry(diagnosis.case, settings, diagnosis.finding(self._label, found_with, facts))


def _now_and_then(raw: Diagnosis, rate: float) -> Diagnosis:
    """A replay runs such a case again and again in a new process, as often as its rate calls for."""
    cause = replace(raw.cause, needs=frozenset([traits.FLAKY]))
    return replace(raw, cause=cause, rate=min(max(round(rate, 3), 0.001), 1.0))
