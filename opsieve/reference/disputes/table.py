"""The one table of disputes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opsieve.reference.context import Context, current
from opsieve.reference.dtypes import HALVES
from opsieve.reference.expected import Expected
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

Answers = Sequence[Expected]


@dataclass(frozen=True)
class Dispute:
    """The functions get the call's arguments as NumPy arrays, with defaults filled in."""

    name: str
    ops: Sequence[str]
    reason: str  # what torch does, and which answers pass
    # Further answers that pass on every backend, given the op and the reference's answers.
    answers: Callable[[Op, Args, Answers], Answers | None] = lambda op, args, expected: None
    # Whether this call can hit a bug in torch. The reference then judges alone, and a kernel on
    # torch tensors that fails is undecided.
    torch_bug: Callable[[Op, Args], bool] = lambda op, args: False
    # The same, for a bug that kills torch's process: the `torch` backend is not even run.
    fatal: Callable[[Op, Args], bool] = lambda op, args: False

    @property
    def is_bug(self) -> bool:
        return self.torch_bug is not Dispute.torch_bug or self.fatal is not Dispute.fatal


DISPUTES: list[Dispute] = []


def listed(*disputes: Dispute) -> None:
    DISPUTES.extend(disputes)


def in_16_bits(op: Op, args: Args, expected: Answers) -> Answers | None:
    """Whatever the reference's steps can give when each is rounded to a 16-bit result's dtype."""
    if expected[0].value.dtype not in HALVES:
        return None
    return op.evaluate(args, Context(replace(current().rules, narrow=True)))


def flushed(op: Op, args: Args, expected: Answers) -> Answers:
    """Whatever the reference's steps can give when subnormals may be zero."""
    return op.evaluate(args, Context(replace(current().rules, flush=True)))
