"""What a run found."""

import functools
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from typing import NamedTuple

from opsieve.backends.loading import label
from opsieve.corpus.entry import Acceptance
from opsieve.corpus.store import Stored
from opsieve.errors import UsageError
from opsieve.fuzz.traits import FLAKY
from opsieve.fuzz.verdict import OUTCOMES, Failure, Outcome, Verdict
from opsieve.fuzz.workers.worker import Progress
from opsieve.reference.op import is_catalogued

COLUMNS = (*OUTCOMES[:4], "disputed")
RARE_COLUMNS = OUTCOMES[4:]
JUDGED = ("passed", "failed", "compiled")
NOT_JUDGED = {"unsupported": "declined", "undecided": "undecided", "skipped": "skipped"}  # each in words


class Untested(NamedTuple):
    backend: str
    op: str
    why: str


@dataclass(frozen=True)
class Reported:
    """A stored case that fails on a backend."""

    stored: Stored
    backend: str
    failure: Failure
    script: str = ""  # its reproducer, if a report is to show that

    @property
    def op(self) -> str:
        return self.stored.entry.case.calls[self.failure.call].op

    @property
    def kind(self) -> str:
        """One run cannot tell that a wrong value comes and goes, but the finding knows."""
        finding = self.stored.entry.finding
        is_flaky = finding and FLAKY in finding.cause.needs and finding.cause.sort == self.failure.sort
        return finding.cause.kind if finding and is_flaky else self.failure.kind

    @property
    def acceptance(self) -> Acceptance | None:
        kinds = self.kind, self.failure.kind, self.failure.beneath
        return self.stored.entry.acceptance(label(self.backend), kinds)


@dataclass
class Tally:
    """Of one op on one backend."""

    dtypes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # outcomes by dtype
    bound_used: float | None = None  # the greatest share of a bound, if measured and if any answer had room
    compared: int = 0  # output elements that were judged
    reason: str = ""  # why its first case that was not judged was not, or why it has no cases
    is_asked: bool = True  # whether the run is meant to test it
    may_lack: bool = False  # whether the backend need not have it: a built-in one, on an op that nobody named
    stalled: float = 0.0  # seconds, if the run spent most of its time waiting for one call to return

    @property
    def total(self) -> Counter[str]:
        return sum(self.dtypes.values(), Counter())


