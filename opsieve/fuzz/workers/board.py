"""Shared memory on which a worker notes what it is running.

A crash or hang is then traced to one case and one side without a message per case.
"""

import mmap

from opsieve.fuzz.verdict import Side

SIZE = 40
_INDEX, _SIDE, _COMPILING, _STEPS, _ELEMENTS = range(5)


class Board:
    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, SIZE)).cast("q")

    def begin(self, index: int) -> None:
        self._cells[_INDEX], self._cells[_ELEMENTS] = index, 0
        self.enter(Side.REFERENCE)

    def set_large(self, elements: int) -> None:
        self._cells[_ELEMENTS] = elements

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
    def large(self) -> int:
        """The elements of a case that is judged in parts, and otherwise zero."""
        return self._cells[_ELEMENTS]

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
