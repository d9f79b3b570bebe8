"""What one case file holds."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from opsieve.reference.case import Case


@dataclass(frozen=True)
class Cause:
    """What tells one fault from another: how the op fails, and what a case needs for it to."""

    op: str
    kind: str
    detail: str
    needs: frozenset[str]

    def id(self, backend: str) -> str:
        text = "\n".join([backend, self.op, self.kind, self.detail, *sorted(self.needs)])
        return f"{self.op}-{self.kind}-{digest(text)}"


@dataclass(frozen=True)
class Finding:
    backend: str
    cause: Cause
    message: str
    minimized: bool
    found_with: Mapping[str, str]  # versions, device and seed


@dataclass(frozen=True)
class Acceptance:
    kind: str  # a failure of another kind is not covered
    reason: str


ACCURACIES = ("strict", "relaxed")


@dataclass(frozen=True)
class Settings:
    """The options that a verdict depends on. A case file keeps them, and replaying applies them."""

    limits: str | None = None
    accuracy: str = "strict"
    invalid: bool = False  # a call that torch refuses is no bad file: the backend must refuse it too
    sanitize: bool = False


@dataclass(frozen=True)
class Entry:
    case: Case
    settings: Settings = Settings()
    finding: Finding | None = None  # absent from shipped and hand-made cases
    accepted: Mapping[str, Acceptance] = field(default_factory=dict)  # by backend
    note: str = ""

    def acceptance(self, backend: str, kind: str) -> Acceptance | None:
        acceptance = self.accepted.get(backend)
        return acceptance if acceptance and acceptance.kind == kind else None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
