"""What a run found, and the JSON form of it."""

import functools
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from opsieve.backends.loading import label
from opsieve.corpus.entry import Acceptance
from opsieve.corpus.store import Stored
from opsieve.errors import UsageError
from opsieve.fuzz.traits import FLAKY
from opsieve.fuzz.verdict import OUTCOMES, Failure, Verdict
from opsieve.reference.op import CATALOGUE

COLUMNS = (*OUTCOMES[:4], "disputed")
RARE_COLUMNS = OUTCOMES[4:]
JUDGED = ("passed", "failed", "compiled")
_JSON_COLUMNS = (
    *COLUMNS,
    *RARE_COLUMNS,
    "on_host",
    "elements",
    "unjudged",
)  # the last two count output elements, not cases


@dataclass(frozen=True)
class Reported:
    """A stored case that fails on a backend."""

    stored: Stored
    backend: str
    failure: Failure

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
class Report:
    seed: int | None = None
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by op
    findings: list[Reported] = field(default_factory=list)
    now_passing: list[tuple[Stored, str]] = field(default_factory=list)  # accepted cases, with the backend
    disputes: dict[str, str] = field(default_factory=dict)  # by op, the first that no table entry covers
    declined: dict[str, str] = field(default_factory=dict)  # by op, the first reason for "unsupported" or "skipped"
    not_sent: dict[str, list[str]] = field(default_factory=dict)  # by op, the keywords that its kernels lack
    problems: list[str] = field(default_factory=list)  # bad files, and backends that did not start
    interrupted: bool = False
    started: float = field(default_factory=time.monotonic)

    def count(self, op: str, verdict: Verdict, where: str) -> None:
        self.counts[op][verdict.outcome] += 1
        self.counts[op]["disputed"] += verdict.disputed
        self.counts[op]["on_host"] += verdict.on_host
        if verdict.unlisted and op not in self.disputes:
            self.disputes[op] = f"{verdict.unlisted} ({where})"
            if op not in CATALOGUE:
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
        return 0 if self.total(*JUDGED) else 2

    def as_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "seed": self.seed,
            "cases": self.total(),
            "seconds": round(self.seconds, 3),
            "interrupted": self.interrupted,
            "ops": {
                op: {column: counts[column] for column in _JSON_COLUMNS} for op, counts in sorted(self.counts.items())
            },
            "findings": [_finding_json(finding) for finding in self.findings],
            "now_passing": [{"id": s.id, "backend": backend, "case": str(s.path)} for s, backend in self.now_passing],
            "not_sent": self.not_sent,
            "unlisted_disputes": self.disputes,
            "problems": self.problems,
        }


def _finding_json(reported: Reported) -> dict[str, Any]:
    entry = reported.stored.entry
    return {
        "id": reported.stored.id,
        "op": reported.op,
        "backend": reported.backend,
        "kind": reported.kind,
        "accepted": reported.acceptance is not None,
        "case": str(reported.stored.path),
        "elements": entry.case.elements,
        "message": reported.failure.message,
        "needs": sorted(entry.finding.cause.needs) if entry.finding else [],
        "facts": list(entry.finding.facts.told) if entry.finding and entry.finding.facts else [],
        "rate": entry.finding.rate if entry.finding else 1.0,
        "minimized": bool(entry.finding and entry.finding.minimized),
    }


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
