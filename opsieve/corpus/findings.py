"""The `finding` and `accepted` parts of a case file, between JSON values and their types."""

import json
import math
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from opsieve.corpus.causes import Cause, Severity, feature_with
from opsieve.corpus.entry import Acceptance, End, Error, Facts, Finding, Survey, Variation
from opsieve.schema import Record, checked

_MARKS = r"^(\.\.|--|[a-z0-9E][a-z0-9])*\Z"
_A_LINE = 40  # marks


class _Error(Record, omit_defaults=False):
    ulps: Annotated[float, Meta(ge=0)] | None = None  # None where it is no number
    relative: Annotated[float, Meta(ge=0)] | None = None
    elements: Annotated[int, Meta(ge=0)] = 1
    absolute: Annotated[float, Meta(ge=0)] | msgspec.UnsetType = msgspec.UNSET


class _Survey(Record):
    size: Literal["small", "mixed"]
    digest: str
    marks: Annotated[list[Annotated[str, Meta(pattern=_MARKS, max_length=1000)]], Meta(max_length=20)]


class _Facts(Record, omit_defaults=False):
    told: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    any_values: bool = False
    only_at: End = ""


class _Finding(Record, kw_only=True):
    backend: str
    op: str
    kind: str
    severity: str | None = None
    refused: bool = False
    detail: str = ""
    needs: tuple[str, ...] = ()
    message: str = ""
    error: _Error | None = None
    minimized: bool = False
    found_with: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    facts: _Facts | None = None
    declaration: str = ""
    rate: Annotated[float, Meta(gt=0, le=1)] = 1.0
    survey: _Survey | None = None


class _Acceptance(Record):
    kind: str
    reason: str
    severity: str | None = None
    error: _Error | None = None
    died: bool = False
    survey: _Survey | None = None


def write_finding(finding: Finding) -> Any:
    cause, facts = finding.cause, finding.facts
    passes = tuple(sorted(each.key for each in facts.passes)) if facts else ()
    record = _Finding(
        **_written(cause.severity, finding.error, finding.survey),
        **{name: getattr(finding, name) for name in ("message", "minimized", "declaration")},
        backend=str(finding.backend),  # it may be a subclass
        op=cause.op,
        kind=cause.kind,
        refused=cause.is_refusal,
        detail=cause.detail,
        needs=tuple(sorted(need.key for need in cause.needs)),
        found_with=dict(sorted(finding.found_with.items())),
        facts=_Facts(facts.told, passes, facts.any_values, facts.only_at) if facts else None,
        rate=finding.rate,
    )
    return {key: value for key, value in _plain(record).items() if (key, value) != ("rate", 1)}


def write_acceptance(given: Acceptance) -> Any:
    seen = _written(given.severity, given.error, given.survey)
    return _plain(_Acceptance(given.kind, given.reason, died=given.died, **seen))


def read_finding(value: Any) -> Finding:
    given, facts = checked(value, _Finding, "'finding'"), None
    severity, error, survey = _read(given)
    cause = Cause(
        given.op, given.kind, given.detail, frozenset(map(feature_with, given.needs)), severity, given.refused
    )
    if told := given.facts:
        passes = frozenset(Variation(*key.split(":", 2)) for key in told.passes)
        facts = Facts(told.told, passes, told.any_values, told.only_at)
    known = given.backend, cause, given.message, given.minimized, given.found_with
    return Finding(*known, facts, given.rate, error, survey, given.declaration)


def read_acceptance(value: Any) -> Acceptance:
    severity, error, survey = _read(given := checked(value, _Acceptance, "'accepted'"))
    return Acceptance(given.kind, given.reason, severity, error, given.died, survey)


def _plain(record: Record) -> Any:
    return json.loads(json.dumps(msgspec.to_builtins(record, enc_hook=str)), parse_constant=lambda infinity: None)


def _written(severity: Severity | None, error: Error | None, survey: Survey | None) -> dict[str, Any]:
    marks = survey.marks if survey else ()
    lines = ["".join(marks[at : at + _A_LINE]) for at in range(0, len(marks), _A_LINE)]
    return {
        "severity": severity and str(severity),
        "error": error and _Error(*error[:3], error.absolute if error.absolute < math.inf else msgspec.UNSET),
        "survey": survey and {"size": survey.size, "digest": survey.digest, "marks": lines},
    }


def _read(given: _Finding | _Acceptance) -> tuple[Severity | None, Error | None, Survey | None]:
    error, survey = given.error, given.survey
    sizes = [math.inf if size is None else size for size in (error.ulps, error.relative)] if error else []
    return (
        None if given.severity is None else Severity.named(given.severity),
        Error(sizes[0], sizes[1], error.elements, error.absolute or math.inf) if error else None,
        Survey(survey.size, survey.digest, tuple(re.findall("..", "".join(survey.marks)))) if survey else None,
    )
