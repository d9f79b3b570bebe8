"""The report for programs. docs/commands.md lists its keys."""

import json
import math
from collections import Counter
from typing import Any

from opsieve.corpus.causes import in_words
from opsieve.fuzz.campaign.report import COLUMNS, RARE_COLUMNS, Report
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports import outline, wording

_COLUMNS = (
    *COLUMNS,
    *RARE_COLUMNS,
    "excused",
    "on_host",
    "gradients",
    "elements",
    "unjudged",
)  # the last two count elements


def render(report: Report) -> str:
    return json.dumps(_document(report), indent=2) + "\n"


def _document(report: Report) -> dict[str, Any]:
    return {
        "version": 1,
        "seed": report.seed,
        "cases": report.total(),
        "seconds": round(report.seconds, 3),
        "interrupted": report.interrupted,
        "ops": {op: _counts(counts) for op, counts in sorted(report.counts.items())},
        "axes": [
            {"backend": b, "op": op, "lengths": outline.axes(tally)}
            for (b, op), tally in sorted(report.tallies.items())
        ],
        "untested": [untested._asdict() for untested in report.untested],
        "lacking": report.lacking,
        "findings": [_finding(report, finding) for finding in report.in_order],
        "now_passing": [{"id": s.id, "backend": backend, "case": str(s.path)} for s, backend in report.now_passing],
        "fail_on": str(report.fail_on),
        "tolerances": report.tolerances,
        "notes": report.notes,
        "gradients_not_checked": report.without_gradients,
        "not_sent": report.not_sent,
        "unlisted_disputes": report.disputes,
        "problems": report.problems,
    }


def _counts(counts: Counter[str]) -> dict[str, int]:
    return {column: counts[column] for column in _COLUMNS} | {"compared": counts["elements"] - counts["unjudged"]}


def _finding(report: Report, reported: Reported) -> dict[str, Any]:
    entry, error = reported.stored.entry, reported.failure.error
    sizes = error and {
        key: size if math.isfinite(size) else None for key, size in zip(("ulps", "relative"), error, strict=False)
    }
    return {
        "id": reported.stored.id,
        "op": reported.op,
        "backend": reported.backend,
        "kind": reported.kind,
        "severity": str(reported.severity),
        **({"error": sizes} if sizes else {}),
        "refused": reported.failure.is_refusal,
        "spoiled": 1 if report.seed is None else report.spoiled[reported.key],
        "accepted": reported.acceptance is not None,
        "case": str(reported.stored.path),
        "elements": entry.case.elements,
        "calls": len(entry.case.calls),
        "message": reported.failure.message,
        "needs": in_words(entry.finding.cause.needs) if entry.finding else [],
        "facts": wording.facts(entry.finding) if entry.finding else [],
        "declaration": entry.finding.declaration or None if entry.finding else None,
        "rate": entry.finding.rate if entry.finding else 1.0,
        "minimized": bool(entry.finding and entry.finding.minimized),
    }
