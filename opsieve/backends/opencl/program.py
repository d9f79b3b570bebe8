"""Builds .cl files and launches their kernels, within the limits in force."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from opsieve.backends import sources
from opsieve.backends.instrumentation import Watch, current_trial, current_watch, stage
from opsieve.backends.limits import PROFILES, Limits, profile_in_use
from opsieve.backends.opencl import pages, sanitizer
from opsieve.backends.opencl.devices import queue
from opsieve.backends.opencl.memory import Stray
from opsieve.backends.opencl.parameters import Parameters
from opsieve.backends.opencl.tensor import MAX_RANK, Tensor
from opsieve.case import dtypes
from opsieve.errors import DeviceFault, Unsupported, UsageError

KERNELS = Path(__file__).with_name("kernels")

_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_NOTHING = contextlib.nullcontext()
_C_TYPES = {
    dtypes.BOOL: "uchar",
    dtypes.UINT8: "uchar",
    dtypes.UINT16: "ushort",
    dtypes.UINT32: "uint",
    dtypes.UINT64: "ulong",
    dtypes.INT8: "char",
    dtypes.INT16: "short",
    dtypes.INT32: "int",
    dtypes.INT64: "long",
    **dict.fromkeys(dtypes.FLOAT8S, "uchar"),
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
    return replace(PROFILES[profile], lanes=min(PROFILES[profile].lanes, lanes))


def lanes(most: int = 256) -> int:
    """A work-group size for this call: a power of two from 4 up, which fuzzing varies."""
    return 1 << min(current_trial().lanes, most, limits().lanes).bit_length() - 1


def local(count: int, dtype: DTypeLike) -> cl.LocalMemory:
    """The value for a kernel's `local` pointer parameter."""
    return cl.LocalMemory(max(count, 1) * np.dtype(dtype).itemsize)


class BuildError(Exception):
    """The OpenCL compiler refused a program. The message is its log."""


