"""The findings of one op in one run. It matches each diagnosis with the causes that the run and the corpus know."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opsieve.backends.contract import is_taken
from opsieve.case import Case
from opsieve.corpus.causes import Features, Severity, Trait
from opsieve.corpus.entry import Entry, Settings
from opsieve.corpus.store import Stored
from opsieve.fuzz.execute.executor import Executor, OutOfTime
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.verdict import Failure
from opsieve.fuzz.triage import audit, features, survey
from opsieve.fuzz.triage.causes import Known, Symptom, sole_dtype
from opsieve.fuzz.triage.diagnosis import migration
from opsieve.fuzz.triage.diagnosis.diagnoser import Diagnoser, Diagnosis
from opsieve.fuzz.triage.filing import Filing
from opsieve.fuzz.triage.reported import Reported
from opsieve.fuzz.triage.survey import Surveyed
from opsieve.reference.oracle import invalidity

_MOST_REGRESSIONS = 3  # that are minimized for one acceptance


class Ledger:
    def __init__(
        self,
        executor: Executor,
        stream: Stream,
        settings: Settings,
        filing: Filing,
        diagnoser: Callable[[Settings, Case, Failure], Diagnoser],
    ) -> None:
        self._executor, self._stream, self._settings, self._filing = executor, stream, settings, filing
        self._diagnoser = diagnoser
        self._known: list[tuple[Known, Reported]] = []
        self._surveys: dict[tuple[str, Settings], Surveyed] = {}
        self._rerun: dict[Path, tuple[Known, Reported] | None] = {}
        self.notes: list[str] = []  # for the user

    @property
    def findings(self) -> list[Reported]:
        return [reported for _, reported in self._known]

    @property
    def needs(self) -> list[Features]:
        """Of each cause found so far."""
        return [known.cause.needs for known, _ in self._known]

    def explaining(self, symptom: Symptom) -> list[tuple[Known, Reported]]:
        return [(known, reported) for known, reported in self._known if known.explains(symptom)]

    def covers(self, diagnosis: Diagnosis) -> bool:
        return any(known.covers(diagnosis.cause, diagnosis) for known, _ in self._known)

    def likeliest(self, symptom: Symptom) -> Reported | None:
        """The finding that fits a failure most closely."""

        def fit(pair: tuple[Known, Reported]) -> tuple[int, ...]:
            cause = pair[0].cause
            return cause.signature == symptom.failure.signature, cause.severity == symptom.severity, len(cause.needs)

        return max(self.explaining(symptom) or self._known, key=fit)[1] if self._known else None

    def other_causes(self, symptom: Symptom) -> Callable[[Symptom], bool]:
        """Tells the failures that minimizing this one must not slide into."""
        apart = [k for k, _ in self._known if k.rules_out(symptom)]
        return lambda other: any(known.explains(other) for known in apart)

    def survey(self, size: str = "", settings: Settings | None = None) -> Surveyed | None:
        """Each is taken once in a run. None where calls are too slow to make hundreds of."""
        settings = replace(settings or self._settings, invalid=False)
        size = size or ("small" if self._stream.size == "small" else "mixed")
        if not survey.is_possible(self._stream.contracts, settings):
            return None
        if (size, settings) not in self._surveys:
            self._surveys[size, settings] = survey.take(self._executor, self._stream.op, size, settings)
        return self._surveys[size, settings]

    def record(self, diagnoser: Diagnoser, diagnosis: Diagnosis, draft: Stored | None = None) -> bool:
        """Keeps the diagnosis in place of its draft, unless its cause is kept. True if that is new to this run."""
        count, cause, dtype = len(self._known), diagnosis.cause, sole_dtype(diagnosis.case)
        if dtype is not None and any(known.cause == cause and known.spares(diagnosis.case) for known, _ in self._known):
            cause = replace(cause, needs=cause.needs | {features.of_dtype(dtype)})  # only that sets it apart
            diagnosis = replace(diagnosis, cause=cause)
        if not self.covers(diagnosis):
            self._add(*self._earlier(diagnosis) or self._new(diagnoser, diagnosis, draft))
        if draft and all(reported.stored.path != draft.path for reported in self.findings):
            self._filing.discard(draft)
        for known, reported in self._known[count:]:
            self._audit(known, reported)
        return len(self._known) > count

    def restore(self, stored: Stored) -> None:
        """Takes up a finding of the run that this one resumes. One that was cut short is finished under its name."""
        entry, finding = stored.entry, stored.entry.finding
        assert finding
        self._executor.stop()
        found = self._as_it_is_now(stored) or self._on_trust(stored)
        with contextlib.suppress(OutOfTime):
            diagnoser = self._diagnoser(entry.settings, entry.case, found[1].failure)
            if not (finding.minimized or entry.accepted or found[1].failure.is_slow) and diagnoser.reproduces():
                entry = replace(self.entry(diagnosis := diagnoser.minimize(), diagnoser), note=entry.note)
                stored = self._filing.update(stored, entry)
                found = Known.of(entry), Reported.on(self._executor, stored, diagnosis.failure)
        self._add(*found)
        self._audit(*found)

    def now_passing(self) -> Iterator[Stored]:
        """Of the accepted cases that one quick run can tell."""
        for stored in self._accepted:
            entry = stored.entry
            is_quick = _is_repeatable(stored) and not (_needs(stored) & features.OF_CHANCE or entry.case.is_huge)
            if is_quick and self._executor.judge(entry.case, entry.settings).outcome == "passed":
                yield stored

    def entry(self, diagnosis: Diagnosis, diagnoser: Diagnoser | None = None) -> Entry:
        """With a diagnoser, it has all that further runs of the backend can tell."""
        settings = replace(self._settings, route=diagnosis.failure.route)
        settings = replace(settings, invalid=settings.invalid and bool(invalidity(diagnosis.case)))
        finding = diagnosis.finding(self._filing.backend, self._executor.device, seed=str(self._stream.seed))
        if not diagnoser:
            return Entry(diagnosis.case, settings, finding)
        taken = None
        with contextlib.suppress(OutOfTime):
            taken = None if diagnosis.failure.is_slow else self.survey()
        return diagnoser.described(Entry(diagnosis.case, settings, finding), diagnosis, taken)

    def _add(self, known: Known, reported: Reported) -> None:
        if all(other.stored.path != reported.stored.path for other in self.findings):
            self._known.append((known, reported))

    def _new(self, diagnoser: Diagnoser, diagnosis: Diagnosis, draft: Stored | None) -> tuple[Known, Reported]:
        entry = self.entry(diagnosis, diagnoser)
        return Known.of(entry), Reported.on(self._executor, self._filing.keep(entry, draft), diagnosis.failure)

    @cached_property
    def _accepted(self) -> list[Stored]:
        return [stored for stored in self._filing.earlier if self._filing.backend in stored.entry.accepted]

    def _earlier(self, diagnosis: Diagnosis) -> tuple[Known, Reported] | None:
        """The corpus's case for this cause. If that case now passes, its fault is gone and this is another."""

        def matches(known: Known) -> bool:
            if not diagnosis.complete:
                return replace(known, complete=True).explains(diagnosis)
            return known.covers(diagnosis.cause, diagnosis) if known.complete else known.explains(diagnosis)

        for stored in sorted(self._filing.earlier, key=lambda stored: stored not in self._accepted):
            finding = stored.entry.finding
            assert finding
            is_draft = not finding.minimized and diagnosis.complete and stored not in self._accepted
            if finding.cause.signature != diagnosis.cause.signature or is_draft:
                continue
            if finding.cause.severity and not matches(Known.of(stored.entry)):
                continue
            if (found := self._as_it_is_now(stored)) and matches(found[0]):
                return found if found[1].acceptance else self._refreshed(*found)
        return None

    def _as_it_is_now(self, stored: Stored) -> tuple[Known, Reported] | None:
        """None if its case no longer fails in its way."""
        if stored.path not in self._rerun:
            try:
                self._rerun[stored.path] = self._run_again(stored) if _is_repeatable(stored) else self._on_trust(stored)
            except OutOfTime:
                return self._on_trust(stored)
        return self._rerun[stored.path]

    def _run_again(self, stored: Stored) -> tuple[Known, Reported] | None:
        entry, finding = stored.entry, stored.entry.finding
        assert finding
        if Trait.STATE in finding.cause.needs:
            self._executor.stop()
        failure = self._executor.judge(entry.case, entry.settings).failure
        if not failure or failure.signature != finding.cause.signature:
            return None
        reported = Reported.on(self._executor, stored, failure)
        if not finding.cause.severity:
            entry = migration.completed(entry, self._diagnoser(entry.settings, entry.case, failure))
        known = Known.of(entry)
        if acceptance := reported.acceptance:
            severity = min(known.cause.severity or Severity.WRONG, acceptance.severity or Severity.WRONG)
            most = survey.most_error(acceptance.survey) if severity == Severity.INEXACT else known.most_error
            known = replace(known, cause=replace(known.cause, severity=severity), most_error=most)
        return known, reported

    def _on_trust(self, stored: Stored) -> tuple[Known, Reported]:
        """For a case that one run cannot check, or that there is no time to run."""
        finding = stored.entry.finding
        assert finding
        cause, route = finding.cause, stored.entry.settings.route
        failure = Failure(cause.kind, finding.message, cause.detail, -1, route=route, is_refusal=cause.is_refusal)
        reported = Reported.on(self._executor, stored, failure)
        return Known.of(stored.entry), replace(reported, stored_severity=cause.severity)

    def _refreshed(self, known: Known, reported: Reported) -> tuple[Known, Reported]:
        """Brings a finding that is not accepted up to date, since accepting it covers what its file says."""
        entry, finding, failure = reported.stored.entry, reported.stored.entry.finding, reported.failure
        if not finding or finding.backend != self._filing.backend or not _is_repeatable(reported.stored):
            return known, reported
        with contextlib.suppress(OutOfTime):
            taken = self.survey(finding.survey.size if finding.survey else "", entry.settings)
            error = self._diagnoser(entry.settings, entry.case, failure).steady_error(entry.case, failure)
            cause = replace(finding.cause, severity=max(known.cause.severity or Severity.INEXACT, reported.severity))
            now = replace(finding, cause=cause, error=error, survey=taken.stored if taken else None)
            entry = replace(entry, finding=now if error == finding.error else replace(now, message=failure.message))
            reported = replace(reported, stored=self._filing.update(reported.stored, entry))
        return known, reported

    def _audit(self, known: Known, reported: Reported) -> None:
        """An acceptance must not hide a call that has got worse since. Each such call is examined as a failure."""
        entry = reported.stored.entry
        if not reported.acceptance or known.cause.needs & features.OF_CHANCE or reported.failure.is_slow:
            return
        with contextlib.suppress(OutOfTime):
            live = [found for stored in self._accepted if (found := self._as_it_is_now(stored)) and found[1].acceptance]
            surveys = [each.acceptance.survey for _, each in live if each.acceptance and each.acceptance.survey]
            worse: list[Symptom] = []
            if (own := reported.acceptance.survey) and (taken := self.survey(own.size, entry.settings)):
                if audit.is_comparable(taken, own):
                    worse += audit.in_survey(taken, [each for each in surveys if audit.is_comparable(taken, each)])
                else:
                    self.notes.append(audit.outdated(reported))
            diagnoser = self._diagnoser(entry.settings, entry.case, reported.failure)
            others = [other for other, each in live if each.stored.path != reported.stored.path]
            worse += audit.in_variations(diagnoser, known, reported, others)
            in_run = [symptom for symptom in worse if is_taken(symptom.case.calls[0], self._stream.contracts)]
            for _ in range(_MOST_REGRESSIONS):
                waiting = (s for s in in_run if all(each.acceptance for _, each in self.explaining(s)))
                if not (first := min(waiting, key=lambda symptom: symptom.priority, default=None)):
                    break
                in_run = [symptom for symptom in in_run if symptom is not first]
                self._record_regression(first, entry.settings, live)

    def _record_regression(self, symptom: Symptom, settings: Settings, live: list[tuple[Known, Reported]]) -> None:
        diagnoser = self._diagnoser(settings, symptom.case, symptom.failure)
        if not symptom.failure.is_like(diagnoser.in_new_process(symptom.case)) or not diagnoser.reproduces():
            return
        diagnoser.avoids = audit.accepted_ground(symptom, [known for known, _ in live])
        diagnosis = diagnoser.minimize()
        if any(known.covers(diagnosis.cause, diagnosis) or known.explains(diagnosis) for known, _ in live):
            cause = replace(diagnosis.cause, needs=diagnosis.cause.needs | {Trait.REGRESSION})
            diagnosis = replace(diagnosis, cause=cause, is_regression=True)
        self.record(diagnoser, diagnosis)


def _needs(stored: Stored) -> Features:
    return stored.entry.finding.cause.needs if stored.entry.finding else frozenset()


def _is_repeatable(stored: Stored) -> bool:
    """Whether one short run tells if its case still fails."""
    cause = stored.entry.finding and stored.entry.finding.cause
    return bool(cause and Trait.FLAKY not in cause.needs and not Failure(cause.kind, "", cause.detail).is_slow)
