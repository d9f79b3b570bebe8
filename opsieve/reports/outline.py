"""What the reports for people all say, whatever their markup."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from opsieve.fuzz.campaign.report import NOT_JUDGED, Report, Tally
from opsieve.fuzz.judge.verdict import OUTCOMES
from opsieve.fuzz.triage.reported import Reported
from opsieve.reference.op import OPS, is_catalogued
from opsieve.reports import wording
from opsieve.reports.wording import counted

_MOST_NAMED = 6  # ops in one line


def command(report: Report) -> str:
    return "opsieve replay" if report.seed is None else "opsieve fuzz"


def new(report: Report) -> list[Reported]:
    return [reported for reported in report.in_order if not reported.acceptance]


def accepted(report: Report) -> list[Reported]:
    return [reported for reported in report.in_order if reported.acceptance]


def errors(report: Report) -> list[str]:
    """Each reason, other than a finding, for an exit status that is not 0."""
    if report.interrupted:
        return [*report.problems, "the run was interrupted", *untested(report)]
    return [*report.problems, *untested(report)] or [report.why_none_was_judged] * (report.status == 2)


def untested(report: Report) -> list[str]:
    """A line for all the ops of a backend that share a reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for backend, op, why in report.untested:
        groups.setdefault((backend, why), []).append(op)
    return [f"untested: {', '.join(ops)} on {backend}: {why}" for (backend, why), ops in groups.items()]


def title(report: Report) -> str:
    found, failed = new(report), errors(report)
    parts = [f"{counted(len(found), 'new finding')} ({severities(found)})"] * bool(found)
    return ", ".join(parts + [counted(len(failed), "error")] * bool(failed)) or "No new findings"


def severities(findings: Sequence[Reported]) -> str:
    counts = Counter(reported.severity for reported in findings)
    return ", ".join(f"{counts[severity]:,} {severity}" for severity in sorted(counts, reverse=True))


def spoiled(report: Report, reported: Reported) -> str:
    """Empty in a replay, where each finding is one case."""
    if report.seed is None:
        return ""
    count = report.spoiled[reported.key]
    return f"made {counted(count, 'case')} fail" if count else "seen only while another failure was examined"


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
    for op, keywords in sorted(report.not_sent.items()):
        yield f"{op}: these keywords were never sent, since the kernel does not take them: {', '.join(keywords)}"
    yield from warnings(report)


def warnings(report: Report) -> Iterator[str]:
    """The notes that are known only at the end of a run."""
    yield from report.notes
    for op, (rtol, atol) in sorted(report.tolerances.items()):
        yield f"{op}: every bound was widened by its declared tolerance, rtol={rtol:g} and atol={atol:g}"
    if unasked := report.without_gradients:
        yield f"the gradients of {_named(unasked)} were not checked; pass --grad or declare grad=True to check them"
    if none := sorted(
        op for op in report.with_gradients if report.counts[op]["passed"] and not report.counts[op]["gradients"]
    ):
        yield f"no case of {', '.join(none)} had a gradient to check"
    if waived := [reported for reported in new(report) if not report.fails(reported)]:
        yield f"--fail-on {report.fail_on} lets {counted(len(waived), 'finding')} pass ({severities(waived)})"
    lacking = report.lacking
    said = {(b, op) for b, op, _ in report.untested} | {(b, op) for b, ops in lacking.items() for op in ops}
    for backend, ops in lacking.items():
        yield f"{backend} lacks {counted(len(ops), 'op')}, so these are untested: {', '.join(ops)}"
    for (backend, op), tally in sorted(report.tallies.items()):
        total = tally.total
        if total["failed"] > 0.9 * total.total() > 9 and op in OPS and (traced := OPS[op].traced) and traced.advice:
            yield f"{op} on {backend} fails in nearly every case. {traced.advice}"
        if report.seed is not None and (backend, op) not in said and _is_mostly_untested(tally):
            left_out = {words: total[outcome] for outcome, words in NOT_JUDGED.items() if total[outcome]}
            how = f"{sum(left_out.values()):,} of {total.total():,} cases were {' or '.join(left_out)}"
            yield f"{op} on {backend} was mostly not tested: {how}: {tally.reason}".removesuffix(": ")
    if excused := sorted(op for op, counts in report.counts.items() if counts["excused"]):
        cases = counted(report.total("excused"), "case")
        yield f"in {cases} of {_named(excused)}, a wrong answer was excused because torch gives the very same one"
    for op, counts in sorted(report.counts.items()):
        if counts["on_host"]:
            yield f"{op}: {counted(counts['on_host'], 'case')} launched no kernel, and ran in host code"
    for op, dispute in report.disputes.items():
        if is_catalogued(op):  # for another op, it is among the problems
            yield f"{op}: the two references disagree, so no backend is blamed; please report this: {dispute}"
    if compiled := report.total("compiled"):
        ops = sorted({op for (_, op), tally in report.tallies.items() if tally.total["compiled"]})
        yield (
            f"{counted(compiled, 'case')} compiled only: the launches are within limits, and no value was checked, "
            f"for {', '.join(ops)}"
        )


def _named(ops: Sequence[str]) -> str:
    return ", ".join(ops) if len(ops) <= _MOST_NAMED else counted(len(ops), "op")


def _is_mostly_untested(tally: Tally) -> bool:
    total = tally.total
    return 2 * sum(total[outcome] for outcome in NOT_JUDGED) > total.total()


def needing_attention(report: Report) -> set[str]:
    """The ops with a failure, with references that disagree, or of which little or nothing was tested."""
    lacking = {(backend, op) for backend, ops in report.lacking.items() for op in ops}  # one warning names them all
    return {
        *(op for op, counts in report.counts.items() if counts["failed"]),
        *(key[1] for key, tally in report.tallies.items() if key not in lacking and _is_mostly_untested(tally)),
        *(each.op for each in report.untested),
        *report.disputes,
    }


def axes(tally: Tally) -> dict[str, tuple[int, int]]:
    """The least and the greatest length that was judged, by named axis or by axis of the first tensor."""
    numbered = sorted(axis for axis in tally.axes if isinstance(axis, int))
    return {str(axis): tally.axes[axis] for axis in numbered or tally.axes}


def _on(axis: str) -> str:
    return "over all leading axes" if axis == "..." else f"on axis {axis}"


def tried(report: Report) -> Iterator[str]:
    for (backend, op), tally in sorted(report.tallies.items()) if report.seed is not None else ():
        ranges = [f"{low:,} to {high:,} {_on(axis)}" for axis, (low, high) in axes(tally).items()]
        yield from [f"{op} on {backend} was tried with lengths of {'; '.join(ranges)}"] * bool(ranges)


def outcomes(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]) or "never tried"


def percent(share: float | None) -> str:
    return "" if share is None else "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def replay_command(reported: Reported) -> str:
    return shlex.join(["opsieve", "replay", str(reported.stored.path), "--backend", reported.backend])


def account(report: Report, reported: Reported) -> str:
    """As in the terminal, less the headline."""
    ending = filter(None, [spoiled(report, reported), f"replay: {replay_command(reported)}"])
    return textwrap.dedent("\n".join([*wording.account(reported), *(f"  {line}" for line in ending)]))
