"""Finds an OpenCL device that works. A listed device may not, so each must pass a probe kernel."""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

from opsieve.errors import UsageError

_PROBE = "kernel void probe(global int *x) { x[get_global_id(0)] = 3 * (int)get_global_id(0) + 1; }"
_SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")

_queue: cl.CommandQueue | None = None
_contexts: list[cl.Context] = []  # Intel's runtime ends a released context, even while a queue uses it


def queue(name: str = "") -> cl.CommandQueue:
    """The process's queue. The first call picks the first working device whose description has `name`."""
    global _queue
    if _queue is None:
        _queue = _open(name or os.environ.get("OPSIEVE_DEVICE", ""))
    return _queue


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()} {device.driver_version.strip()})"


def listed() -> list[cl.Device]:
    """Every device that a driver lists, GPUs first."""
    # PoCL's one-thread device launches several times faster, and workers already fill the cores.
    os.environ.setdefault("POCL_DEVICES", "basic")
    # Otherwise PoCL compiles a kernel again for each new work-group size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    warnings.filterwarnings("ignore", category=cl.CompilerWarning)
    devices: list[cl.Device] = []
    with tempfile.TemporaryDirectory() as folder:
        offered = _offer_intel_runtime(Path(folder))
        try:
            for platform in cl.get_platforms():
                devices += _devices_of(platform)
        except cl.Error:  # the loader's way of saying that there is no driver
            pass
        if offered:
            del os.environ["OCL_ICD_VENDORS"]
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def probe(device: cl.Device) -> cl.CommandQueue:
    """A queue on which a kernel has been built and has given the right answer."""
    try:
        _contexts.append(context := cl.Context([device]))
        tried = cl.CommandQueue(context)
        result = np.zeros(4, np.int32)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        cl.Kernel(cl.Program(context, _PROBE).build(), "probe")(tried, (4,), (4,), buffer)
        cl.enqueue_copy(tried, result, buffer)
    except cl.Error as error:
        lines = str(error).strip().splitlines()
        raise UsageError(next((line for line in lines if "error:" in line), lines[0]).strip()) from None
    if result.tolist() != [1, 4, 7, 10]:
        raise UsageError(f"the probe kernel gave {result.tolist()}")
    return tried


def _open(name: str) -> cl.CommandQueue:
    problems = []
    for device in listed():
        description = describe(device)
        alias = "pocl" if "Portable Computing" in description else ""
        # Only the driver's side of the description: PoCL's device is named after the CPU's maker.
        if name and not any(name.lower() in text.lower() for text in (alias, device.platform.name, *_gpu_name(device))):
            problems.append(f"{description} is not {name!r}")
            continue
        try:
            return probe(device)
        except UsageError as error:
            problems.append(f"{description}: {error}")
    raise UsageError(f"no working OpenCL device ({'; '.join(problems) or 'no driver'}); run `opsieve doctor`")


def _gpu_name(device: cl.Device) -> list[str]:
    return [] if device.type & cl.device_type.CPU else [device.name]


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:
        return []


def _offer_intel_runtime(folder: Path) -> bool:
    """Points the loader at Intel's pip runtime, whose own .icd file holds a wrong path."""
    library = Path(sys.prefix, "lib", "libintelocl.so")
    if not library.exists() or "OCL_ICD_VENDORS" in os.environ:
        return False
    for entry in _SYSTEM_VENDORS.glob("*.icd"):
        (folder / entry.name).write_bytes(entry.read_bytes())
    (folder / "intel-pip.icd").write_text(f"{library}\n")
    os.environ["OCL_ICD_VENDORS"] = str(folder)
    return True
