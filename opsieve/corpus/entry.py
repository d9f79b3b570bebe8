"""What one case file holds."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from opsieve.reference.case import Case


def plain_kind(kind: str, detail: str = "") -> str:
    """A wrong value that comes and goes is one sort of failure, under whichever name it was seen."""
    return "value" if kind in ("race", "nondeterminism") and not detail else kind


@dataclass(frozen=True)
class Cause:
    """What tells one fault from another: how the op fails, and what a case needs for it to."""

    op: str
    kind: str
    detail: str
    needs: frozenset[str]

    @property
    def sort(self) -> tuple[str, str]:
        return plain_kind(self.kind, self.detail), self.detail

    def id(self, backend: str) -> str:
        text = "\n".join([backend, self.op, self.kind, self.detail, *sorted(self.needs)])
        return f"{self.op}-{self.kind}-{digest(text)}"


@dataclass(frozen=True)
class Facts:
    """What came of varying a minimized case, one thing at a time."""

    told: tuple[str, ...] = ()  # in words
    passes: frozenset[str] = frozenset()  # the names of the variations that pass
    any_values: bool = False  # whether plain values fail too, so that a pass is not owed to the values
    only_at: str = ""  # "first" or "last", if only that end of an axis is ever wrong


@dataclass(frozen=True)
class Finding:
    backend: str
    cause: Cause
    message: str
    minimized: bool
    found_with: Mapping[str, str]  # versions, device and seed
    facts: Facts | None = None
    rate: float = 1.0  # the share of runs that fail


@dataclass(frozen=True)
class Acceptance:
    kind: str  # a failure of another kind is not covered
    reason: str


@dataclass(frozen=True)
class Settings:
    """The options that a verdict depends on. A case file keeps them, and replaying applies them."""

    limits: str | None = None
    accuracy: str = "strict"
    invalid: bool = False  # a call that torch refuses is no bad file: the backend must refuse it too
    sanitize: bool = False
    route: str = ""  # through a compiler; one that lacks it tries all of its own


@dataclass(frozen=True)
class Entry:
    case: Case
    settings: Settings = Settings()
    finding: Finding | None = None  # absent from shipped and hand-made cases
    accepted: Mapping[str, Acceptance] = field(default_factory=dict)  # by backend
    note: str = ""

    def acceptance(self, backend: str, kinds: Collection[str]) -> Acceptance | None:
        """`kinds` are all the names of the failure at hand."""
        acceptance = self.accepted.get(backend)
        return acceptance if acceptance and acceptance.kind in kinds else None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
