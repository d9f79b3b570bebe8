"""Host memory between protected pages, for CPU devices, which use it in place.

A kernel that touches a protected page is not killed. The signal handler notes the address and
opens the page, so the fault is exact and costs no new process.
"""

import ctypes
import mmap
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from opsieve.backends.instrumentation import FULL_ALIGNMENT, MISALIGNED, POISON, current_trial

AVAILABLE = sys.platform == "linux"
# An unwritten element then reads 123, 61280.0 or 1.3e36: no plausible answer in any dtype.


_LEAST_GUARD = 2**20  # bytes. A larger arena gets its own size, which is how far a wrapped 32-bit offset goes
_WINDOW = 2**16  # bytes opened at a fault
_LEAST_ARENA = max(2**12, mmap.PAGESIZE)
_LARGEST_KEPT = 2**22  # bytes of an arena that is kept for reuse
_SPARE_BYTES = 2**23  # of each size
_SA_SIGINFO, _SI_KERNEL, _SIGSEGV = 4, 0x80, int(signal.SIGSEGV)

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_spare: dict[int, list["Arena"]] = defaultdict(list)  # by size


class Arena:
    def __init__(self, size: int) -> None:
        self._guard = max(size, _LEAST_GUARD)
        self._whole = np.frombuffer(mmap.mmap(-1, size + 2 * self._guard, mmap.MAP_PRIVATE), np.uint8)
        self._address = self._whole.ctypes.data
        for start in (0, self._guard + size):
            self._protect(start, self._guard, 0)
        self.bytes = self._whole[self._guard : self._guard + size]
        self.view = self.bytes.data  # quicker to slice
        self.touched: list[int] = []  # the protected places that kernels went to, counted from `bytes`

    @staticmethod
    def holding(count: int) -> "Arena":
        size = _LEAST_ARENA if count <= _LEAST_ARENA else 1 << (count - 1).bit_length()
        if size > _LARGEST_KEPT:
            return Arena(-(-count // _WINDOW) * _WINDOW)
        return _spare[size].pop() if _spare[size] else Arena(size)

    def release(self) -> None:
        if (size := self.bytes.size) <= _LARGEST_KEPT and not self.touched and size * len(_spare[size]) < _SPARE_BYTES:
            _spare[size].append(self)

    def was_written(self, place: int) -> bool:
        return bool((self._whole[self._window(place)] != POISON).any())

    def open(self, address: int) -> bool:
        """Lets kernels at the address, if it is in a guard of this arena."""
        place = address - self._address - self._guard
        if not -self._guard <= place < self.bytes.size + self._guard:
            return False
        window = self._window(place)
        if all(self._window(earlier) != window for earlier in self.touched):  # threads may fault together
            self.touched.append(place)
            self._protect(window.start, _WINDOW, mmap.PROT_READ | mmap.PROT_WRITE)
            self._whole[window] = POISON
        return True

    def _window(self, place: int) -> slice:
        edge = 0 if place < 0 else self.bytes.size
        start = self._guard + edge + (place - edge) // _WINDOW * _WINDOW
        return slice(start, start + _WINDOW)

    def _protect(self, start: int, length: int, access: int) -> None:
        if _libc.mprotect(self._address + start, length, access):
            raise MemoryError("cannot protect a guard page")


class _Info(ctypes.Structure):  # the start of siginfo_t
    _fields_ = (("signal", ctypes.c_int), ("errno", ctypes.c_int), ("code", ctypes.c_int), ("address", ctypes.c_size_t))


class _Action(ctypes.Structure):  # struct sigaction
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_watched: list[Arena] = []


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Info), ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _on_fault(number: int, info: "ctypes._Pointer[_Info]", _: object) -> None:
    """Python is safe here if the signal interrupts a kernel, and any other fault is fatal anyway.

    Returning runs the access again.
    """
    code, trial = info.contents.code, current_trial()
    # How x86 refuses an aligned vector instruction.
    if code == _SI_KERNEL and trial.guard == "end" and trial.alignment < FULL_ALIGNMENT:
        os._exit(MISALIGNED)
    # A code of zero or less is LLVM's handler passing the signal on, without its address.
    if code > 0 and not any(arena.open(info.contents.address) for arena in _watched):
        _libc.sigaction(number, ctypes.byref(_Action()), None)


_CATCH = ctypes.byref(_Action(handler=ctypes.cast(_on_fault, ctypes.c_void_p), flags=_SA_SIGINFO))


class Catching:
    """Meanwhile, an access to a guard of these arenas is noted in `touched`, and a misaligned one ends the process."""

    def __init__(self, arenas: Sequence[Arena]) -> None:
        self._arenas, self._before = arenas, ctypes.byref(_Action())

    def __enter__(self) -> None:
        _watched[:] = self._arenas
        _libc.sigaction(_SIGSEGV, _CATCH, self._before)

    def __exit__(self, *_: object) -> None:
        _libc.sigaction(_SIGSEGV, self._before, None)
        _watched.clear()
