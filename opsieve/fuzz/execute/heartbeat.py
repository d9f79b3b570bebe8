"""Shared memory on which a worker notes what it is running.

A crash or hang is then traced to one case and one side without a message per case.
"""

import mmap
import os
import struct
import tempfile
from collections.abc import Collection
from typing import IO

from opsieve.backends.instrumentation import STAGES
from opsieve.fuzz.judge.verdict import Side

_CELLS, SIZE = 88, 208  # bytes: numbers, then the name of a route
_SIDE, _STAGE, _STEPS, _ELEMENTS, _EXCUSED, _AHEAD, _UNTOLD = range(7)  # the last takes four
_FOUR = struct.Struct("=4q")


def backing() -> IO[bytes]:
    """In memory where the system has that, so that a full disk does not stop a worker."""
    file = open(os.memfd_create("heartbeat"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()  # noqa: PTH123, SIM115
    file.truncate(SIZE)
    return file


class Heartbeat:
    def __init__(self, descriptor: int = -1) -> None:
        """Without a descriptor, no other process sees it."""
        shared = memoryview(mmap.mmap(descriptor, SIZE))
        self._cells, self._route = shared[:_CELLS].cast("q"), shared[_CELLS:]

    def begin(self) -> None:
        self._cells[_ELEMENTS] = 0
        self.enter(Side.REFERENCE)

    def set_large(self, elements: int) -> None:
        self._cells[_ELEMENTS] = elements

    def enter(self, side: Side) -> None:
        self._cells[_SIDE], self._cells[_EXCUSED] = side, 0
        self._cells[_STEPS] += 1

    def excuse(self, signals: Collection[int]) -> None:
        """Until the next side is entered, a death by one of these is torch's own."""
        self._cells[_EXCUSED] = sum(1 << signal for signal in set(signals) if signal < 63)

    def set_untold(self, passed: int, last: int, elements: int, unjudged: int) -> None:
        """The plain passes that no message has told of yet, so that a death does not lose their counts."""
        _FOUR.pack_into(self._cells, 8 * _UNTOLD, passed, last, elements, unjudged)

    def set_ahead(self, index: int) -> None:
        """The case that the backend has begun before its turn, or zero."""
        self._cells[_AHEAD] = index
        self._cells[_STEPS] += 1

    @property
    def ahead(self) -> int:
        return self._cells[_AHEAD]

    def excuses(self, signal: int) -> bool:
        return signal > 0 and bool(self._cells[_EXCUSED] >> signal & 1)

    @property
    def untold(self) -> tuple[range, int, int]:
        """The indices of those passes, their elements, and how many of these were unjudged."""
        passed, last, elements, unjudged = _FOUR.unpack_from(self._cells, 8 * _UNTOLD)
        return range(last + 1 - passed, last + 1), elements, unjudged

    def set_route(self, route: str) -> None:
        self._route[:] = route.encode().ljust(SIZE - _CELLS)

    def set_stage(self, stage: str) -> None:
        self._cells[_STAGE] = STAGES.index(stage)
        self._cells[_STEPS] += 1

    @property
    def large(self) -> int:
        """The elements of a case that is judged in parts, and otherwise zero."""
        return self._cells[_ELEMENTS]

    @property
    def side(self) -> Side:
        return Side(self._cells[_SIDE])

    @property
    def route(self) -> str:
        return bytes(self._route).decode().strip(" \0")

    @property
    def stage(self) -> str:
        return STAGES[self._cells[_STAGE]]

    @property
    def steps(self) -> int:
        """Changes whenever the worker makes progress."""
        return self._cells[_STEPS]
