"""`opsieve.check`: fuzzing from inside a test."""

import functools
import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from opsieve.backends.declaration import Declaration, scope_of, with_signature
from opsieve.backends.kernel import declarations_of
from opsieve.backends.opencl.limits import PROFILES
from opsieve.backends.parcel import Parcel, is_opening
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Corpus
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.errors import UsageError, printable, unknown
from opsieve.fuzz import floating_point, interrupts, wording
from opsieve.fuzz.campaign import MOST_LINES, Campaign
from opsieve.fuzz.plan import Plan
from opsieve.fuzz.replay import Replayer
from opsieve.fuzz.report import Report
from opsieve.fuzz.sizes import SIZES
from opsieve.fuzz.workers.nursery import Nursery, shared_nursery
from opsieve.fuzz.workers.worker import Worker
from opsieve.reference import ops

PREFIX = "check:"  # of the name that the corpus knows such a function by


def check(
    op: str,
    function: Callable[..., Any],
    *,
    cases: int = 1000,
    seed: int = 0,
    seconds: float | None = None,
    size: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    limits: str | None = None,
    sanitize: bool = False,
    corpus: str | PathLike[str] | None = None,
    fail_on: str = "inexact",
    **declared: Unpack[Declaration],
) -> None:
    """Fuzzes the function in a worker process. Raises AssertionError with each finding, minimized.

    The other keywords are those of `implements`, and add to what that has been told about the function.
    With a `corpus`, findings are kept there, run again first, and pass once accepted.
    """
    __tracebackhide__ = True
    if is_opening():  # a worker is importing the script that made this call
        return
    known, size = ops.named(op), size or ("small" if sanitize else "mixed")
    declarations = [earlier | declared for earlier in declarations_of(op, function)] or [declared]
    for declaration in declarations:
        with_signature(scope_of(known, declaration), known, function)
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    if limits is not None and limits not in PROFILES:
        raise unknown("limits", limits, PROFILES)
    if min(cases, timeout, 1 if seconds is None else seconds) <= 0:
        raise UsageError("cases, seconds and timeout must be above zero")

    least = Severity.named(fail_on)

    name = getattr(function, "__qualname__", type(function).__name__).replace(".<locals>", "")
    backend = Parcel.of(PREFIX + name, (known, function, declarations), getattr(function, "__module__", None))
    nursery, settings = shared_nursery(), Settings(limits, sanitize=sanitize)
    nursery.lines_left = MOST_LINES
    with floating_point.default_mode(), interrupts.never_lost(), tempfile.TemporaryDirectory() as scratch:
        folder = Path(corpus or scratch)
        replayed = _replayed(Corpus(folder), op, backend, timeout, nursery)
        plan = Plan([backend], folder, seed, [op], (), cases, seconds, 1, size, timeout, settings, fail_on=least)
        (campaign := Campaign(plan)).run(functools.partial(Worker, nursery))
    report = campaign.report
    if report.interrupted:
        raise KeyboardInterrupt
    findings = {f.stored.path: f for f in (*replayed.findings, *report.findings) if report.fails(f)}
    if findings := dict(sorted(findings.items(), key=lambda pair: -pair[1].severity)):
        texts = [wording.whole(f) + f"\n  saved as {path}" * bool(corpus) for path, f in findings.items()]
        raise AssertionError(printable("\n\n".join(texts)))
    if problems := replayed.problems + report.problems:
        raise UsageError(printable("; ".join(problems)))
    if not report.total("passed", "failed"):
        raise AssertionError(printable(report.why_none_was_judged))
    if untested := report.untested:
        raise AssertionError(printable(f"{op} is untested: {untested[0].why}"))


def _replayed(corpus: Corpus, op: str, backend: Parcel, timeout: float, nursery: Nursery) -> Report:
    report = Report()
    with Replayer(nursery, timeout) as replayer:
        for stored in corpus.read()[0]:
            if (finding := stored.entry.finding) and (finding.backend, finding.cause.op) == (backend, op):
                replayer.replay(stored, [backend], report)
    return report
