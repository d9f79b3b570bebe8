"""A job summary for GitHub. Text that is not ours stands only in code, where no markup is read."""

import itertools
import re
from collections.abc import Iterator, Sequence

from opsieve.errors import printable
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.judge.verdict import OUTCOMES
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports import matrix, outline, wording

# GitHub drops a step's summary of over 1 MiB. These add up to under half, so a step can append two reports.
_MOST_BYTES = {
    "Errors": 30_000,
    "New findings": 250_000,
    "Accepted findings": 60_000,
    "Now passing": 30_000,
    "Notes": 20_000,
    "Ops": 120_000,
}
_MOST_INLINE, _MOST_FENCED = 500, 6000  # characters
_MOST_UNFOLDED = 20  # rows of a table


def render(report: Report) -> str:
    sections = {
        "Errors": [f"- {_code(error)}" for error in outline.errors(report)],
        "New findings": [_finding(report, reported) for reported in outline.new(report)],
        "Accepted findings": [
            f"- {_code(wording.headline(reported))}: {_code(acceptance.reason)} {outline.spoiled(report, reported)}"
            for reported in report.in_order
            if (acceptance := reported.acceptance)
        ],
        "Now passing": [f"- {_code(stored.id)} on {_code(backend)}" for stored, backend in report.now_passing],
        "Notes": [f"- {_code(note)}" for note in outline.notes(report)],
        "Ops": [_table(report, backend, rows) for backend, rows in matrix.rows(report).items()],
    }
    mark = "❌" if report.status else "✅"
    lines = [f"## {mark} {outline.command(report)}: {outline.title(report)}", "", " · ".join(outline.figures(report))]
    for heading, blocks in sections.items():
        if blocks:
            lines += ["", f"### {heading}", "", *_within(_MOST_BYTES[heading], blocks)]
    return "\n".join(lines).rstrip() + "\n\n"


def _within(most: int, blocks: Sequence[str]) -> Iterator[str]:
    sizes = itertools.accumulate(len(block.encode()) + 1 for block in blocks)
    fitting = sum(size <= most for size in sizes)
    yield from blocks[:fitting]
    if fitting < len(blocks):
        yield f"\n… and {len(blocks) - fitting:,} more, which `--html` shows."


def _finding(report: Report, reported: Reported) -> str:
    text = _clipped(printable(outline.account(report, reported)), _MOST_FENCED)
    fence = _ticks(text).ljust(3, "`")
    return f"#### {_code(wording.headline(reported))}\n\n{fence}text\n{text}\n{fence}\n"


def _table(report: Report, backend: str, rows: Sequence[matrix.Row]) -> str:
    """A bar ends a cell even in code, so the only text in one is an op's name, which is an identifier."""
    shown = [outcome for outcome in OUTCOMES if outcome in OUTCOMES[:2] or any(row.total[outcome] for row in rows)]
    cells = [["op", *shown, "bound used"], [":--", *["--:"] * (len(shown) + 1)]]
    for row in rows:
        counts = [f"{row.total[outcome]:,}" for outcome in shown]
        cells.append([_code(row.op), *counts, outline.percent(row.tally.bound_used)])
    table = "\n".join(f"| {' | '.join(line)} |" for line in cells)
    if len(rows) > _MOST_UNFOLDED:
        table = f"<details><summary>{len(rows):,} ops</summary>\n\n{table}\n\n</details>"
    return f"{_code(backend)} on {_code(report.devices.get(backend, 'an unknown device'))}\n\n{table}\n"


def _code(text: str) -> str:
    text = _clipped(printable(text).replace("\n", r"\n"), _MOST_INLINE)
    padding = " " * (not text or "`" in text)
    return f"{_ticks(text)}{padding}{text}{padding}{_ticks(text)}"


def _ticks(text: str) -> str:
    """More backticks than any run in the text."""
    return max(re.findall("`+", text), default="") + "`"


def _clipped(text: str, most: int) -> str:
    """Keeps both ends: a finding has its cause last."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
