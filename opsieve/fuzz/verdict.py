"""What running a case came to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, Self

from opsieve.backends.opencl.trials import Trial
from opsieve.reference.dtypes import Array

Outcome = Literal["passed", "failed", "unsupported", "undecided"]
OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "unsupported", "undecided")


class Side(IntEnum):
    """Whose code a worker is running."""

    REFERENCE = 0
    TORCH = 1
    TORCH_MAY_DIE = 2  # on an invalid call
    JUDGING = 3  # ours again, after the backend has had its hands on the process's memory
    BACKEND = 4
    BACKEND_MAY_DIE = 5  # on a call where it may be torch that dies


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    detail: str = ""  # tells failures of one kind apart, such as the signal; free of figures
    call: int = 0
    output: int = 0
    positions: Sequence[int] = ()  # the first wrong elements of that output, flat
    shown: tuple[Array, Array] | None = None  # a small output whole: expected, got
    beneath: str = ""  # the plainer kind that this failure also is, such as the wrong value that a race gives
    trial: Trial | None = None  # what an OpenCL kernel ran under

    def is_like(self, other: "Failure | None") -> bool:
        return other is not None and (self.kind, self.detail) == (other.kind, other.detail)


@dataclass(slots=True)
class Verdict:
    outcome: Outcome
    failure: Failure | None = None
    reason: str = ""  # why it is unsupported or undecided
    disputed: bool = False
    unlisted: str = ""  # how torch disagreed, if no listed dispute covers it
    elements: int = 0  # of the outputs
    unjudged: int = 0

    @property
    def is_plain_pass(self) -> bool:
        return self.outcome == "passed" and not self.disputed

    def failing(self, failure: Failure) -> Self:
        self.outcome, self.failure = "failed", failure
        return self

    def then(self, step: "Verdict", call: int) -> "Verdict":
        """The verdict of the calls so far, given this one for the latest."""
        if call:
            step.disputed |= self.disputed
            step.elements, step.unjudged = step.elements + self.elements, step.unjudged + self.unjudged
            step.unlisted = step.unlisted or self.unlisted
            step.failure = step.failure and replace(step.failure, call=call)
        return step
