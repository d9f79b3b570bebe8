"""Brings a case file of format 1, 2 or 3 to format 4.

Those formats held needs and variations as English, and the size of an error only in its message. They had no
severity. That takes a run of the backend to tell, so fuzz/triage/migration.py adds it.
"""

import contextlib
import math
import re
from decimal import Decimal
from typing import Any

from opsieve.case.dtypes import NAMES
from opsieve.corpus.causes import Feature, Particular, Topic, Trait, is_death
from opsieve.corpus.entry import Variation

_ANSWERS = re.compile(r"output\S*?(?:\[[\d, ]*\])?: expected (\S+), got (\S+); bound: .*?([\d,]+) of [\d,]+ wrong\)")
_AXES = {"columns": "-1", "elements": "-1", "rows": "-2"}
_GARBAGE = 1e3  # a relative error from which an answer is likely stray memory, and so differs from run to run


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Whatever has the wrong type is left as it is, for the reader to refuse."""
    document, finding = dict(document), document.get("finding")
    finding = dict(finding) if isinstance(finding, dict) else {}
    if finding:
        document["finding"] = finding
        _rewrite(finding, "needs", lambda words: _feature(words).key)
        if isinstance(facts := finding.get("facts"), dict):
            finding["facts"] = dict(facts)
            _rewrite(finding["facts"], "passes", lambda words: _variation(words).key)
        if finding.get("kind") == "value" and (error := _error(str(finding.get("message")))):
            finding["error"] = error
    if isinstance(accepted := document.get("accepted"), dict):
        document["accepted"] = {backend: _acceptance(each, backend, finding) for backend, each in accepted.items()}
    return document


def _rewrite(part: dict[str, Any], key: str, change: Any) -> None:
    if isinstance(part.get(key), list):
        part[key] = [change(item) if isinstance(item, str) else item for item in part[key]]


def _feature(words: str) -> Feature:
    with contextlib.suppress(ValueError):
        return Trait(words)
    if match := re.fullmatch(r"the keyword (\w+)", words):
        return Particular(Topic.KEYWORD, match[1])
    if match := re.fullmatch(r"(\w+)='(.*)'", words):
        return Particular(Topic.CHOICE, match[1], match[2])
    if words in NAMES.values():
        return Particular(Topic.DTYPE, words)
    # A finding that was a variation of an accepted one had that variation's name among its needs.
    return Particular(Topic.ROUTE, words) if _variation(words).of == "unknown" else Trait.REGRESSION


def _variation(words: str) -> Variation:
    if words in NAMES.values():
        return Variation("dtype", to=words)
    if match := re.fullmatch(r"([\d,]+) (?:entries along axis (\d+)|(columns|elements|rows))", words):
        return Variation("length", match[2] or _AXES[match[3]], match[1].replace(",", ""))
    if match := re.fullmatch(r"axis (\d+) of (\w+) at (\d+)", words):
        return Variation("other axis", f"{match[2]} {match[1]}", match[3])
    if match := re.fullmatch(r"(\w+) (transposed|padded|strided|expanded|offset)", words):
        return Variation("layout", match[1], match[2])
    return Variation("rows") if words == "stacked" else Variation("unknown", to=words)


def _error(message: str) -> dict[str, Any] | None:
    """The message has the first wrong element only, to a few digits, so the error is taken to be a little more."""
    if not (match := _ANSWERS.match(message)) or match[1] in ("True", "False"):
        return None
    elements = int(match[3].replace(",", ""))
    try:
        expected, got = Decimal(match[1]), Decimal(match[2])
        relative = 0 if got == expected else float(abs((got - expected) / expected)) * (4 if elements > 1 else 1.5)
    except ArithmeticError:
        relative = math.inf
    return {"ulps": None, "relative": relative if relative < _GARBAGE else None, "elements": elements}


def _acceptance(acceptance: Any, backend: str, finding: dict[str, Any]) -> Any:
    if not isinstance(acceptance, dict):
        return acceptance
    if backend != finding.get("backend") or acceptance.get("kind") != finding.get("kind"):
        return acceptance | {"died": acceptance.get("kind") == "crash"}  # the file does not say how it crashed
    return acceptance | {"error": finding.get("error"), "died": is_death(finding["kind"], str(finding.get("detail")))}
