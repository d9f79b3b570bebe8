"""Runs stored cases again."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from opsieve.backends.limits import PROFILES
from opsieve.backends.loading import check, is_built_in, label
from opsieve.case import Case
from opsieve.corpus.causes import Trait
from opsieve.corpus.entry import Acceptance, Entry
from opsieve.corpus.store import Stored
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.errors import UsageError, unknown
from opsieve.fuzz.campaign.report import Enrich, Report, Tally
from opsieve.fuzz.execute.combinations import UNKNOWN, combination
from opsieve.fuzz.execute.executor import Deadline, Executor, ExecutorFactory, Progress
from opsieve.fuzz.judge.verdict import Failure, Verdict
from opsieve.fuzz.minimize.calls import isolated
from opsieve.fuzz.triage import acceptance, survey
from opsieve.fuzz.triage.causes import Symptom
from opsieve.fuzz.triage.diagnosis.diagnoser import FLAKY_RUNS, Diagnoser
from opsieve.fuzz.triage.reported import Reported
from opsieve.fuzz.triage.survey import Surveyed
from opsieve.reference.oracle import invalidity, is_known


def default_backends(stored: Stored, trusted: Sequence[str]) -> Sequence[str]:
    """Where a case runs without --backend. A case file is data: it never names code to import."""
    finding = stored.entry.finding
    if finding is None:
        return ["opencl"] if stored.is_shipped else trusted or ["opencl"]
    if is_built_in(finding.backend):
        return [finding.backend]
    if named := [backend for backend in trusted if label(backend) == finding.backend]:
        return named[:1]
    raise UsageError(
        f"{stored.path}: found on {finding.backend}, which a case file alone does not import; "
        f"pass --backend {finding.backend}, or name it under [tool.opsieve]"
    )


def validate(stored: Stored) -> None:
    """Refuses a case that reads well but cannot run."""
    case, settings = stored.entry.case, stored.entry.settings
    if settings.limits is not None and settings.limits not in PROFILES:
        raise UsageError(f"{stored.path}: {unknown('limits', settings.limits, PROFILES)}")
    if is_known(case) and not (settings.invalid and len(case.calls) == 1) and (reason := invalidity(case)):
        raise UsageError(f"{stored.path}: {reason}")


class Replayer(ExitStack):
    """Keeps a worker for each backend that it has been asked to use."""

    def __init__(self, factory: ExecutorFactory, timeout: float = DEFAULT_TIMEOUT, memory: int = 0) -> None:
        super().__init__()
        self._factory, self._timeout, self._memory = factory, timeout, memory
        self.enrich: Enrich | None = None
        self._executors: dict[str, Executor | UsageError] = {}

    def executor(self, backend: str) -> Executor:
        if backend not in self._executors:
            self._executors[backend] = executor = self._factory(backend, self._timeout, Deadline(), self._memory)
            self.callback(executor.stop)
            executor.measures = bool(self.enrich)
            try:
                check(backend)
                executor.start()
            except UsageError as error:
                self._executors[backend] = error
        if isinstance(started := self._executors[backend], UsageError):
            raise started
        return started

    def judge(self, stored: Stored, backend: str) -> Verdict:
        entry, finding = stored.entry, stored.entry.finding
        validate(stored)
        if not is_known(entry.case):
            self.executor(backend)  # which may declare its op
            validate(stored)
        executor = self.executor(backend)
        calls = entry.case.calls
        if lacking := [call.op for call in calls if call.op not in executor.contracts or not is_known(Case((call,)))]:
            return Verdict("unsupported", reason=f"{backend} does not offer {lacking[0]}", out_of_scope=True)
        if finding and Trait.STATE in finding.cause.needs:
            executor.stop()
        runs = 1
        if finding and Trait.FLAKY in finding.cause.needs:  # enough to miss it less than once in a thousand
            runs = min(max(math.ceil(7 / finding.rate), FLAKY_RUNS), 1000)
        for _ in range(runs):
            if (verdict := executor.judge(entry.case, entry.settings)).failure:
                break
        return verdict

    def failure(self, stored: Stored, backend: str) -> Failure | None:
        """How the case fails, or None if it passes. Raises UsageError if it cannot be judged."""
        verdict = self.judge(stored, backend)
        if verdict.outcome not in ("passed", "failed"):
            why = verdict.reason or verdict.unlisted
            raise UsageError(f"{stored.id} is {verdict.outcome} on {backend}: {why}".removesuffix(": "))
        return verdict.failure

    def replay(self, stored: Stored, backends: Sequence[str], report: Report) -> None:
        for backend in backends:
            with report.noting_problems():
                verdict = self.judge(stored, backend)
                failure = verdict.failure
                call = stored.entry.case.calls[failure.call if failure else -1]
                kind = combination(alone) if is_known(alone := Case((call,))) else UNKNOWN
                tally = report.tallies.setdefault((backend, call.op), Tally(is_asked=False))
                tally.is_asked |= not (stored.is_shipped or verdict.out_of_scope or verdict.disputed)
                tally.may_lack = is_built_in(backend)
                progress = Progress(verdict=verdict, combination=kind).counting(verdict)
                report.take(backend, call.op, progress, str(stored.path))
                report.devices[backend] = (executor := self.executor(backend)).device
                if call.op in executor.contracts:
                    report.note_declarations(call.op, executor.contracts[call.op])
                report.replayed.append((stored, backend, verdict.outcome, verdict.reason))
                if failure:
                    reported = Reported.on(executor, stored, failure)
                    report.findings.append(self.enrich(reported, executor) if self.enrich else reported)
                elif verdict.outcome == "passed" and label(backend) in stored.entry.accepted:
                    report.now_passing.append((stored, backend))

    def minimized(self, entry: Entry, backend: str, failure: Failure) -> tuple[Entry, Failure]:
        executor = self.executor(backend)
        case, settings, before = entry.case, replace(entry.settings, route=failure.route), Symptom(entry.case, failure)
        if len(case.calls) > 1:
            case, failure = isolated(case, failure, lambda each: executor.judge_afresh([each], settings).failure)
        diagnoser = Diagnoser(executor, settings, case, failure)
        diagnoser.is_afresh |= bool(entry.finding and Trait.STATE in entry.finding.cause.needs)
        diagnosis = diagnoser.minimize() if diagnoser.reproduces() else diagnoser.so_far()
        found_with = entry.finding.found_with if entry.finding else {}
        finding = diagnosis.finding(label(backend), executor.device, **found_with)
        settings, accepted = replace(entry.settings, route=diagnosis.failure.route), dict(entry.accepted)
        smaller = replace(entry, case=diagnosis.case, settings=settings, finding=finding)
        smaller = diagnoser.described(smaller, diagnosis, self._survey(smaller, executor, diagnosis.failure))
        # An acceptance's error is that of the old case. What it did not cover then, it must not cover now.
        own = accepted.get(label(backend))
        if own and smaller.finding and not acceptance.objection(own, before, before.severity):
            accepted[label(backend)] = replace(own, error=smaller.finding.error)
        return replace(smaller, accepted=accepted), diagnosis.failure

    def acceptance(self, stored: Stored, backend: str, reason: str) -> Acceptance:
        """For the case as it fails now. Raises UsageError if it does not."""
        if not (failure := self.failure(stored, backend)):
            raise UsageError(f"{stored.id} passes on {backend}, so there is nothing to accept")
        entry, executor = stored.entry, self.executor(backend)
        error = Diagnoser(executor, entry.settings, entry.case, failure).steady_error(entry.case, failure)
        taken = self._survey(entry, executor, failure)
        symptom = Reported(stored, backend, failure).symptom
        return acceptance.of_symptom(symptom, reason, error, taken.stored if taken else None)

    def _survey(self, entry: Entry, executor: Executor, failure: Failure) -> Surveyed | None:
        op, earlier = entry.case.calls[failure.call].op, entry.finding and entry.finding.survey
        if failure.is_slow or not survey.is_possible(executor.contracts[op], entry.settings):
            return None
        return survey.take(executor, op, earlier.size if earlier else "mixed", replace(entry.settings, invalid=False))
