"""The part of migrating a finding of format 3 or older that takes a run of the backend. The file stays as it is."""

from dataclasses import replace

from opsieve.corpus.entry import Entry
from opsieve.fuzz.triage.diagnosis.diagnoser import Diagnoser


def completed(entry: Entry, diagnoser: Diagnoser) -> Entry:
    """With a severity. The diagnoser is of the entry's case, which still fails."""
    finding = entry.finding
    assert finding
    # The minimizer of those releases could shrink a gross error into a small one.
    cause = replace(finding.cause, severity=diagnoser.worst_severity())
    if finding.minimized and finding.facts is None:  # format 1, whose minimizer left needs that are none
        cause = replace(cause, needs=diagnoser.minimize().cause.needs)
    return replace(entry, finding=replace(finding, cause=cause))
