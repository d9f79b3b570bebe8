"""The conditions that a kernel runs under. A right one gives a right answer under all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Self

from opsieve.errors import DeviceFault, unknown

GUARDS = ("end", "start", None)
FULL_ALIGNMENT = 128  # bytes: that of OpenCL's widest vector
MISALIGNED = 113  # the exit status of a process whose kernel needs more alignment than its trial gave


@dataclass(frozen=True)
class Trial:
    guard: str | None = None  # which end of each buffer touches a protected page; canaries lie at the others
    lanes: int = 64  # what `lanes()` suggests
    threaded: bool = False  # whether work-groups must overlap in time, at the price of slower launches
    alignment: int = 1  # in bytes. A buffer that ends at a page cannot also start where vector loads need it to


@dataclass(slots=True)
class Watch:
    """What the launches of one trial came to. The trial is in force within a `with` on this."""

    trial: Trial
    faults: list[DeviceFault] = field(default_factory=list)
    most_groups: int = 0
    launches: ClassVar[int] = 0  # so far in this process

    def __enter__(self) -> Self:
        _watches.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watches.pop()


_USUAL = Trial()
_watches: list[Watch] = []


def current_watch() -> Watch | None:
    return _watches[-1] if _watches else None


def current_trial() -> Trial:
    return _watches[-1].trial if _watches else _USUAL


@contextmanager
def checked(guard: str | None = "end", lanes: int = 64, threaded: bool = False, alignment: int = 1) -> Iterator[None]:
    """Runs the block under one set of the conditions that fuzzing varies, then raises its first DeviceFault."""
    if guard not in GUARDS:
        raise unknown("guard", guard, map(str, GUARDS))
    with Watch(Trial(guard, lanes, threaded, alignment)) as watch:
        yield
    if watch.faults:
        raise watch.faults[0]
