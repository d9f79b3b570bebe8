"""What a runtime checks beyond the answer, and what it tells of its progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

from opsieve.errors import DeviceFault

POISON = 0x7B  # fills memory that nobody has written
POISONS = POISON, 0xFB  # the second makes negative numbers, which a minimum does not pass over
FULL_ALIGNMENT = 128  # bytes: that of the widest vector
MISALIGNED = 113  # the exit status of a process whose kernel needs more alignment than its trial gave


def poison_for(dtype_name: str, poison: int = POISON) -> int:
    """In float8, the usual poison is a plausible number. Another byte is NaN in both formats."""
    return poison | 0x7F if "float8" in dtype_name else poison


@dataclass(frozen=True)
class Trial:
    """The conditions of one run. A right kernel gives a right answer under all of them."""

    guard: str | None = None  # which end of each buffer touches a protected page; canaries lie at the others
    lanes: int = 64  # what `lanes()` suggests
    threaded: bool = False  # whether work-groups must overlap in time, at the price of slower launches
    alignment: int = 1  # in bytes. A buffer that ends at a page cannot also start where vector loads need it to
    # On torch tensors.
    red_zones: bool = True  # around each tensor. Such a tensor cannot be resized
    poison: int = POISON
    config: int = 0  # which one each autotuner takes, counted round and round
    tunes: bool = False  # whether an autotuned kernel runs twice, as on its first call


@dataclass(slots=True)
class Seen:
    """What a kernel's launches told about it."""

    accuracy: str = ""  # that their runtime documents
    tiles: set[int] = field(default_factory=set)
    trials: Sequence[Trial] = ()  # all that could make a difference to this call
    choices: set[str] = field(default_factory=set)  # in words, what the trial made autotuners do
    undefined: str = ""  # in words, where poison may have come from


@dataclass(slots=True)
class Watch:
    """What the launches of one trial came to. The trial is in force within a `with` on this."""

    trial: Trial
    faults: list[DeviceFault] = field(default_factory=list)
    most_groups: int = 0
    seen: Seen = field(default_factory=Seen)
    # For Triton.
    configs: int = 1  # the most that an autotuner had
    tunes: bool = False  # whether any would have tuned
    steps: int = 0  # of the interpreter
    gave_up: Exception | None = None  # why it left a launch unfinished, after a fault
    undefined: set[str] = field(default_factory=set)  # the lines of the loads that left lanes undefined
    allocations: list[Any] = field(default_factory=list)  # the memory of the tensors made so far
    launches: ClassVar[int] = 0  # so far in this process

    @property
    def has_sure_fault(self) -> bool:
        """A race between two stores may turn out to be allowed."""
        return bool(self.faults) and not self.faults[0].is_between_stores

    def __enter__(self) -> Self:
        _watches.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watches.pop()


class Instrumentation(Protocol):
    """A runtime that can guard and poison buffers, vary its launches and repeat them. It is pickled and compared."""

    @property
    def trials(self) -> Sequence[Trial]:
        """Those worth running, the most telling first."""

    def in_turn(self, turn: int) -> Trial:
        """The one for a generated case, which gets no other."""

    def watch(self, trial: Trial) -> AbstractContextManager[Watch]:
        """Puts the trial in force."""

    def script(self, trial: Trial) -> str:
        """The same, as an expression in a reproducer."""

    def sanitize(self) -> None:
        """Moves to a slow device that checks every access. It is called before a backend is loaded."""

    def is_spent(self) -> bool:
        """Whether this process must be replaced."""


_USUAL = Trial()
_watches: list[Watch] = []


def current_watch() -> Watch | None:
    return _watches[-1] if _watches else None


def current_trial() -> Trial:
    return _watches[-1].trial if _watches else _USUAL


# Compiling must not be taken for a hang, and a death is placed in its stage.
STAGES = ("", "export", "import", "compile", "run")

listeners: list[Callable[[str], None]] = []
_entered = [""]


@contextmanager
def stage(name: str) -> Iterator[None]:
    _entered.append(name)
    _announce()
    try:
        yield
    finally:
        _entered.pop()
        _announce()


def _announce() -> None:
    for listener in listeners:
        listener(_entered[-1])
