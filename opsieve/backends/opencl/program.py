"""Builds .cl files and launches their kernels, within the limits in force."""

import functools
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from opsieve.backends.compiling import compiling
from opsieve.backends.opencl.devices import queue
from opsieve.backends.opencl.limits import PROFILES, Limits, profile_in_use
from opsieve.backends.opencl.tensor import MAX_RANK, Tensor
from opsieve.errors import Unsupported
from opsieve.reference import dtypes

KERNELS = Path(__file__).with_name("kernels")

_C_TYPES = {
    dtypes.BOOL: "uchar",
    dtypes.UINT8: "uchar",
    dtypes.INT8: "char",
    dtypes.INT16: "short",
    dtypes.INT32: "int",
    dtypes.INT64: "long",
    dtypes.FLOAT16: "half",
    dtypes.BFLOAT16: "ushort",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
}


def limits() -> Limits:
    """The limits in force, for planning launches."""
    return _limits(profile_in_use())


@functools.cache
def _limits(profile: str | None) -> Limits:
    lanes = queue().device.max_work_group_size
    if profile is None:
        return Limits((2**31 - 1,) * 3, lanes)
    return Limits(PROFILES[profile].groups, min(PROFILES[profile].lanes, lanes))


class BuildError(Exception):
    """The OpenCL compiler refused a program. The message is its log."""


class Program:
    """The kernels of a .cl file. They may use `Layout` and `locate`, and are built on first use."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._source = self._read(Path(path))
        self._programs: dict[object, cl.Program] = {}
        self._kernels: dict[object, cl.Kernel] = {}

    def launch(
        self, kernel: str, groups: int | Sequence[int], lanes: int | Sequence[int], *args: Any, **defines: Any
    ) -> None:
        """Runs `groups` work-groups of `lanes` work-items; each is a number, or up to three.

        A Tensor is passed as a pointer to the start of its buffer, an int as a long, a float as
        a float, and a NumPy scalar or bytes as they are. Each keyword becomes a macro, a dtype
        its C type.
        """
        grid, group = ([size] if isinstance(size, int | np.integer) else list(size) for size in (groups, lanes))
        rank = max(len(grid), len(group))
        grid, group = grid + [1] * (rank - len(grid)), group + [1] * (rank - len(group))
        limits().check(kernel, grid, group)
        if 0 in grid:
            return
        built = self._kernel(kernel, tuple(defines.items()))
        if len(args) != built.num_args:
            raise TypeError(f"{kernel} takes {built.num_args} arguments, and was given {len(args)}")
        for place, arg in enumerate(args):
            built.set_arg(place, _argument(arg))
        items = tuple(g * n for g, n in zip(grid, group, strict=True))
        cl.enqueue_nd_range_kernel(queue(), built, items, tuple(group))

    def _read(self, path: Path) -> str:
        name = "".join(char if char.isalnum() or char in "._-" else "_" for char in path.name)
        return f'#line 1 "{name}"\n{path.read_text(encoding="utf-8-sig", errors="replace")}\n'

    def _kernel(self, name: str, defines: tuple[tuple[str, Any], ...]) -> cl.Kernel:
        if (name, defines) not in self._kernels:
            if defines not in self._programs:
                self._programs[defines] = self._build({"MAX_RANK": MAX_RANK, **dict(defines)})
            self._kernels[name, defines] = cl.Kernel(self._programs[defines], name)
        return self._kernels[name, defines]

    def _build(self, defines: dict[str, Any]) -> cl.Program:
        device = queue().device
        macros = {name: _C_TYPES[value] if isinstance(value, np.dtype) else value for name, value in defines.items()}
        if "double" in macros.values() and "cl_khr_fp64" not in device.extensions:
            raise Unsupported("the device has no float64")
        head = "".join(
            f"#define {name} {int(value) if value in (True, False) else value}\n" for name, value in macros.items()
        )
        program: cl.Program = cl.Program(queue().context, head + (KERNELS / "layout.h").read_text() + self._source)
        try:
            with compiling():
                program.build("-w")
                program.get_info(cl.program_info.BINARY_SIZES)  # or PoCL would finish compiling in the first launch
            return program
        except cl.RuntimeError as error:
            lines = [line for line in str(error).splitlines() if "error" in line and "clBuildProgram" not in line]
            raise BuildError("\n".join(lines) or str(error)) from None


def _argument(arg: Any) -> Any:
    if isinstance(arg, Tensor):
        return arg.buffer
    if isinstance(arg, int):
        return struct.pack("=q", arg)
    return np.float32(arg) if type(arg) is float else arg
