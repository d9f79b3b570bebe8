"""What one case file holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opsieve.case import Case
from opsieve.corpus.causes import Cause, Severity


class Error(NamedTuple):
    """How far off the wrong elements of an output are, at most. Infinite where that is no number."""

    ulps: float
    relative: float  # to the greatest magnitude in the right output
    elements: int  # how many are wrong
    absolute: float = math.inf  # given only where the output is all zeros, so that the other two say nothing


End = Literal["", "first", "last"]


class Variation(NamedTuple):
    """One change to a minimized case."""

    of: str  # "dtype", "length", "layout", "other axis" or "rows"
    subject: str = ""  # the argument or the axis that changes
    to: str = ""

    @property
    def key(self) -> str:
        return ":".join(self)


@dataclass(frozen=True)
class Facts:
    """What came of varying a minimized case, one thing at a time."""

    told: tuple[str, ...] = ()  # for people only
    passes: frozenset[Variation] = frozenset()
    any_values: bool = False  # whether plain values fail too, so that a pass is not owed to the values
    only_at: End = ""  # if only that end of an axis is ever wrong


@dataclass(frozen=True)
class Survey:
    """How a backend did on a fixed list of generated calls of one op."""

    size: str  # the size class that they were drawn in
    digest: str  # of the calls, which another release or another declaration may draw otherwise
    marks: tuple[str, ...]  # two characters for each call; docs/case-files.md says what they mean


@dataclass(frozen=True)
class Finding:
    backend: str
    cause: Cause
    message: str
    minimized: bool
    found_with: Mapping[str, str]  # versions, device and seed
    facts: Facts | None = None
    rate: float = 1.0  # the share of runs that fail
    error: Error | None = None  # unless it differs from run to run
    survey: Survey | None = None
    declaration: str = ""  # the narrowest that would make it no finding


@dataclass(frozen=True)
class Acceptance:
    """What was seen when a failure was accepted. Anything worse is not covered."""

    kind: str
    reason: str
    severity: Severity | None = None  # None in an acceptance of format 3 or older
    error: Error | None = None
    died: bool = False  # whether the backend's process ended
    survey: Survey | None = None


@dataclass(frozen=True)
class Settings:
    """The options that a verdict depends on. A case file keeps them, and replaying applies them."""

    limits: str | None = None
    accuracy: str = "strict"
    invalid: bool = False  # a call that torch refuses is no bad file: the backend must refuse it too
    sanitize: bool = False
    grad: bool = False  # whether calls get a backward pass even where a kernel does not declare one
    route: str = ""  # through a compiler; one that lacks it tries all of its own


@dataclass(frozen=True)
class Entry:
    case: Case
    settings: Settings = Settings()
    finding: Finding | None = None  # absent from shipped and hand-made cases
    accepted: Mapping[str, Acceptance] = field(default_factory=dict)  # by backend
    note: str = ""
