"""The report for programs. docs/commands.md lists its keys."""

import json
from collections import Counter
from typing import Any

from opsieve.fuzz.report import COLUMNS, RARE_COLUMNS, Report, Reported

_COLUMNS = (
    *COLUMNS,
    *RARE_COLUMNS,
    "excused",
    "on_host",
    "elements",
    "unjudged",
)  # the last two count elements, not cases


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
        "untested": [untested._asdict() for untested in report.untested],
        "lacking": report.lacking,
        "findings": [_finding(finding) for finding in report.in_order],
        "now_passing": [{"id": s.id, "backend": backend, "case": str(s.path)} for s, backend in report.now_passing],
        "not_sent": report.not_sent,
        "unlisted_disputes": report.disputes,
        "problems": report.problems,
    }


def _counts(counts: Counter[str]) -> dict[str, int]:
    return {column: counts[column] for column in _COLUMNS} | {"compared": counts["elements"] - counts["unjudged"]}


def _finding(reported: Reported) -> dict[str, Any]:
    entry = reported.stored.entry
    return {
        "id": reported.stored.id,
        "op": reported.op,
        "backend": reported.backend,
        "kind": reported.kind,
        "accepted": reported.acceptance is not None,
        "case": str(reported.stored.path),
        "elements": entry.case.elements,
        "calls": len(entry.case.calls),
        "message": reported.failure.message,
        "needs": sorted(entry.finding.cause.needs) if entry.finding else [],
        "facts": list(entry.finding.facts.told) if entry.finding and entry.finding.facts else [],
        "rate": entry.finding.rate if entry.finding else 1.0,
        "minimized": bool(entry.finding and entry.finding.minimized),
    }