@dataclass
class Report:
    seed: int | None = None
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by op
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)  # by backend and op
    devices: dict[str, str] = field(default_factory=dict)  # by backend
    findings: list[Reported] = field(default_factory=list)
    replayed: list[tuple[Stored, str, Outcome, str]] = field(default_factory=list)  # with the backend, and any reason
    now_passing: list[tuple[Stored, str]] = field(default_factory=list)  # accepted cases, with the backend
    disputes: dict[str, str] = field(default_factory=dict)  # by op, the first that no table entry covers
    declined: dict[str, str] = field(default_factory=dict)  # by op, the first reason for "unsupported" or "skipped"
    not_sent: dict[str, list[str]] = field(default_factory=dict)  # by op, the keywords that its kernels lack
    not_offered: dict[str, list[str]] = field(default_factory=dict)  # by built-in backend, of the catalogue
    problems: list[str] = field(default_factory=list)  # bad files, and backends that did not start
    interrupted: bool = False
    started: float = field(default_factory=time.monotonic)

    def tally(self, backend: str, op: str) -> Tally:
        return self.tallies.setdefault((backend, op), Tally())

    def take(self, backend: str, op: str, progress: Progress, where: str) -> None:
        tally = self.tally(backend, op)
        self.counts[op].update(passed=progress.passed, elements=progress.elements, unjudged=progress.unjudged)
        tally.compared += progress.elements - progress.unjudged
        for combination, count in progress.tried.items():
            tally.dtypes[combination.dtype]["passed"] += count
        if progress.bound_used is not None:
            tally.bound_used = max(tally.bound_used or 0, progress.bound_used)
        if verdict := progress.verdict:
            tally.dtypes[verdict.combination.dtype][verdict.outcome] += 1
            if verdict.outcome in NOT_JUDGED:
                tally.reason = tally.reason or verdict.reason or verdict.unlisted
            self._count(op, verdict, where)

    def withdraw(self, backend: str, op: str, verdict: Verdict) -> None:
        """For a failure that turns out to be the machine's doing."""
        for counts in (self.counts[op], self.tally(backend, op).dtypes[verdict.combination.dtype]):
            counts.update(failed=-1, undecided=1)

    def _count(self, op: str, verdict: Verdict, where: str) -> None:
        self.counts[op][verdict.outcome] += 1
        self.counts[op]["disputed"] += verdict.disputed
        self.counts[op]["excused"] += verdict.excused
        self.counts[op]["on_host"] += verdict.on_host
        if verdict.unlisted and op not in self.disputes:
            self.disputes[op] = f"{verdict.unlisted} ({where})"
            if not is_catalogued(op):
                self.problems.append(f"the declaration of {op} is at fault: {self.disputes[op]}")
        if verdict.outcome in ("unsupported", "skipped"):
            self.declined.setdefault(op, verdict.reason)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def total(self, *outcomes: str) -> int:
        return sum(counts[outcome] for counts in list(self.counts.values()) for outcome in outcomes or OUTCOMES)

    @property
    def in_order(self) -> list[Reported]:
        """The findings. Which op's came first in a fuzzing run is a matter of timing."""
        return self.findings if self.seed is None else sorted(self.findings, key=lambda f: (f.backend, f.op))

    @property
    def untested(self) -> list[Untested]:
        """The ops that were asked for, and of which no output element was compared."""
        faulted = {(reported.backend, reported.op) for reported in self.findings if not reported.acceptance}
        return [
            Untested(*key, why)
            for key, tally in sorted(self.tallies.items())
            if tally.is_asked and key not in faulted and not self._lacks(tally) and (why := self._why_untested(tally))
        ]

    @property
    def lacking(self) -> dict[str, list[str]]:
        """By built-in backend, the ops that it does not offer, or declines whenever there is something to compute."""
        found = {backend: list(names) for backend, names in self.not_offered.items()}
        for (backend, op), tally in self.tallies.items():
            if self._lacks(tally):
                found.setdefault(backend, []).append(op)
        return {backend: sorted(names) for backend, names in found.items() if names}

    def _lacks(self, tally: Tally) -> bool:
        return tally.may_lack and bool(tally.total["unsupported"] and self._why_untested(tally)) and not tally.stalled

    def _why_untested(self, tally: Tally) -> str:
        """Empty if it was tested. An op that mostly fails was, and a stored case needs no element to be a test."""
        total = tally.total
        if tally.stalled:
            return f"a call had not returned after {tally.stalled:.0f} s, when the time ran out"
        if tally.compared or total["compiled"] or 2 * total["failed"] > total.total():
            return ""
        if self.seed is None and any(total[outcome] for outcome in JUDGED):
            return ""
        if not total.total():
            return tally.reason or "never reached"
        parts = [f"{total[outcome]:,} {words}" for outcome, words in NOT_JUDGED.items() if total[outcome]]
        parts += [f"{total['passed']:,} passed with no element to compare"] * bool(total["passed"])
        parts += [f"{total['failed']:,} failed"] * bool(total["failed"])
        return f"of its cases, {', '.join(parts)}: {tally.reason}".removesuffix(": ")

    @property
    def why_none_was_judged(self) -> str:
        return ": ".join(["no case was judged", *[reason for reason in self.declined.values() if reason][:1]])

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def status(self) -> int:
        """The exit status."""
        if self.problems:
            return 2
        if any(not finding.acceptance for finding in self.findings):
            return 1
        if self.interrupted:
            return 130
        return 0 if self.total(*JUDGED) and not self.untested else 2


@functools.cache
def environment(device: str) -> dict[str, str]:
    """The versions and device that a finding was made with."""
    versions = {"python": platform.python_version(), "device": device}
    for package in ("opsieve", "numpy", "torch", "pyopencl"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "unknown"
    return versions
