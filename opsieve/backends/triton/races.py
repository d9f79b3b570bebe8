"""Finds two programs of one launch that touch an address in no fixed order. Programs are run one after another."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opsieve.backends.triton.ir import Operation
from opsieve.case import Array

_NEVER = np.iinfo(np.int32).max


class Access(NamedTuple):
    program: int
    operation: Operation


class Shadow:
    """For each cell of a storage, the time of the first access of each kind."""

    def __init__(self, size: int, unit: int) -> None:
        self._size, self._unit = size, unit  # in bytes: of the storage, and of a cell
        self.first: dict[str, Array] = {}

    def cells(self, offsets: Array, width: int) -> Array:
        """A row for each element. `offsets` count bytes."""
        if width < self._unit:
            self.first = {kind: np.repeat(times, self._unit // width) for kind, times in self.first.items()}
            self._unit = width
        cells = (offsets // self._unit)[:, None]
        return cells if width == self._unit else cells + np.arange(width // self._unit)

    def note(self, kind: str, cells: Array, time: int | Array) -> None:
        if kind not in self.first:
            self.first[kind] = np.full(-(-self._size // self._unit), _NEVER, np.int32)
        times = self.first[kind]
        times[cells] = time if kind == "stored" else np.minimum(times[cells], time)  # of stores, the latest is kept


class Races:
    """A scalar atomic can order accesses, as in a lock: those before its release precede those after an acquire."""

    def __init__(self) -> None:
        self._accesses: list[Access] = []  # by time
        self._released: dict[int, int] = {}  # by program, the time of its last release
        self._published = defaultdict[int, int](int)  # by address, a bit for each program that it orders
        self.begin(0)

    def begin(self, program: int) -> None:
        self._program, self._began = program, len(self._accesses)
        self._acquired = 0  # a bit for each program whose release it has seen

    def acquire(self, address: int) -> None:
        self._acquired |= self._published[address]

    def release(self, address: int) -> None:
        self._published[address] |= self._acquired | 1 << self._program
        self._released[self._program] = len(self._accesses)

    def rival(self, shadow: Shadow, cells: Array, access: str, changes: Array | None, by: Operation) -> Access | None:
        """Notes a "load", a "store" or an "atomic". `changes` marks the elements that it gives another value."""
        time, kind = len(self._accesses), "atomic" if access == "atomic" else "plain"
        changed = cells[:0] if changes is None else cells[changes]
        self._accesses.append(Access(self._program, by))
        found = None
        for earlier, where in self._conflicts(shadow, cells, access, changed):
            if earlier in shadow.first and where.size and (times := shadow.first[earlier][where]).min() < self._began:
                found = found or next(self._unordered(np.unique(times[times < self._began])), None)
        if found and access == "store":  # two stores may be allowed to race, but then nobody may load the outcome
            shadow.note("contested", changed, shadow.first["stored"][changed] if "stored" in shadow.first else time)
        shadow.note(f"{kind} access", cells, time)
        if changed.size:
            shadow.note(f"{kind} change", changed, time)
        if access == "store":
            shadow.note("stored", cells, time)
        return found

    def _conflicts(self, shadow: Shadow, cells: Array, access: str, changed: Array) -> list[tuple[str, Array]]:
        """The kinds of earlier access that it races with, and in which cells."""
        if access == "store":
            return [("plain access", changed), ("atomic access", changed)]
        if access == "atomic":
            return [("plain access", changed), ("plain change", cells)]
        others = cells
        if "stored" in shadow.first:  # a program may read back what it stored, even if another stored the same
            stored = shadow.first["stored"][cells]
            others = cells[(stored < self._began) | (stored == _NEVER)]
        return [("plain change", others), ("atomic change", others), ("contested", cells)]

    def _unordered(self, times: Array) -> Iterator[Access]:
        for time in times.tolist():
            program = self._accesses[time].program
            if not (self._acquired >> program & 1 and time < self._released[program]):
                yield self._accesses[time]
