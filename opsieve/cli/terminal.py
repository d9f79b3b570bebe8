"""Progress, findings and summaries, for a person."""

import re
import shlex
import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Stored
from opsieve.fuzz.report import COLUMNS, Report, Reported
from opsieve.fuzz.text import show_array, show_case

_PLAIN_INTERVAL = 10.0  # seconds between progress lines when there is no terminal

out, err = Console(soft_wrap=True), Console(stderr=True, soft_wrap=True)


def plain(text: object, style: str = "") -> Text:
    """Text from kernels and files stays text: no markup, and control characters spelled out."""
    return Text(
        re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text)),
        style,
    )


def say(text: object = "", style: str = "") -> None:
    out.print(plain(text, style))


def complain(problem: object) -> None:
    err.print(plain("opsieve: " + " ".join(str(problem).splitlines()), "red"))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    grid = Table(box=None, pad_edge=False)
    for header in headers:
        grid.add_column(header, justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    # In a pipe, a row is one line however long.
    (out if out.is_terminal else Console(width=10_000)).print(grid)


def show_stored(stored: Stored) -> None:
    for line in show_case(stored.entry.case):
        say(f"    {line}", "cyan")
    changed = {name: value for name, value in vars(stored.entry.settings).items() if value != getattr(Settings, name)}
    if changed:
        say("    with " + " ".join(f"--{name} {value}".removesuffix(" True") for name, value in changed.items()))


def show_finding(reported: Reported) -> None:
    stored, failure, finding = reported.stored, reported.failure, reported.stored.entry.finding
    if acceptance := reported.acceptance:
        say(f"accepted {stored.id} on {reported.backend}: {acceptance.reason}", "yellow")
        return
    say(f"\nFAILED {reported.op} on {reported.backend}: {failure.kind} ({stored.id})", "bold red")
    show_stored(stored)
    if failure.shown:
        say(f"  expected {show_array(failure.shown[0])}\n  got      {show_array(failure.shown[1])}")
    say("  " + failure.message.replace("\n", "\n  "))
    if finding and not finding.minimized:
        say("  not fully minimized; `opsieve minimize` goes on from here")
    elif finding and finding.cause.needs:
        say(f"  needs: {'; '.join(sorted(finding.cause.needs))}")
    say(f"  replay: {shlex.join(['opsieve', 'replay', str(stored.path), '--backend', reported.backend])}\n")


def show_summary(report: Report) -> None:
    if report.total():
        rows = [
            [
                op,
                *(f"{counts[column]:,}" for column in COLUMNS),
                f"{counts['unjudged'] / (counts['elements'] or 1):.2%}",
            ]
            for op, counts in sorted(report.counts.items())
        ]
        numeric = [*COLUMNS, "unjudged"]
        table(["op", *numeric], rows, numeric)
    for op, dispute in report.disputes.items():
        say(
            f"{op}: the two references disagree, so no backend is blamed; please report this: {dispute}",
            "yellow",
        )
    for stored, backend in report.now_passing:
        say(
            f"{stored.id} is accepted but now passes on {backend}; `opsieve corpus accept --revoke` ends that",
            "green",
        )
    new = sum(not finding.acceptance for finding in report.findings)
    accepted = len(report.findings) - new
    say(
        f"{'Interrupted after ' * report.interrupted}{report.total():,} cases in {report.seconds:.1f} s: "
        f"{new or 'no'} finding{'s' * (new != 1)}{f', {accepted} accepted' * bool(accepted)}",
        "bold red" if report.status else "bold green",
    )
    for problem in report.problems:
        complain(problem)
    if not (report.total("passed", "failed") or report.problems or report.interrupted):
        reasons = dict.fromkeys(reason for reason in report.declined.values() if reason)
        complain("no case was judged" + (f": {next(iter(reasons))}" if reasons else ""))


class Display:
    """Shows a report while it fills: a bar on a terminal, and each finding as it comes."""

    def __init__(self, report: Report) -> None:
        self._report, self._shown, self._said_at = report, 0, time.monotonic()
        columns = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._bar = Progress(*columns, console=out, transient=True, disable=not out.is_terminal)
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        if out.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if out.is_terminal:
            self._bar.stop()
        self.update(None)

    def update(self, fraction: float | None) -> None:
        report = self._report
        for reported in report.findings[self._shown :]:
            self._shown += 1
            show_finding(reported)
        line = f"{report.total():,} cases, {report.total('failed'):,} failed"
        self._bar.update(self._task, description=line, total=None if fraction is None else 1, completed=fraction or 0)
        if not out.is_terminal and time.monotonic() - self._said_at > _PLAIN_INTERVAL:
            self._said_at = time.monotonic()
            say(f"{line} after {report.seconds:.0f} s")
