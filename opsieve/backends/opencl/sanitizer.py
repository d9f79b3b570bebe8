"""Runs kernels in Oclgrind, a simulator, and turns its reports into faults."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from opsieve.errors import DeviceFault, Unsupported

MISSING = "--sanitize needs Oclgrind; on Debian: sudo apt-get install oclgrind"

_PLACE = re.compile(r"At line (\d+) \(column \d+\) of (.+):")
_KERNEL = re.compile(r"Kernel:\s+(\S+)")
_FATAL = re.compile(r"FATAL ERROR.*\n\s*(.*)")
_START = re.compile(r"^(?=\S)", re.MULTILINE)  # the rest of a report is indented

_MOST_BUFFERS = 30_000  # of the 65,535 that Oclgrind can number

_logs: list[IO[str]] = []
_buffers: list[object] = []


def driver() -> Path | None:
    """Oclgrind's OpenCL driver, which its packages do not register."""
    if command := shutil.which("oclgrind"):
        return next(Path(command).resolve().parents[1].glob("lib*/**/liboclgrind-rt-icd.so"), None)
    return None


def use_sanitizer() -> None:
    """Makes Oclgrind the device, with all of its checks on. Call it before anything else of OpenCL."""
    _logs.append(log := tempfile.TemporaryFile("r", errors="replace"))  # noqa: SIM115 - lives as long as the process
    os.environ.update(
        OCLGRIND_DATA_RACES="1",
        OCLGRIND_UNINITIALIZED="1",
        OCLGRIND_NUM_THREADS="1",
        OCLGRIND_MAX_ERRORS=str(2**31 - 1),  # it counts over the life of the process
        OCLGRIND_LOG=f"/dev/fd/{log.fileno()}",
        # Optimizing turns branches into selects that read unwritten values, and merges source lines.
        OCLGRIND_BUILD_OPTIONS="-cl-opt-disable",
    )


def is_on() -> bool:
    return bool(_logs)


def keep(buffer: object) -> None:
    """Oclgrind reuses a freed buffer's number with its record of written bytes, and then reports falsely."""
    _buffers.append(buffer)


def is_spent() -> bool:
    """Whether the process must be replaced."""
    return len(_buffers) > _MOST_BUFFERS


def reported(quote: Callable[[str, int], str]) -> DeviceFault | None:
    """The fault, if any, since the last call. `quote` gives the text of a file's line."""
    log = _logs[0].read()
    if gave_up := _FATAL.search(log):
        raise Unsupported(f"Oclgrind cannot run this kernel: {gave_up[1]}")
    reports = [report for report in _START.split(log) if report.strip()]
    if not reports:
        return None
    # An unwritten value is often only the consequence of a race or a bad access.
    report = min(reports, key=lambda text: "ninitialized" in text.partition("\n")[0])
    what = re.sub(r" (at|to|from) (\w+) memory address \S+", r" \1 \2 memory", report.partition("\n")[0]).strip()
    kernel = f" in {match[1]}" if (match := _KERNEL.search(report)) else ""
    places = sorted({(file, int(line)) for line, file in _PLACE.findall(report)})
    lines = [f"{file}, line {line}: {quote(file, line)}" for file, line in places]
    kind = "race" if "race" in what or "divergence" in what else "memory"
    # Neither the line nor the width of the access, so that one fault stays one across edits and dtypes.
    detail = re.sub(r" of size \d+|^(Read|Write)-write ", "", what) + kernel
    return DeviceFault(kind, detail, "\n".join([what + kernel, *lines]))
