"""What an acceptance covers: the failure as it was seen, and nothing worse."""

import math

from opsieve.corpus.causes import Severity, is_death
from opsieve.corpus.entry import Acceptance, Error, Finding, Survey
from opsieve.fuzz.triage.causes import Symptom

_MARGIN = 2  # the factor by which an error may grow and still be about the same


def of_finding(finding: Finding, reason: str) -> Acceptance:
    cause = finding.cause
    return Acceptance(
        cause.kind, reason, cause.severity, finding.error, is_death(cause.kind, cause.detail), finding.survey
    )


def of_symptom(symptom: Symptom, reason: str, error: Error | None, survey: Survey | None) -> Acceptance:
    return Acceptance(symptom.failure.kind, reason, symptom.severity, error, symptom.failure.is_death, survey)


def objection(acceptance: Acceptance, symptom: Symptom, severity: Severity) -> str:
    """Why the acceptance does not cover this failure of its own case, or "" if it does."""
    failure, then = symptom.failure, acceptance.error
    # A race or a stray access shows on some runs only as the wrong value that it causes.
    if acceptance.kind not in (failure.kind, failure.underlying_kind, failure.signature[0]):
        return f"it was accepted as a failure of the kind {acceptance.kind}"
    if failure.is_death and not acceptance.died:
        return "it was accepted as an exception, and now the process dies"
    if acceptance.kind != failure.kind:
        return ""
    if acceptance.severity and severity > acceptance.severity:
        return f"it was accepted as {acceptance.severity}, and is now {severity}"
    if not then or not (now := failure.error) or failure.kind != "value":
        return ""
    if now.relative > _MARGIN * then.relative or now.ulps > _MARGIN * then.ulps:
        return f"it was accepted with a relative error of {then.relative:.2g}, which is now {now.relative:.2g}"
    if now.relative == math.inf and now.absolute > _MARGIN * then.absolute:
        return f"it was accepted with an error of {then.absolute:.2g}, which is now {now.absolute:.2g}"
    if now.elements > then.elements:
        return f"it was accepted with {then.elements:,} of its elements wrong, and now {now.elements:,} are"
    return ""
