"""What running a case came to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple, get_args

from opsieve.backends.instrumentation import Seen, Trial
from opsieve.case import Array, Shape
from opsieve.corpus.causes import is_death, plain_kind
from opsieve.corpus.entry import Error
from opsieve.reference.bounds.expected import Limit, Range

Outcome = Literal["passed", "failed", "unsupported", "undecided", "compiled", "skipped"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
EXHAUSTED = "exhausted"  # the detail of a `memory` failure that passes the cap


class Side(IntEnum):
    """What a worker is doing. The last two happen in the backend's process, and the rest in the judge's."""

    REFERENCE = 0
    TORCH = 1
    TORCH_MAY_DIE = 2  # on an invalid call
    JUDGING = 3
    LOADING = 4  # or answering a question about the backend
    BACKEND = 5


class Nature(IntEnum):
    """What explains a wrong element, from the mildest."""

    ROUNDING = 0  # sloppy rounding, or an approximation
    ZERO_SIGN = 1  # only the sign of a zero is wrong
    SPECIAL = 2  # the right value is NaN, infinite or subnormal, or 16-bit arithmetic overflowed
    GROSS = 3


class Wrong(NamedTuple):
    """Where in an output the wrong elements lie."""

    output: int
    dtype: str
    shape: Shape
    spans: Sequence[tuple[int, int]]  # along each axis, the first and the last index of any
    allowed: Mapping[Shape, Sequence[Range]]  # for the first few, the values that would pass
    picture: Array  # which are wrong, as rows by columns; in a large output, a cell stands for a block
    nature: Nature = Nature.GROSS  # of the worst
    error: Error | None = None
    limit: Limit | None = None  # one that the outputs break together

    def axes_ending(self, end: str) -> set[int]:
        """The axes, from the back, along which only the "first" or only the "last" element is wrong."""
        places = [0 if end == "first" else extent - 1 for extent in self.shape]
        return {axis for axis in range(-len(places), 0) if self.spans[axis] == (places[axis],) * 2}


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    detail: str = ""  # tells failures of one kind apart, such as the signal; free of figures
    call: int = 0
    wrong: Wrong | None = None
    shown: tuple[Array, Array] | None = None  # a small output whole: expected, got
    underlying_kind: str = ""  # the kind that it would have without the device's checks
    trial: Trial | None = None  # what an instrumented kernel ran under
    route: str = ""  # through a compiler
    is_refusal: bool = False  # whether it is an exception that the kernel raised on purpose

    @property
    def signature(self) -> tuple[str, str]:
        return plain_kind(self.kind, self.detail), self.detail

    @property
    def error(self) -> Error | None:
        return self.wrong and self.wrong.error

    @property
    def is_death(self) -> bool:
        return is_death(self.kind, self.detail)

    @property
    def is_slow(self) -> bool:
        """Whether each run that ends in it is a long wait."""
        return self.kind == "timeout" or self.detail == EXHAUSTED

    def is_like(self, other: "Failure | None") -> bool:
        return other is not None and self.signature == other.signature


class Verdict(NamedTuple):
    outcome: Outcome
    failure: Failure | None = None
    reason: str = ""  # why it is unsupported, undecided or skipped
    disputed: bool = False
    excused: bool = False  # whether something that the reference rejects was let go, since torch does the same
    out_of_scope: bool = False  # whether it is unsupported by a declaration, and not by the kernel's own choice
    groups: int = 0  # the most work-groups of a launch that could have run at once
    unlisted: str = ""  # how torch disagreed, if no listed dispute covers it
    elements: int = 0  # of the outputs
    unjudged: int = 0
    on_host: bool = False  # whether a compiler for a device launched no kernel
    bound_used: float | None = None  # the greatest share of its bound that an element's error took
    seen: Seen | None = None  # of the launches

    @property
    def is_plain_pass(self) -> bool:
        return self.outcome == "passed" and not self.disputed and not self.on_host

    def then(self, step: "Verdict", first_call: int) -> "Verdict":
        """With the verdict on the next calls of a case."""
        return step._replace(
            failure=step.failure and replace(step.failure, call=first_call + step.failure.call),
            unlisted=self.unlisted or step.unlisted,
            disputed=self.disputed or step.disputed,
            excused=self.excused or step.excused,
            groups=max(self.groups, step.groups),
            seen=max(self.seen, step.seen, key=lambda seen: len(seen.trials) if seen else 0),
            elements=self.elements + step.elements,
            unjudged=self.unjudged + step.unjudged,
            bound_used=self.bound_used if first_call else step.bound_used,  # it counts for the first call's op
        )
