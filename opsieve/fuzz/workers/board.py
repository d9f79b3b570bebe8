"""Shared memory on which a worker notes what it is running.

A crash or hang is then traced to one case and one side without a message per case.
"""

import mmap

from opsieve.fuzz.verdict import Side

SIZE = 32
_INDEX, _SIDE, _COMPILING, _STEPS = range(4)


class Board:
    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, SIZE)).cast("q")

    def begin(self, index: int) -> None:
        self._cells[_INDEX] = index
        self.enter(Side.REFERENCE)

    def enter(self, side: Side) -> None:
        self._cells[_SIDE] = side
        self._cells[_STEPS] += 1

    def set_compiling(self, compiling: bool) -> None:
        self._cells[_COMPILING] = compiling
        self._cells[_STEPS] += 1

    @property
    def index(self) -> int:
        return self._cells[_INDEX]

    @property
    def side(self) -> Side:
        return Side(self._cells[_SIDE])

    @property
    def compiling(self) -> bool:
        return bool(self._cells[_COMPILING])

    @property
    def steps(self) -> int:
        """Changes whenever the worker makes progress."""
        return self._cells[_STEPS]
