"""How much memory there is, and how much a worker holds."""

import contextlib
import mmap
import os
import re
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
