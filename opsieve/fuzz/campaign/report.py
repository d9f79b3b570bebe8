"""What a run found."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from opsieve.backends.contract import Contract
from opsieve.corpus.causes import Severity
from opsieve.corpus.store import Stored
from opsieve.errors import UsageError
from opsieve.fuzz.execute.combinations import widen
from opsieve.fuzz.execute.executor import Executor, Progress
from opsieve.fuzz.judge.verdict import OUTCOMES, Outcome, Verdict
from opsieve.fuzz.triage.reported import Reported, own_defaults
from opsieve.reference.op import is_catalogued

COLUMNS = (*OUTCOMES[:4], "disputed")
RARE_COLUMNS = OUTCOMES[4:]
JUDGED = ("passed", "failed", "compiled")
NOT_JUDGED = {"unsupported": "declined", "undecided": "undecided", "skipped": "skipped"}  # each in words


Enrich = Callable[[Reported, Executor], Reported]  # adds what only the reports for people show


class Untested(NamedTuple):
    backend: str
    op: str
    why: str


@dataclass
class Tally:
    """Of one op on one backend."""

    dtypes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # outcomes by dtype
    bound_used: float | None = None  # the greatest share of a bound, if measured and if any answer had room
    axes: dict[str | int, tuple[int, int]] = field(default_factory=dict)  # the least and the greatest length judged
    compared: int = 0  # output elements that were judged
    backward: Counter[str] = field(default_factory=Counter)  # the outcomes of its cases with a backward pass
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
    fail_on: Severity = Severity.INEXACT  # the least that fails the run
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by op
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)  # by backend and op
    devices: dict[str, str] = field(default_factory=dict)  # by backend
    findings: list[Reported] = field(default_factory=list)
    spoiled: Counter[tuple[str, str]] = field(default_factory=Counter)  # cases, by the key of their finding
    replayed: list[tuple[Stored, str, Outcome, str]] = field(default_factory=list)  # with the backend, and any reason
    now_passing: list[tuple[Stored, str]] = field(default_factory=list)  # accepted cases, with the backend
    disputes: dict[str, str] = field(default_factory=dict)  # by op, the first that no table entry covers
    declined: dict[str, str] = field(default_factory=dict)  # by op, the first reason for "unsupported" or "skipped"
    not_sent: dict[str, list[str]] = field(default_factory=dict)  # by op, the keywords that its kernels lack
    not_offered: dict[str, list[str]] = field(default_factory=dict)  # by built-in backend, of the catalogue
    with_gradients: set[str] = field(default_factory=set)  # the ops whose gradients are to be judged
    without_gradients: list[str] = field(default_factory=list)  # those that have some, which nobody asked for
    tolerances: dict[str, tuple[float, float]] = field(default_factory=dict)  # by op, where one is declared
    notes: list[str] = field(default_factory=list)  # about kernels and acceptances
    problems: list[str] = field(default_factory=list)  # bad files, and backends that did not start
    interrupted: bool = False
    started: float = field(default_factory=time.monotonic)

    def tally(self, backend: str, op: str) -> Tally:
        return self.tallies.setdefault((backend, op), Tally())

    def take(self, backend: str, op: str, progress: Progress, where: str) -> None:
        tally = self.tally(backend, op)
        self.counts[op].update(passed=progress.passed, elements=progress.elements, unjudged=progress.unjudged)
        tally.compared += progress.elements - progress.unjudged
        for axis, ends in progress.axes.items():
            widen(tally.axes, axis, *ends)
        for combination, count in progress.tried.items():
            tally.dtypes[combination.dtype]["passed"] += count
            self.counts[op]["gradients"] += count * combination.has_backward
            tally.backward["passed"] += count * combination.has_backward
        if progress.bound_used is not None:
            tally.bound_used = max(tally.bound_used or 0, progress.bound_used)
        if verdict := progress.verdict:
            tally.dtypes[progress.combination.dtype][verdict.outcome] += 1
            self.counts[op]["gradients"] += progress.combination.has_backward and verdict.outcome in JUDGED
            tally.backward[verdict.outcome] += progress.combination.has_backward
            if verdict.outcome in NOT_JUDGED:
                tally.reason = tally.reason or verdict.reason or verdict.unlisted
            self._count(op, verdict, where)

    def note_declarations(self, op: str, contracts: Sequence[Contract]) -> None:
        """What a reader of the results must know about an op's kernels."""
        if tolerances := [each.computes.tolerance for each in contracts if each.computes.tolerance]:
            self.tolerances[op] = max(tolerances)
        remarks = (f"{op}: {remark}" for remark in own_defaults(op, contracts).values())
        self.notes += [remark for remark in remarks if remark not in self.notes]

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
        """The findings, worst first. Which op's came first in a fuzzing run is a matter of timing."""
        findings = self.findings if self.seed is None else sorted(self.findings, key=lambda f: (f.backend, f.op))
        return sorted(findings, key=lambda reported: (-reported.severity, bool(reported.acceptance)))

    def fails(self, reported: Reported) -> bool:
        """Whether this finding turns the run red."""
        return not reported.acceptance and reported.severity >= self.fail_on

    @property
    def untested(self) -> list[Untested]:
        """The ops that were asked for, and of which no output element, or no gradient, was compared."""
        faulted = {(reported.backend, reported.op) for reported in self.findings if self.fails(reported)}
        # Failures that nobody accepted, and that are too mild to fail the run, must not pass for a test.
        waived = {(reported.backend, reported.op) for reported in self.findings if not reported.acceptance}
        return [
            Untested(*key, why)
            for key, tally in sorted(self.tallies.items())
            if tally.is_asked and key not in faulted and not self._lacks(tally)
            if (why := self._why_untested(tally, key in waived and self.seed is not None) or _why_no_gradient(tally))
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

    def _why_untested(self, tally: Tally, is_waived: bool = False) -> str:
        """Empty if it was tested. An op that mostly fails was, and a stored case needs no element to be a test."""
        total = tally.total
        if tally.stalled:
            return f"a call had not returned after {tally.stalled:.0f} s, when the time ran out"
        if tally.compared or total["compiled"] or (2 * total["failed"] > total.total() and not is_waived):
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
        if any(map(self.fails, self.findings)):
            return 1
        if self.interrupted:
            return 130
        return 0 if self.total(*JUDGED) and not self.untested else 2


def _why_no_gradient(tally: Tally) -> str:
    """Empty if one was judged, or if no case had one."""
    if tally.may_lack or not tally.backward.total() or any(tally.backward[outcome] for outcome in JUDGED):
        return ""
    return f"none of its {tally.backward.total():,} cases with a backward pass was judged: {tally.reason}"
