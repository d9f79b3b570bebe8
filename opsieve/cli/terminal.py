"""Progress, findings and summaries, for a person."""

import itertools
import shlex
import threading
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from opsieve.cli.printing import complain, out, say, table
from opsieve.corpus.store import Stored
from opsieve.fuzz import wording
from opsieve.fuzz.report import COLUMNS, JUDGED, RARE_COLUMNS, Report, Reported
from opsieve.reports import outline

_FIRST_WAITS, _PLAIN_INTERVAL = (3.0, 3.0), 10.0  # seconds between progress lines, when there is no terminal


def show_stored(stored: Stored) -> None:
    for line in wording.call_lines(stored.entry):
        say(line, "cyan")


def show_finding(reported: Reported) -> None:
    stored = reported.stored
    if acceptance := reported.acceptance:
        say(f"accepted {stored.id} on {reported.backend}: {acceptance.reason}", "yellow")
        return
    say(f"\nFAILED {wording.headline(reported)}", "bold red")
    show_stored(stored)
    say("\n".join(wording.failure_lines(reported)))
    say(f"  replay: {shlex.join(['opsieve', 'replay', str(stored.path), '--backend', reported.backend])}\n")


def show_summary(report: Report) -> None:
    if report.total():
        columns = [*COLUMNS, *filter(report.total, RARE_COLUMNS)]
        rows = [
            [
                op,
                *(f"{counts[column]:,}" for column in columns),
                f"{counts['unjudged'] / (counts['elements'] or 1):.2%}",
            ]
            for op, counts in sorted(report.counts.items())
        ]
        numeric = [*columns, "unjudged"]
        table(["op", *numeric], rows, numeric)
    for warning in outline.warnings(report):
        say(warning, "yellow")
    for line in outline.untested(report):
        say(line, "red")
    for stored, backend in report.now_passing:
        say(
            f"{stored.id} is accepted but now passes on {backend}; `opsieve corpus accept --revoke` ends that",
            "green",
        )
    new = sum(not finding.acceptance for finding in report.findings)
    accepted = len(report.findings) - new
    say(
        f"{'Interrupted after ' * report.interrupted}{report.total():,} cases in {report.seconds:.1f} s: "
        f"{new or 'no'} finding{'s' * (new != 1)}{f', {accepted} accepted' * bool(accepted)}"
        + f", {outline.counted(len(report.untested), 'op')} untested"
        * bool(report.untested),
        "bold red" if report.status else "bold green",
    )
    for problem in report.problems:
        complain(problem)
    if report.status == 2 and not report.problems:
        names = ", ".join(dict.fromkeys(op for _, op, _ in report.untested))
        complain(f"the run did not test {names}" if report.total(*JUDGED) else report.why_none_was_judged)


class Display:
    """Shows a report while it fills: a bar on a terminal, and each finding as it comes."""

    def __init__(self, report: Report) -> None:
        self._report, self._shown, self._ended = report, 0, threading.Event()
        self._printing = threading.Lock()
        columns = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._bar = Progress(*columns, console=out, transient=True, disable=not out.is_terminal)
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        if out.is_terminal:
            self._bar.start()
        else:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if out.is_terminal:
            self._bar.stop()
        self.update(None)

    def update(self, fraction: float | None) -> None:
        with self._printing:
            for reported in self._report.findings[self._shown :]:
                self._shown += 1
                show_finding(reported)
        if out.is_terminal:
            total = None if fraction is None else 1
            self._bar.update(self._task, description=self._line, total=total, completed=fraction or 0)

    @property
    def _line(self) -> str:
        return f"{self._report.total():,} cases, {self._report.total('failed'):,} failed"

    def _tick(self) -> None:
        """By the clock, so that a long build or a hang is not silence."""
        waits = itertools.chain(_FIRST_WAITS, itertools.repeat(_PLAIN_INTERVAL))
        while not self._ended.wait(next(waits)):
            with self._printing:
                if not self._ended.is_set():
                    say(f"{self._line} after {self._report.seconds:.0f} s")
