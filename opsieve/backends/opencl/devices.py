"""Finds an OpenCL device that works. A listed device may not, so each must pass a probe kernel."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyopencl as cl

from opsieve.backends.instrumentation import current_trial
from opsieve.backends.opencl import sanitizer
from opsieve.errors import UsageError

_PROBE = "kernel void probe(global int *x) { x[get_global_id(0)] = 3 * (int)get_global_id(0) + 1; }"
_SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
_ONE_THREAD = ("basic", "cpu-minimal")  # PoCL's names for it, before and since version 4

_queues: list[cl.CommandQueue] = []  # on the device, then on its threaded twin if it has one
_contexts: list[cl.Context] = []  # Intel's runtime ends a released context, even while a queue uses it


def queue(name: str = "") -> cl.CommandQueue:
    """The queue for the current trial. The first call picks the first working device that has this name."""
    if not _queues:
        if sanitizer.is_on() and not sanitizer.driver():
            raise UsageError(sanitizer.MISSING)
        _queues.extend(_open("oclgrind" if sanitizer.is_on() else name or os.environ.get("OPSIEVE_DEVICE", "")))
    return _queues[-1 if current_trial().threaded else 0]


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()} {device.driver_version.strip()})"


def keeps_subnormals(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.DENORM)


def listed(simulator: bool = False) -> list[cl.Device]:
    """Every device that a driver lists, GPUs first. Oclgrind is too slow to be among them unless asked for."""
    # PoCL's one-thread device launches several times faster, so the threaded one only looks for races.
    os.environ.setdefault("POCL_DEVICES", "basic pthread")
    # Unpinned, its threads mostly take turns on one core, and a race stays hidden.
    os.environ.setdefault("POCL_AFFINITY", "1")
    # Otherwise PoCL compiles a kernel again for each new work-group size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    warnings.filterwarnings("ignore", category=cl.CompilerWarning)
    devices: list[cl.Device] = []
    # An error is the loader's way of saying that there is no driver.
    with _offering(sanitizer.driver() if simulator else _intel_runtime()), contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            devices += _devices_of(platform)
    devices = [device for device in devices if simulator == ("Oclgrind" in device.platform.name)]
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def drivers_without_devices() -> list[str]:
    """The names of those that the loader has found, but that list nothing."""
    listed()  # the loader looks for drivers only once
    try:
        return [platform.name.strip() for platform in cl.get_platforms() if not _devices_of(platform)]
    except cl.Error:
        return []


def probe(device: cl.Device) -> list[cl.CommandQueue]:
    """A queue on which a kernel has been built and has given the right answer, then one on its twin."""
    try:
        _contexts.append(context := cl.Context([device, *_threaded_twins(device)]))
        tried, *others = (cl.CommandQueue(context, member) for member in (device, *_threaded_twins(device)))
        result = np.zeros(4, np.int32)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        sanitizer.keep(buffer)
        cl.Kernel(cl.Program(context, _PROBE).build(devices=[device]), "probe")(tried, (4,), (4,), buffer)
        cl.enqueue_copy(tried, result, buffer)
    except cl.Error as error:
        lines = str(error).strip().splitlines()
        raise UsageError(next((line for line in lines if "error:" in line), lines[0]).strip()) from None
    if result.tolist() != [1, 4, 7, 10]:
        raise UsageError(f"the probe kernel gave {result.tolist()}")
    return [tried, *others]


def _open(name: str) -> list[cl.CommandQueue]:
    problems = []
    for device in listed(simulator="oclgrind" in name.lower()):
        if name and not _answers_to(device, name):
            problems.append(f"{describe(device)} is not {name!r}")
            continue
        try:
            return probe(device)
        except UsageError as error:
            problems.append(f"{describe(device)}: {error}")
    raise UsageError(f"no working OpenCL device ({'; '.join(problems) or 'no driver lists one'}); run `opsieve doctor`")


def _answers_to(device: cl.Device, name: str) -> bool:
    """Whether each word is in the driver's name or version, or in the device's."""
    driver = device.platform.name.replace("Portable Computing Language", "Portable Computing Language PoCL")
    # PoCL names a CPU after its maker, which must not pass for that maker's own driver.
    model = device.name.partition("-")[0] if "PoCL" in driver and device.type & cl.device_type.CPU else device.name
    text = f"{driver} {device.driver_version} {model}".lower()
    return all(word in text for word in re.split(r"[\s:]+", name.lower()))


def _threaded_twins(device: cl.Device) -> list[cl.Device]:
    if not device.name.startswith(_ONE_THREAD):
        return []
    cpus = (other for other in _devices_of(device.platform) if other.type & cl.device_type.CPU)
    return [other for other in cpus if not other.name.startswith(_ONE_THREAD)][:1]


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:
        return []


def _intel_runtime() -> Path | None:
    """The one from pip, whose own .icd file holds a wrong path. A user's choice of drivers stands."""
    library = Path(sys.prefix, "lib", "libintelocl.so")
    return library if library.exists() and "OCL_ICD_VENDORS" not in os.environ else None


@contextlib.contextmanager
def _offering(driver: Path | None) -> Iterator[None]:
    """Shows the loader a driver that is not registered, beside those that are."""
    if driver is None:
        yield
        return
    before = os.environ.get("OCL_ICD_VENDORS")
    with tempfile.TemporaryDirectory() as folder:
        for entry in _SYSTEM_VENDORS.glob("*.icd"):
            shutil.copy(entry, folder)
        Path(folder, "offered.icd").write_bytes(bytes(driver) + b"\n")
        os.environ["OCL_ICD_VENDORS"] = folder
        try:
            yield
        finally:
            del os.environ["OCL_ICD_VENDORS"]
            os.environ.update({} if before is None else {"OCL_ICD_VENDORS": before})
