"""Device buffers that show a stray access: between guard pages on a CPU, and between canaries elsewhere."""

import functools
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from opsieve.backends.instrumentation import POISON, Trial, current_trial
from opsieve.backends.opencl import pages, sanitizer
from opsieve.backends.opencl.devices import queue
from opsieve.backends.opencl.pages import Arena
from opsieve.case import Array
from opsieve.errors import Unsupported

CANARY = 1024  # poisoned bytes at an end that has no guard page
_LONGEST_TAIL = 2**20
_INTACT = bytes([POISON]) * CANARY
_FLAGS = cl.mem_flags


class Stray(NamedTuple):
    place: int  # in bytes, from the start of the buffer
    written: bool


class Block:
    """`size` bytes and no more, for the sanitizer, which tracks bounds and unwritten bytes by itself."""

    arena: Arena | None = None

    def __init__(self, size: int, contents: Array | None) -> None:
        self.size, self.buffer = size, cl.Buffer(_context(), _FLAGS.READ_WRITE, max(size, 1))
        sanitizer.keep(self.buffer)
        if size and contents is not None:
            cl.enqueue_copy(queue(), self.buffer, contents)

    def read(self, start: int, count: int) -> Array:
        """Waits for the kernels, and copies these bytes to the host."""
        raw = np.empty(count, np.uint8)
        if count:
            cl.enqueue_copy(queue(), raw, self.buffer, src_offset=start)
        return raw

    def stray(self) -> Stray | None:
        """An access outside the block, once the kernels have finished."""
        return None


class Padded(Block):
    """Shows a stray write. A stray read gets poison, so that it gives the same wrong answer each time."""

    def __init__(self, size: int, contents: Array | None) -> None:
        self.size, self._head = size, max(queue().device.mem_base_addr_align // 8, CANARY)
        tail = min(size, _LONGEST_TAIL) + CANARY  # as far as a read at twice the element width goes
        filled = np.full(self._head + size + tail, POISON, np.uint8)
        if contents is not None:
            filled[self._head : self._head + size] = contents
        self._whole = cl.Buffer(_context(), _FLAGS.COPY_HOST_PTR, hostbuf=filled)
        self.buffer = self._whole.get_sub_region(self._head, size + tail)

    def stray(self) -> Stray | None:
        before, after = np.empty((2, CANARY), np.uint8)
        cl.enqueue_copy(queue(), before, self._whole, src_offset=self._head - CANARY)
        cl.enqueue_copy(queue(), after, self._whole, src_offset=self._head + self.size)
        return _overwritten(before.data, after.data, self.size)


class Guarded(Block):
    """Shows a stray read too, at the end that touches a guard page."""

    arena: Arena

    def __init__(self, size: int, contents: Array | None, trial: Trial) -> None:
        self.size, self.arena = size, Arena.holding(size + 2 * CANARY)
        memory, length = self.arena.bytes, max(size, 1)
        # A buffer shorter than a vector holds none, so it need not be aligned.
        alignment = trial.alignment if size >= trial.alignment else 1
        self._start = start = (memory.size - length) // alignment * alignment if trial.guard == "end" else 0
        if contents is None or size <= _LONGEST_TAIL:
            memory.fill(POISON)
        else:
            memory[:start] = memory[start + size :] = POISON
        if contents is not None:
            memory[start : start + size] = contents
        self.buffer = cl.Buffer(_context(), _FLAGS.USE_HOST_PTR, hostbuf=memory[start : start + length])

    def read(self, start: int, count: int) -> Array:
        if not _works_in_place() or not 0 <= start <= self.size - count:
            return super().read(start, count)
        queue().finish()
        return self.arena.bytes[self._start + start : self._start + start + count].copy()

    def stray(self) -> Stray | None:
        memory, start, end = self.arena.view, self._start, self._start + self.size
        if written := _overwritten(memory[max(start - CANARY, 0) : start], memory[end : end + CANARY], self.size):
            return written
        for place in self.arena.touched[:1]:
            return Stray(place - start, self.arena.was_written(place))
        return None

    def __del__(self) -> None:
        if self.arena:
            self.arena.release()


def _overwritten(before: memoryview, after: memoryview, size: int) -> Stray | None:
    if not _INTACT.startswith(after):
        return Stray(size + len(after) - len(bytes(after).lstrip(_INTACT[:1])), True)
    if not _INTACT.startswith(before):
        return Stray(len(bytes(before).rstrip(_INTACT[:1])) - 1 - len(before), True)
    return None


def allocate(size: int, contents: Array | None = None) -> Block:
    """A block with these bytes, or with poison, laid out as the current trial asks."""
    largest, in_host_memory = _capacity()
    if size > largest:
        raise Unsupported(f"a buffer of {size:,} bytes is past the device's limit of {largest:,}")
    if sanitizer.is_on():
        return Block(size, contents)
    trial = current_trial()
    return Guarded(size, contents, trial) if trial.guard and in_host_memory else Padded(size, contents)


@functools.cache
def _capacity() -> tuple[int, bool]:
    device = queue().device
    in_host_memory = pages.AVAILABLE and device.type & ~cl.device_type.DEFAULT == cl.device_type.CPU
    return device.max_mem_alloc_size - 2 * _LONGEST_TAIL, in_host_memory


@functools.cache
def _works_in_place() -> bool:
    """OpenCL lets a driver keep a copy of host memory that it is given. PoCL's CPU devices never do."""
    return "Portable Computing Language" in queue().device.platform.name


@functools.cache
def _context() -> cl.Context:
    return queue().context
