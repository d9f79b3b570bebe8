"""Tries each OpenCL device in a process of its own, since a broken driver may take that down."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from opsieve.backends.opencl import can_hold_a_cache
from opsieve.errors import UsageError

_PATIENCE = 120  # seconds
_INSTALLERS = {
    "apt-get": "sudo apt-get update && sudo apt-get install pocl-opencl-icd",
    "dnf": "sudo dnf install pocl",
    "pacman": "sudo pacman -S pocl",
}


def survey() -> list[tuple[str, str]]:
    """Each listed device with what is wrong with it, or "" if it works."""
    names, problem = _ask("list")
    if problem:
        return [("the OpenCL loader", problem)]
    return [(name, _ask(str(place))[1]) for place, name in enumerate(names)]


def remedies() -> list[str]:
    """What to do when no device works."""
    idle = _ask("idle")[0]
    lines = [f"The driver {name} is installed, but lists no device." for name in idle]
    lines += [
        f"{variable} is set to {folder!r}, which cannot be written to; change it, or: unset {variable}"
        for variable in ("POCL_CACHE_DIR", "XDG_CACHE_HOME")
        if (folder := os.environ.get(variable)) and not can_hold_a_cache(Path(folder))
    ]
    lines += [
        f"{variable} is set to {os.environ[variable]!r}; if that is not meant: unset {variable}"
        for variable in ("OCL_ICD_VENDORS", "POCL_DEVICES")
        if variable in os.environ
    ]
    for entry in Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")).glob("*.icd"):
        library = entry.read_text(errors="replace").strip() if os.access(entry, os.R_OK) else ""
        if library.startswith("/") and not Path(library).exists():
            lines.append(f"{entry} names {library}, which does not exist")
    if "Portable Computing Language" in idle:
        return [*lines, f"To see PoCL's reason: POCL_DEBUG=err,warn {sys.executable} -m {__spec__.name} list"]
    lines += [f"Install PoCL: {command}" for tool, command in _INSTALLERS.items() if shutil.which(tool)]
    pip = f"{sys.executable} -m pip install"
    lines.append(f"Without root, on a CPU that its older compiler knows: {pip} 'pyopencl[pocl]'")
    if platform.machine() == "x86_64":
        lines.append(f"Or Intel's CPU runtime (0.8 GB, Intel's licence): {pip} intel-opencl-rt intel-cmplr-lib-rt")
    return lines


def _ask(question: str) -> tuple[list[str], str]:
    command = [sys.executable, "-m", __spec__.name, question]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}  # a device's name need not fit the locale
    try:
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", env=environment, timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return [], f"no answer within {_PATIENCE} s"
    if done.returncode < 0:
        return [], f"the driver crashed with signal {-done.returncode}"
    return done.stdout.splitlines(), (done.stderr.strip().splitlines() or ["failed"])[-1] if done.returncode else ""


def _answer(question: str) -> None:
    from opsieve.backends.opencl import devices

    try:
        if question == "list":
            print(*map(devices.describe, devices.listed()), sep="\n", end="")
        elif question == "idle":
            print(*devices.drivers_without_devices(), sep="\n", end="")
        elif question == "any":  # for the `run` script
            print(devices.describe(devices.queue().device))
        else:
            devices.probe(devices.listed()[int(question)])
    except UsageError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _answer(sys.argv[1])
