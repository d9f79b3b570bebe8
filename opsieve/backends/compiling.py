"""Lets a backend say which stage it is in, so that compiling is not taken for a hang and a death is placed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
