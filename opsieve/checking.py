"""`opsieve.check`: fuzzing from inside a test."""

import tempfile
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from opsieve.backends.declaration import Declaration, contract_of, op_for, with_signature
from opsieve.backends.kernel import declarations_of, register
from opsieve.backends.limits import PROFILES
from opsieve.backends.pickled import PickledKernel, is_opening
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Corpus
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.errors import UsageError, printable, unknown
from opsieve.fuzz import interrupts
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.campaign.replay import Replayer
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.campaign.run import MOST_LINES, Campaign
from opsieve.fuzz.execute.forked.fork_server import ForkServer, shared_fork_server
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.generate.sizes import SIZES
from opsieve.fuzz.judge import floating_point
from opsieve.reports import wording

PREFIX = "check:"  # of the name that the corpus knows such a function by


def check(
    op: str | Callable[..., Any],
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
    size, marked = size or ("small" if sanitize else "mixed"), declarations_of(op, function)
    known, declared = (marked[0][0], declared) if marked and "example" not in declared else op_for(op, declared)
    declarations = [earlier | declared for _, earlier in marked] or [declared]
    op = (register(known) if known.traced else known).name
    for declaration in declarations:
        with_signature(contract_of(known, declaration), known, function)
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    if limits is not None and limits not in PROFILES:
        raise unknown("limits", limits, PROFILES)
    if min(cases, timeout, 1 if seconds is None else seconds) <= 0:
        raise UsageError("cases, seconds and timeout must be above zero")

    least = Severity.named(fail_on)

    name = getattr(function, "__qualname__", type(function).__name__).replace(".<locals>", "")
    backend = PickledKernel.of(PREFIX + name, (known, function, declarations), getattr(function, "__module__", None))
    fork_server, settings = shared_fork_server(), Settings(limits, sanitize=sanitize)
    fork_server.lines_left = MOST_LINES
    with floating_point.default_mode(), interrupts.never_lost(), tempfile.TemporaryDirectory() as scratch:
        folder = Path(corpus or scratch)
        replayed = _replayed(Corpus(folder), op, backend, timeout, fork_server)
        plan = Plan([backend], folder, seed, [op], (), cases, seconds, 1, size, timeout, settings, fail_on=least)
        (campaign := Campaign(plan)).run(partial(Worker, fork_server))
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


def _replayed(corpus: Corpus, op: str, backend: PickledKernel, timeout: float, fork_server: ForkServer) -> Report:
    report = Report()
    with Replayer(partial(Worker, fork_server), timeout) as replayer:
        for stored in corpus.read()[0]:
            if (finding := stored.entry.finding) and (finding.backend, finding.cause.op) == (backend, op):
                replayer.replay(stored, [backend], report)
    return report
