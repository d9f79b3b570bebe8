"""`runtime` in plain PyOpenCL, to be copied into reproducers."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from opsieve.backends.compilers.tvm.runtime import Launch
from opsieve.backends.limits import Limits

LIMITS = None
SANITIZE = False


def asked_limits() -> Limits | None:
    return LIMITS and Limits(*LIMITS)


def count_launch() -> None:
    pass


def on_opencl(source: str) -> Launch:
    log = oclgrind() if SANITIZE else None
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    program = cl.Program(queue.context, source).build("-w")

    def launch(name: str, groups: Sequence[int], lanes: Sequence[int], args: Sequence[Any]) -> None:
        arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
        buffers = {key: cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, a.nbytes or 1) for key, a in arrays.items()}
        pairs = [(array, buffers[key]) for key, array in arrays.items() if array.size]
        for array, buffer in pairs:
            cl.enqueue_copy(queue, buffer, array)
        items = tuple(count * size for count, size in zip(groups, lanes, strict=True))
        cl.Kernel(program, name)(queue, items, tuple(lanes), *(buffers.get(id(arg), arg) for arg in args))
        for array, buffer in pairs:
            cl.enqueue_copy(queue, array, buffer)
        if log and (lines := log.read().split("\n\n")[0].strip().splitlines()):
            raise RuntimeError(f"in {name}, Oclgrind reports: {lines[0]}")

    return launch


def oclgrind() -> Any:
    """Makes the simulator the device, and gives its log."""
    command = shutil.which("oclgrind") or sys.exit("this needs Oclgrind")
    log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
    driver = next(Path(command).resolve().parents[1].glob("lib*/**/liboclgrind-rt-icd.so"))
    os.environ.update(
        OCL_ICD_VENDORS=str(driver),
        OCLGRIND_DATA_RACES="1",
        OCLGRIND_UNINITIALIZED="1",
        OCLGRIND_BUILD_OPTIONS="-cl-opt-disable",
        OCLGRIND_LOG=log.name,
    )
    return log
