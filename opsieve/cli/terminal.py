"""Progress, findings and summaries, for a person."""

import itertools
import threading
from collections import Counter
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from opsieve.cli.printing import complain, out, say, table
from opsieve.corpus.causes import Severity
from opsieve.corpus.store import Stored
from opsieve.fuzz.campaign.report import COLUMNS, JUDGED, RARE_COLUMNS, Report
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports import outline, wording

_MOST_DETAILED = 12  # ops that each get a row and their axes' lengths; the JSON report has those of all
_FIRST_WAITS, _PLAIN_INTERVAL = (3.0, 3.0), 10.0  # seconds between progress lines, when there is no terminal


def show_stored(stored: Stored) -> None:
    for line in wording.call_lines(stored.entry):
        say(line, "cyan")


def show_finding(reported: Reported, fails: bool = True) -> None:
    stored, is_wrong = reported.stored, reported.severity == Severity.WRONG
    if acceptance := reported.acceptance:
        say(f"accepted {stored.id} on {reported.backend}: {acceptance.reason}", "yellow")
        return
    say(f"\n{'FAILED' if fails else 'noted'} {wording.headline(reported)}", "bold red" if is_wrong else "bold yellow")
    for line in wording.account(reported):
        say(line, "cyan" if line.startswith("    ") else "")
    if is_wrong:
        say(f"  replay: {outline.replay_command(reported)}\n")


def _is_urgent(reported: Reported) -> bool:
    """Such a finding is shown as it comes. The others wait, so that the output leads with the worst."""
    return reported.severity == Severity.WRONG and not reported.acceptance


def _show_ranking(report: Report) -> None:
    """A line for each finding. An accepted case of a replay has had its own."""
    for each in outline.new(report) if report.seed is None else report.in_order:
        size = wording.error_size(each.failure.error)
        about = "; ".join(filter(None, ["accepted" * bool(each.acceptance), outline.spoiled(report, each), size]))
        say(f"{each.severity!s:8}{each.stored.id} on {each.backend}: {about}".removesuffix(": "))


def _unjudged(counts: Counter[str]) -> str:
    return f"{counts['unjudged'] / (counts['elements'] or 1):.2%}"


def _show_counts(report: Report) -> None:
    """A row for each op. Of many ops, only those that need attention get one, and a line sums up all."""
    are_many = len(report.counts) > _MOST_DETAILED
    shown = sorted(report.counts.keys() & outline.needing_attention(report) if are_many else report.counts)
    if shown:
        columns = [*COLUMNS, *filter(report.total, RARE_COLUMNS)]
        numeric, by_op = [*columns, "unjudged"], [(op, report.counts[op]) for op in shown]
        rows = [[op, *(f"{counts[column]:,}" for column in columns), _unjudged(counts)] for op, counts in by_op]
        table(["op", *numeric], rows, numeric)
    if are_many:
        total = sum(report.counts.values(), Counter[str]())
        say(f"cases of all {len(report.counts):,} ops: {outline.outcomes(total)}")
        if total["unjudged"]:
            say(f"{_unjudged(total)} of the output elements could not be judged")
        if hidden := len(report.counts) - len(shown):
            say(f"--json or --html gives the counts of the {wording.counted(hidden, 'op')} not listed here")


def show_summary(report: Report) -> None:
    lesser = [reported for reported in outline.new(report) if not _is_urgent(reported)]
    for reported in lesser:
        show_finding(reported, report.fails(reported))
    if lesser:
        say(f"\nreplay{' (for the first of these)' * bool(lesser[1:])}: {outline.replay_command(lesser[0])}\n")
    for reported in outline.accepted(report):
        show_finding(reported)
    if report.total():
        _show_counts(report)
    for line in outline.tried(report) if len(report.tallies) <= _MOST_DETAILED else ():
        say(line)
    for warning in outline.warnings(report):
        say(warning, "yellow")
    for line in outline.untested(report):
        say(line, "red")
    for stored, backend in report.now_passing:
        revoke = "run `opsieve corpus accept --revoke` on it, so that it must pass from now on"
        say(f"{stored.id} is accepted but now passes on {backend}; {revoke}", "green")
    _show_ranking(report)
    new, accepted, untested = len(outline.new(report)), len(outline.accepted(report)), len(report.untested)
    found = f"{new or 'no'} finding{'s' * (new != 1)}" + f", {accepted} accepted" * bool(accepted)
    found += f", {wording.counted(untested, 'op')} untested" * bool(untested)
    line = f"{'Interrupted after ' * report.interrupted}{report.total():,} cases in {report.seconds:.1f} s: {found}"
    say(line, "bold red" if report.status else "bold green")
    for problem in report.problems:
        complain(problem)
    if report.status == 2 and not report.problems:
        names = ", ".join(dict.fromkeys(op for _, op, _ in report.untested))
        complain(f"the run did not test {names}" if report.total(*JUDGED) else report.why_none_was_judged)


class Display:
    """Shows a report while it fills: a bar on a terminal, and each gross finding as it comes."""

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
                if _is_urgent(reported):
                    show_finding(reported)
        if out.is_terminal:
            total = None if fraction is None else 1
            self._bar.update(self._task, description=self._line, total=total, completed=fraction or 0)

    @property
    def _line(self) -> str:
        waiting = [each for each in list(self._report.findings) if not (_is_urgent(each) or each.acceptance)]
        line = f"{wording.counted(self._report.total(), 'case')}, {self._report.total('failed'):,} failed"
        return f"{line} ({wording.counted(len(waiting), 'less severe finding')}, shown at the end)" if waiting else line

    def _tick(self) -> None:
        """By the clock, so that a long build or a hang is not silence."""
        waits = itertools.chain(_FIRST_WAITS, itertools.repeat(_PLAIN_INTERVAL))
        while not self._ended.wait(next(waits)):
            with self._printing:
                if not self._ended.is_set():
                    say(f"{self._line} after {self._report.seconds:.0f} s")
