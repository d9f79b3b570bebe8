"""What TVM's kernels need of opsieve's OpenCL runtime. In a reproducer, `runtime_alone` takes its place."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opsieve.backends.instrumentation import Watch
from opsieve.backends.limits import PROFILES, Limits, profile_in_use
from opsieve.backends.opencl.devices import queue
from opsieve.backends.opencl.program import Program
from opsieve.backends.opencl.tensor import upload

# Takes a kernel's name, its groups, its lanes and its arguments, and updates the arrays among those in place.
Launch = Callable[[str, Sequence[int], Sequence[int], Sequence[Any]], None]


def asked_limits() -> Limits | None:
    return PROFILES.get(profile_in_use() or "")


def count_launch() -> None:
    Watch.launches += 1


def on_opencl(source: str) -> Launch:
    for extension in ("cl_khr_fp16", "cl_khr_fp64"):
        if f"#ifdef {extension}" in source and extension not in queue().device.extensions:
            raise NotImplementedError(f"the device lacks {extension}")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "generated.cl")).write_text(source, "utf-8")
        program = Program(path)

    def launch(name: str, groups: Sequence[int], lanes: Sequence[int], args: Sequence[Any]) -> None:
        arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
        tensors = {key: upload(array) for key, array in arrays.items()}
        program.launch(name, groups, lanes, *(tensors.get(id(arg), arg) for arg in args))
        for key, array in arrays.items():
            array[:] = tensors[key].numpy()

    return launch
