"""The `finding` and `accepted` parts of a case file, between JSON values and their types."""

import math
import re
from typing import Any

from opsieve.corpus.causes import Cause, Severity, feature_with
from opsieve.corpus.contents import read_number
from opsieve.corpus.entry import Acceptance, Error, Facts, Finding, Survey, Variation
from opsieve.corpus.fields import Fields, checked
from opsieve.defaults import SIZE_CLASSES
from opsieve.errors import UsageError, unknown

_MARK = re.compile(r"\.\.|--|[a-z0-9E][a-z0-9]")
_MARKS_A_LINE = 40
_MOST_MARKS = 10_000


def write_finding(finding: Finding) -> dict[str, Any]:
    cause, facts = finding.cause, finding.facts
    return _given(
        backend=finding.backend,
        op=cause.op,
        kind=cause.kind,
        severity=cause.severity and str(cause.severity),
        refused=cause.is_refusal or None,
        detail=cause.detail,
        needs=sorted(need.key for need in cause.needs),
        message=finding.message,
        error=_write_error(finding.error),
        minimized=finding.minimized,
        found_with=dict(sorted(finding.found_with.items())),
        facts=facts and vars(facts) | {"told": list(facts.told), "passes": sorted(each.key for each in facts.passes)},
        declaration=finding.declaration or None,
        rate=finding.rate if finding.rate < 1 else None,
        survey=_write_survey(finding.survey),
    )


def write_acceptance(acceptance: Acceptance) -> dict[str, Any]:
    return _given(
        kind=acceptance.kind,
        reason=acceptance.reason,
        severity=acceptance.severity and str(acceptance.severity),
        error=_write_error(acceptance.error),
        died=acceptance.died or None,
        survey=_write_survey(acceptance.survey),
    )


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _write_error(error: Error | None) -> dict[str, Any] | None:
    return error and {key: size if math.isfinite(size) else None for key, size in error._asdict().items()}


def _write_survey(survey: Survey | None) -> dict[str, Any] | None:
    if not survey:
        return None
    lines = ["".join(survey.marks[at : at + _MARKS_A_LINE]) for at in range(0, len(survey.marks), _MARKS_A_LINE)]
    return vars(survey) | {"marks": lines}


def read_finding(value: Any) -> Finding:
    keys = "backend", "op", "kind", "severity", "refused", "detail", "needs", "message", "error", "minimized"
    fields = Fields(value, "'finding'", *keys, "found_with", "facts", "declaration", "rate", "survey")
    cause = Cause(
        fields.get("op", str),
        fields.get("kind", str),
        fields.get("detail", str, ""),
        frozenset(map(feature_with, fields.texts("needs"))),
        _read_severity(fields),
        fields.get("refused", bool, False),
    )
    rate = read_number(fields.get("rate", default=1), float, "'rate'")
    if not 0 < rate <= 1:
        raise UsageError("'rate' must be above 0, and at most 1")
    return Finding(
        fields.get("backend", str),
        cause,
        fields.get("message", str, ""),
        fields.get("minimized", bool, False),
        {key: checked(text, str, "each of 'found_with'") for key, text in fields.get("found_with", dict, {}).items()},
        _read_facts(fields.get("facts")) if "facts" in fields else None,
        rate,
        _read_error(fields),
        _read_survey(fields),
        fields.get("declaration", str, ""),
    )


def read_acceptance(value: Any) -> Acceptance:
    fields = Fields(value, "'accepted'", "kind", "reason", "severity", "error", "died", "survey")
    kind, reason, died = fields.get("kind", str), fields.get("reason", str), fields.get("died", bool, False)
    return Acceptance(kind, reason, _read_severity(fields), _read_error(fields), died, _read_survey(fields))


def _read_severity(fields: Fields) -> Severity | None:
    return Severity.named(fields.get("severity", str)) if "severity" in fields else None


def _read_facts(value: Any) -> Facts:
    fields = Fields(value, "'facts'", "told", "passes", "any_values", "only_at")
    passes = frozenset(Variation(*key.split(":", 2)) for key in fields.texts("passes"))
    return Facts(fields.texts("told"), passes, fields.get("any_values", bool, False), fields.get("only_at", str, ""))


def _read_error(outer: Fields) -> Error | None:
    if "error" not in outer:
        return None
    fields = Fields(outer.get("error"), "'error'", *Error._fields)
    ulps, relative = (read_number(fields.get(key, default="inf"), float, repr(key)) for key in ("ulps", "relative"))
    if not (ulps >= 0 and relative >= 0):
        raise UsageError("the sizes in 'error' must be zero or more")
    return Error(ulps, relative, fields.count("elements", 2**53))


def _read_survey(outer: Fields) -> Survey | None:
    if "survey" not in outer:
        return None
    fields = Fields(outer.get("survey"), "'survey'", "size", "digest", "marks")
    if (size := fields.get("size", str)) not in SIZE_CLASSES[:2]:
        raise unknown("size of a survey:", size, SIZE_CLASSES[:2])
    text = "".join(fields.texts("marks"))
    if len(text) > 2 * _MOST_MARKS or "".join(marks := _MARK.findall(text)) != text:
        raise UsageError("the 'marks' of the survey are damaged")
    return Survey(size, fields.get("digest", str), tuple(marks))
