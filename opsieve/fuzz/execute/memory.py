"""How much memory there is, and how much a worker holds."""

import contextlib
import ctypes
import gc
import mmap
import os
import re
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_KEPT = {-3: 2**23, -1: 2**26}  # bytes, for M_MMAP_THRESHOLD and M_TRIM_THRESHOLD


def default_cap() -> int:
    """Half of what is free, within a container's limit."""
    amounts = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
    with contextlib.suppress(OSError):
        amounts += [1024 * int(kib) for kib in re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            amounts.append(int(Path(path).read_text()))
    return min(amounts) // 2


def resident(pid: int) -> int:
    """Zero where the system does not say."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def keep_freed() -> None:
    """Has glibc keep freed arrays until `trim`, since the reference would fault their pages in again and again."""
    with contextlib.suppress(AttributeError):
        for option, size in _KEPT.items():
            ctypes.CDLL(None).mallopt(option, size)


def trim() -> None:
    """Collects cycles and has glibc give back what is free, or each new largest case would stay as growth."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
