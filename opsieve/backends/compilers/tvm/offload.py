"""Runs what TVM compiles for a GPU, without a GPU runtime of its own.

Device memory is host memory here. TVM's host code runs as it is, and finds Python functions under its kernels' names.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from opsieve.backends.compilers.tvm.runtime import Launch, asked_limits, on_opencl
from opsieve.backends.compilers.tvm.steps import executable, padded
from opsieve.backends.compilers.tvm.webgpu import MOST_ALONG_X, on_webgpu
from opsieve.backends.instrumentation import POISON
from opsieve.backends.limits import PROFILES

_TARGETS: dict[str, dict[str, Any]] = {"cuda": {"arch": "sm_80", "max_shared_memory_per_block": 49_152}}
_DATA_OFFSET = 24  # of the DLTensor in a tensor object, after the header of tvm-ffi's C ABI

_generated: list[tuple[Any, str]] = []  # device modules, with their source
_buffers: dict[int, Any] = {}  # as arrays, by address, since a launch passes no sizes
_errors: list[Exception] = []  # of a launch, which would not come through TVM's frames as itself


def build_for(module: Any, kind: str, narrow: bool = False) -> Callable[..., Any]:
    """Nothing runs CUDA's kernels, so its outputs mean nothing."""
    _take_over(kind)
    _generated.clear()
    device = tvm.device(kind)
    machine = relax.VirtualMachine(executable(module, _target(kind), narrow), device, memory_cfg="naive")
    machine.set_instrument(functools.partial(_note_tensors, _filling(kind)))
    kernels: dict[str, Callable[..., None]] = {}
    for functions, source in _generated:
        launch = None if kind == "cuda" else on_opencl(source) if kind == "opencl" else on_webgpu(source)
        kernels |= {f.name_hint: _stand_in(f.name_hint, code, kind, launch) for f, code in functions.functions_items()}

    def run(*inputs: Any) -> list[Any]:
        for name, call in kernels.items():  # names repeat between programs
            tvm_ffi.register_global_func(name, call, override=True)
        try:
            return [output.numpy() for output in machine["main"](*(padded(x, device) for x in inputs))]
        finally:
            _buffers.clear()
            if _errors:
                raise _errors.pop()

    return run


def _limits(kind: str) -> list[Any]:
    return [limits for limits in (PROFILES.get(kind), asked_limits()) if limits]


def _target(kind: str) -> Any:
    """It knows how many lanes a group may have, so that only TVM's own mistakes break that limit."""
    settings = {"kind": kind, **_TARGETS.get(kind, {})}
    if lanes := min((limits.lanes for limits in _limits(kind)), default=None):
        settings |= {"max_num_threads": lanes} | ({} if kind == "webgpu" else {"max_threads_per_block": lanes})
    return tvm.target.Target(settings, host="llvm")


def _stand_in(name: str, kernel: Any, kind: str, launch: Launch | None) -> Callable[..., None]:
    """What the host code calls for this kernel: with its arguments, then the extents of its launch."""
    types = [getattr(p, "dtype", None) or getattr(p.ty, "dtype", None) for p in kernel.params]  # `ty` since 0.26
    tags = list(map(str, kernel.attrs["tirx.kernel_launch_params"]))

    def call(*values: Any) -> None:
        extents = dict(zip(tags, values[len(types) :], strict=False))
        if _errors or (kind == "webgpu" and 0 in extents.values()):
            return
        # TVM's native runtimes launch one in place of none (LaunchParamConfig::Extract).
        groups, lanes = ([extents.get(f"{tag}.{axis}") or 1 for axis in "xyz"] for tag in ("blockIdx", "threadIdx"))
        try:
            for limits in _limits(kind):
                limits.check(name, [min(groups[0], MOST_ALONG_X), *groups[1:]] if kind == "webgpu" else groups, lanes)
            if launch:
                launch(name, groups, lanes, list(map(_argument, values, types)))
        except Exception as error:
            _errors.append(error)

    return call


@functools.cache
def _take_over(kind: str) -> object:
    """Gives a callback, which the cache keeps alive."""
    generate = tvm.get_global_func(f"target.build.{kind}")
    runtime = tvm.base._LOADED_LIBS["tvm_runtime"]
    number, size = ctypes.c_int, ctypes.c_uint64
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, number, number, size, number, number)
    allocate = signature(("TVMBackendAllocWorkspace", runtime))

    def keep_source(functions: Any, target: Any) -> None:
        _generated.append((functions, generate(functions, target).inspect_source()))

    def workspace(device: int, place: int, size: int, code: int, bits: int) -> int:
        address: int = allocate(device, place, size, code, bits)
        _note(address, size, bits, _filling(kind))
        return address

    tvm_ffi.register_global_func(f"device_api.{kind}", tvm.get_global_func("device_api.cpu"), override=True)
    tvm_ffi.register_global_func(f"target.build.{kind}", keep_source, override=True)
    tvm_ffi.LIB.TVMFFIEnvModRegisterContextSymbol(b"__TVMBackendAllocWorkspace", callback := signature(workspace))
    return callback


def _filling(kind: str) -> int:
    """The byte in new memory. Host code may index with what a CUDA kernel would have written."""
    return 0 if kind == "cuda" else POISON


def _note_tensors(filling: int, _: Any, name: str, before: bool, result: Any, *args: Any) -> None:
    """Hears of each call that the virtual machine makes."""
    is_new = not before and name == "vm.builtin.alloc_tensor"
    for tensor in [result] if is_new else args if before else ():
        if isinstance(tensor, tvm_ffi.Tensor):
            address = ctypes.c_size_t.from_address(tensor.__chandle__() + _DATA_OFFSET).value
            width = np.dtype(str(tensor.dtype)).itemsize
            _note(address, tensor.numel() * width, 8 * width, filling if is_new else None)


def _note(address: int, size: int, bits: int, filling: int | None) -> None:
    if filling is not None:
        ctypes.memset(address, filling, size)
    _buffers[address] = np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), f"u{max(bits // 8, 1)}")


def _argument(value: Any, dtype: Any) -> Any:
    if value is None or isinstance(value, ctypes.c_void_p):
        return _buffers[getattr(value, "value", 0) or 0]
    return np.array(value).astype(str(dtype))[()]