class Program:
    """The kernels of a .cl file. They may use `Layout` and `locate`, and are built on first use."""

    # PoCL compiles a kernel in its first launch unless made to earlier, and then a hang looks like compiling.
    _trusted_to_end = False

    def __init__(self, path: str | os.PathLike[str], options: str = "") -> None:
        """`options` are for the OpenCL compiler."""
        self._options, self._lines = options, dict[str, list[str]]()
        self._source = self._read(KERNELS / "layout.h") + self._read(Path(path))
        self._programs: dict[object, cl.Program | BuildError] = {}
        self._kernels: dict[object, tuple[cl.Kernel, Parameters, int]] = {}  # with its local bytes

    def __getstate__(self) -> dict[str, Any]:
        """`opsieve.check` sends a function to a worker with what it uses. Builds stay behind."""
        return vars(self) | {"_programs": {}, "_kernels": {}}

    def launch(
        self, kernel: str, groups: int | Sequence[int], lanes: int | Sequence[int], *args: Any, **defines: Any
    ) -> None:
        """Runs `groups` work-groups of `lanes` work-items; each is a number, or up to three.

        The arguments come in order, or as one dict by name. A Tensor is passed as a pointer to the start of its
        buffer, a Python number as the type that the kernel declares, and a NumPy scalar or bytes as they are. Each
        keyword becomes a macro, a dtype its C type.
        """
        if type(groups) is int and type(lanes) is int:
            grid, group, items = [groups], [lanes], [groups * lanes]
        else:
            grid, group = ([size] if isinstance(size, int | np.integer) else list(size) for size in (groups, lanes))
            grid, group = grid + [1] * (len(group) - len(grid)), group + [1] * (len(grid) - len(group))
            items = [count * size for count, size in zip(grid, group, strict=True)]
        limits().check(kernel, grid, group)
        if 0 in grid:
            return
        line, watch = queue(), current_watch()
        build = line.int_ptr, *defines.items()
        if is_first := not (known := self._kernels.get((kernel, build))):
            built = self._kernel(kernel, build, defines)
            # Drivers differ on whether this counts the arguments, so it is asked before any is set.
            declared = built.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, line.device)
            known = self._kernels[kernel, build] = built, Parameters(built), declared
        assert known
        built, parameters, declared = known
        tensors = parameters.set(args := tuple(parameters.in_order(args)))
        if profile_in_use():
            limits().check_local_memory(kernel, declared + sum(x.size for x in args if isinstance(x, cl.LocalMemory)))
        arenas = [arena for tensor in tensors.values() if (arena := tensor.block.arena)]
        with (
            stage("compile") if is_first and self._trusted_to_end else _NOTHING,
            pages.Catching(arenas) if arenas else _NOTHING,
        ):
            cl.enqueue_nd_range_kernel(line, built, tuple(items), tuple(group))
            line.finish()
        if watch:
            Watch.launches += 1
            watch.most_groups = max(watch.most_groups, int(math.prod(grid)))
            self._inspect(parameters, tensors, watch)

    def _inspect(self, parameters: Parameters, tensors: dict[int, Tensor], watch: Watch) -> None:
        if sanitizer.is_on() and (fault := sanitizer.reported(self._quote)):
            watch.faults.append(fault)
        for place, tensor in tensors.items():
            if not watch.faults and (stray := tensor.block.stray()):
                watch.faults.append(_fault(parameters, place, tensor, stray))

    def _quote(self, file: str, line: int) -> str:
        return "".join(self._lines.get(file, [])[line - 1 : line]).strip()

    def _read(self, path: Path, within: Sequence[Path] = ()) -> str:
        """The text, with the files that it includes: drivers differ on search paths, and on caching them."""
        name = "".join(char if char.isalnum() or char in "._-" else "_" for char in path.name)
        try:
            self._lines[name] = lines = re.split(r"\r\n?|\n", sources.read(path).decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise UsageError(f"{path} is not UTF-8 text: {error}") from None
        parts = [f'#line 1 "{name}"']
        for number, line in enumerate(lines, 1):
            included = (match := _INCLUDE.match(line)) and path.parent / match[1]
            if included and included.is_file():
                inner = "" if included.resolve() in within else self._read(included, [*within, path.resolve()])
                line = f'{inner}#line {number + 1} "{name}"'
            parts.append(line)
        return "\n".join([*parts, ""])

    def _kernel(self, name: str, build: object, defines: dict[str, Any]) -> cl.Kernel:
        if build not in self._programs:
            self._programs[build] = self._build({"MAX_RANK": MAX_RANK, **defines})
        if isinstance(program := self._programs[build], BuildError):
            raise BuildError(*program.args)
        if name not in (names := program.kernel_names.split(";")):
            raise BuildError(f"the program has no kernel {name!r}, only {', '.join(names)}")
        try:
            return cl.Kernel(program, name)
        except cl.LogicError:
            if sanitizer.is_on():
                raise Unsupported("Oclgrind cannot run this kernel; it gives its reason on standard error") from None
            raise

    def _preamble(self) -> tuple[str, str]:
        """Source to put first, and an option, for the device in use."""
        return "", ""

    def _build(self, defines: dict[str, Any]) -> cl.Program | BuildError:
        device = queue().device
        macros = {name: _C_TYPES[value] if isinstance(value, np.dtype) else value for name, value in defines.items()}
        if "double" in macros.values() and "cl_khr_fp64" not in device.extensions:
            raise Unsupported("the device has no float64")
        head = "".join(
            f"#define {name} {int(value) if value in (True, False) else value}\n" for name, value in macros.items()
        )
        preamble, option = self._preamble()
        program: cl.Program = cl.Program(queue().context, preamble + head + self._source)
        # As an option, this also keeps pyopencl's cache from serving an optimized build to the sanitizer.
        options = f"-w -cl-kernel-arg-info {self._options} {option}".strip() + " -cl-opt-disable" * sanitizer.is_on()
        try:
            with stage("compile"):
                program.build(options, [device])
                if not self._trusted_to_end:
                    program.get_info(cl.program_info.BINARY_SIZES)
            return program
        except cl.RuntimeError as error:
            lines = [line for line in str(error).splitlines() if "error" in line and "clBuildProgram" not in line]
            return BuildError("\n".join(lines) or str(error))


def _fault(parameters: Parameters, place: int, tensor: Tensor, stray: Stray) -> DeviceFault:
    width, access = tensor.dtype.itemsize, f"{parameters.function} {'writes' if stray.written else 'reads'}"
    detail = f"{access} {'before' if stray.place < 0 else 'after'} argument {place + 1}"
    message = f"{access} element {stray.place // width:,} of {parameters.name(place)}"
    return DeviceFault("memory", detail, f"{message}, a buffer of {tensor.block.size // width:,}")
