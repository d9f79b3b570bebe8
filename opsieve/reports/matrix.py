"""What came of each op on each backend, dtype by dtype."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from opsieve.case import dtypes
from opsieve.fuzz.campaign.report import Report, Tally
from opsieve.fuzz.execute.combinations import UNKNOWN
from opsieve.fuzz.triage.reported import Reported
from opsieve.reference import ops

_IN_ORDER = sorted(dtypes.KNOWN, key=lambda d: (-dtypes.FORMATS[d].category, d.itemsize, d.kind != "u"))

# A cell is of the first kind that any of its cases has.
KINDS = {
    "failed": "failed",
    "passed": "passed",
    "compiled": "compiled only",
    "undecided": "undecided",
    "unsupported": "unsupported",
    "skipped": "skipped",
    "untried": "never tried",
    "untaken": "not a dtype of the op",
}


@dataclass(frozen=True)
class Row:
    op: str
    tally: Tally
    findings: list[Reported]

    @property
    def total(self) -> Counter[str]:
        return self.tally.total

    @property
    def new(self) -> list[Reported]:
        return [reported for reported in self.findings if not reported.acceptance]

    def counts(self, dtype: str) -> Counter[str]:
        return self.tally.dtypes.get(dtype, Counter())

    def kind(self, dtype: str) -> str:
        is_taken = dtype in [each.name for each in ops.named(self.op).every_dtype]
        return next((kind for kind in KINDS if self.counts(dtype)[kind]), "untried" if is_taken else "untaken")


def rows(report: Report) -> dict[str, list[Row]]:
    """By backend. Ops with the worst findings come first."""
    findings, found = defaultdict(list), defaultdict(list)
    for reported in report.findings:
        findings[reported.backend, reported.op].append(reported)
    for (backend, op), tally in report.tallies.items():
        found[backend].append(Row(op, tally, findings[backend, op]))
    return {name: sorted(found[name], key=_place) for name in found}


def _place(row: Row) -> tuple[int, bool, str]:
    return -max((reported.severity for reported in row.new), default=0), not row.findings, row.op


def columns(report: Report) -> list[str]:
    met = {name for tally in report.tallies.values() for name, counts in tally.dtypes.items() if counts}
    return [d.name for d in _IN_ORDER if d in dtypes.ALL or d.name in met] + [UNKNOWN.dtype] * (UNKNOWN.dtype in met)
