"""Turns the failures of one op on one backend into findings: one for each cause."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from opsieve.backends.loading import label
from opsieve.corpus.entry import Cause, Entry, Finding, Settings
from opsieve.corpus.store import Corpus, Stored
from opsieve.fuzz import traits
from opsieve.fuzz.diagnose import Diagnoser, Diagnosis
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.report import Reported, environment
from opsieve.fuzz.verdict import Failure
from opsieve.fuzz.workers.worker import OutOfTime, Worker
from opsieve.reference.case import Case
from opsieve.reference.oracle import invalidity

_SECOND_LOOK_ELEMENTS = 64  # only a small case is worth minimizing on the chance of a hidden cause
_FREE_MISSES = 16  # unexplained failures that may turn out to be known, before fewer are tried


class Triage:
    def __init__(
        self, worker: Worker, stream: Stream, settings: Settings, corpus: Corpus, stored: Sequence[Stored]
    ) -> None:
        self._worker, self._stream, self._settings, self._corpus = worker, stream, settings, corpus
        self._label = label(worker.backend)
        self._stored = [
            (item, finding.cause)
            for item in stored
            if (finding := item.entry.finding)
            and finding.cause.op == stream.op
            and (finding.backend == self._label or self._label in item.entry.accepted)
        ]
        self._known: dict[Cause, bool] = {}  # with whether its needs are complete
        self._seen = Counter[object]()
        self._misses = Counter[object]()
        self.findings: list[Reported] = []

    def examine(self, index: int, failure: Failure) -> bool:
        """Adds to `findings` if the cause is new. False if the failure was the machine's doing."""
        case = self._stream.case(index)
        found = _all_traits(case)
        explained = [cause for cause, complete in self._known.items() if _explains(cause, complete, failure, found)]
        if explained:
            if self._worth_a_second_look(explained, case, found):
                self._look_again(case, failure)
            return True
        sort = failure.kind, failure.detail
        self._seen[sort] += 1
        if self._misses[sort] > _FREE_MISSES and self._seen[sort].bit_count() > 1:
            return True

        diagnoser = Diagnoser(self._worker, self._settings, case, failure)
        # A failure without floats would otherwise slip into a known one that needs only those.
        diagnoser.avoids_floats = traits.FLOATS not in found and any(traits.FLOATS in c.needs for c in self._known)
        raw = diagnoser.so_far()
        draft = self._corpus.add(raw.cause.id(self._label), self._entry(raw))
        try:
            diagnosis = self._diagnose(diagnoser, index, failure)
        except (KeyboardInterrupt, OutOfTime) as stop:
            self._worker.deadline.at = 0
            self._record(diagnoser.so_far(), draft)
            if isinstance(stop, KeyboardInterrupt):
                raise
            return True
        if diagnosis is None:
            draft.path.unlink(missing_ok=True)
            return False
        self._misses[sort] += not self._record(diagnosis, draft)
        return True

    def _diagnose(self, diagnoser: Diagnoser, index: int, failure: Failure) -> Diagnosis | None:
        from opsieve.fuzz.minimize.shrink import shrink  # slow to import, and a clean run needs none

        if not diagnoser.reproduces():
            # A busy machine, or someone's kill, is no fault of the kernel. A wrong answer always is.
            return None if failure.kind == "timeout" or failure.detail == "SIGKILL" else diagnoser.so_far()
        # Hypothesis takes many small steps: too dear when each is a wait, or when the cause is likely known.
        if failure.kind == "timeout" or self._misses[failure.kind, failure.detail]:
            return diagnoser.minimize()
        return diagnoser.minimize(functools.partial(shrink, stream=self._stream, index=index))

    def _worth_a_second_look(self, explained: Sequence[Cause], case: Case, found: frozenset[str]) -> bool:
        """A cause that needs nothing unusual may hide another. Looks ever more rarely, trait by trait."""
        cause = explained[0]
        settled = any(traits.is_distinctive(known.needs) or not self._known[known] for known in explained)
        if settled or case.elements > _SECOND_LOOK_ELEMENTS or cause.kind == "timeout":
            return False
        keys = [(cause, trait) for trait in found - cause.needs] if cause.kind == "value" else [(cause, "")]
        self._seen.update(keys)
        return any(self._seen[key] in (2, 32, 512) for key in keys)

    def _look_again(self, case: Case, failure: Failure) -> None:
        diagnoser = Diagnoser(self._worker, self._settings, case, failure)
        try:
            if diagnoser.reproduces() and (diagnosis := diagnoser.minimize()).complete:
                self._record(diagnosis, None)
        except OutOfTime:
            pass

    def _record(self, diagnosis: Diagnosis, draft: Stored | None) -> bool:
        """Keeps the diagnosis in place of its draft, unless its cause is kept. True if that is new to this run."""
        cause, failure = diagnosis.cause, diagnosis.failure
        stored = None
        if not any(_covers(known, cause) for known in self._known):
            stored, failure = self._earlier(diagnosis) or (None, failure)
            if stored is None:
                stored = self._replace(draft, cause.id(self._label), self._entry(diagnosis))
            assert stored.entry.finding
            cause = stored.entry.finding.cause
        if draft and (stored is None or stored.path != draft.path):
            draft.path.unlink(missing_ok=True)
        if stored is None or cause in self._known:
            return False
        self._known[cause] = diagnosis.complete
        self.findings.append(Reported(stored, self._worker.backend, failure))
        return True

    def _replace(self, draft: Stored | None, name: str, entry: Entry) -> Stored:
        return self._corpus.update(draft, entry) if draft and draft.id == name else self._corpus.add(name, entry)

    def _earlier(self, diagnosis: Diagnosis) -> tuple[Stored, Failure] | None:
        """The corpus's case for this cause. If that case now passes, its fault is gone and this is another."""
        found = _all_traits(diagnosis.case)
        for stored, cause in self._stored:
            assert stored.entry.finding
            if diagnosis.complete and stored.entry.finding.minimized:
                matches = _covers(cause, diagnosis.cause)
            else:
                matches = not diagnosis.complete and _explains(cause, True, diagnosis.failure, found)
            if not matches:
                continue
            if traits.FLAKY in cause.needs or cause.kind == "timeout":
                return stored, replace(diagnosis.failure, message=stored.entry.finding.message, shown=None)
            try:
                failure = self._worker.judge(stored.entry.case, stored.entry.settings).failure
            except OutOfTime:
                return stored, replace(diagnosis.failure, message=stored.entry.finding.message, shown=None)
            if failure and failure.is_like(diagnosis.failure):
                return stored, failure
        return None

    def _entry(self, diagnosis: Diagnosis) -> Entry:
        found_with = {**environment(self._worker.device), "seed": str(self._stream.seed)}
        finding = Finding(self._label, diagnosis.cause, diagnosis.failure.message, diagnosis.complete, found_with)
        invalid = self._settings.invalid and bool(invalidity(diagnosis.case))
        return Entry(diagnosis.case, replace(self._settings, invalid=invalid), finding)


def _all_traits(case: Case) -> frozenset[str]:
    """Everything that a cause could need of this case."""
    found = traits.traits(case) | traits.shape_traits(case) | {traits.FLAKY}
    return found | {traits.FLOATS} if traits.has_floats(case) else found


def _covers(known: Cause, new: Cause) -> bool:
    """Whether a minimized failure has a known cause.

    Minimizing can get stuck with a trait to spare, so needing more than a distinctive cause is no new one.
    """
    spare = new.needs - known.needs if traits.is_distinctive(known.needs) else frozenset[str]()
    return known == replace(new, needs=new.needs - spare)


def _explains(cause: Cause, complete: bool, failure: Failure, found: frozenset[str]) -> bool:
    """Whether this failure could come from the cause. One whose needs are unknown could give any of its kind."""
    return (cause.kind, cause.detail) == (failure.kind, failure.detail) and (not complete or cause.needs <= found)
