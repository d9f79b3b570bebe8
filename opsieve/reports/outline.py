"""What the reports for people all say, whatever their markup."""

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator

from opsieve.fuzz import wording
from opsieve.fuzz.report import JUDGED, Report, Reported
from opsieve.fuzz.verdict import OUTCOMES
from opsieve.reference.op import is_catalogued


def visible(text: object) -> str:
    """Stricter than a terminal needs: bidi overrides, zero widths and what XML forbids are spelled out too."""
    return re.sub(r"[^\n\t -~]", lambda match: match[0] if match[0].isprintable() else ascii(match[0])[1:-1], str(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def command(report: Report) -> str:
    return "opsieve replay" if report.seed is None else "opsieve fuzz"


def new(report: Report) -> list[Reported]:
    return [reported for reported in report.in_order if not reported.acceptance]


def accepted(report: Report) -> list[Reported]:
    return [reported for reported in report.in_order if reported.acceptance]


def errors(report: Report) -> list[str]:
    """Each reason, other than a finding, for an exit status that is not 0."""
    if report.interrupted:
        return [*report.problems, "the run was interrupted"]
    return report.problems or [report.why_none_was_judged] * (report.status == 2)


def title(report: Report) -> str:
    counts = {"new finding": len(new(report)), "error": len(errors(report))}
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count) or "No new findings"


def figures(report: Report) -> list[str]:
    return [
        counted(report.total(), "case"),
        counted(len({op for _, op in report.tallies}), "op"),
        f"{report.seconds:,.1f} s",
        *([] if report.seed is None else [f"seed {report.seed}"]),
        f"exit status {report.status}",
    ]


def notes(report: Report) -> Iterator[str]:
    """What the counts alone would hide."""
    for op, counts in sorted(report.counts.items()):
        if report.seed is not None and op in report.declined and not any(counts[outcome] for outcome in JUDGED):
            yield f"{op}: no case was judged: {report.declined[op]}"
        if counts["on_host"]:
            yield f"{op}: {counted(counts['on_host'], 'case')} launched no kernel, and ran in host code"
    for op, keywords in sorted(report.not_sent.items()):
        yield f"{op}: never sent {', '.join(keywords)}, which the kernel lacks"
    for op, dispute in report.disputes.items():
        if is_catalogued(op):  # for another op, it is among the problems
            yield f"{op}: the two references disagree, so no backend is blamed: {dispute}"
    if compiled := report.total("compiled"):
        yield f"{counted(compiled, 'case')} compiled only: the launches are within limits, and no value was checked"


def outcomes(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "never tried"


def percent(share: float | None) -> str:
    return "" if share is None else "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def replay_command(reported: Reported) -> str:
    return shlex.join(["opsieve", "replay", str(reported.stored.path), "--backend", reported.backend])


def account(reported: Reported) -> str:
    """As in the terminal, less the headline."""
    lines = [*wording.call_lines(reported.stored.entry), *wording.failure_lines(reported)]
    return textwrap.dedent("\n".join([*lines, f"  replay: {replay_command(reported)}"]))
