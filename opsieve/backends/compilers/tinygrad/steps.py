"""What `Tensor.realize` does, taken apart so that one compile serves many values."""

import functools
import importlib.metadata
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tinygrad import Context, Device, Tensor, dtypes
from tinygrad.engine.realize import compile_linear, get_runtime, run_linear
from tinygrad.uop.ops import Ops

# No disk cache, which outlives an upgrade of the driver's compiler, and no pool of processes.
SETTINGS = {"DEV": "CL", "CACHELEVEL": 0, "PARALLEL": 0}


@functools.cache
def start() -> str:
    """Opens the device and names it. The system may have no OpenCL loader, but pyopencl's wheel has one."""
    for file in importlib.metadata.files("pyopencl") or ():
        if file.name.startswith("libOpenCL"):
            os.environ.setdefault("OPENCL_PATH", str(file.locate()))
    os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-w")  # it prints a count of warnings
    with Context(**SETTINGS):
        return f"tinygrad {importlib.metadata.version('tinygrad')}, {Device['CL'].device_name}"


def has_half() -> bool:
    return dtypes.half in Device["CL"].renderer.supported_dtypes()


def trace(program: Callable[..., Any], inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The inputs are buffers even without axes, where `Tensor(array)` would be a constant."""
    start()
    with Context(**SETTINGS):
        tensors = [Tensor.empty(x.shape, dtype=x.dtype.name) for x in inputs]
        return tensors, [output.clone("CL") for output in program(*tensors)]


def build(traced: tuple[list[Any], list[Any]]) -> Callable[..., list[Any]]:
    tensors, outputs = traced
    filled = [output for output in outputs if output.numel()]
    with Context(**SETTINGS):
        calls = compile_linear(Tensor.schedule_linear(*filled)) if filled else None
        for kernel in calls.toposort() if calls is not None else ():
            if kernel.op is Ops.PROGRAM:
                get_runtime("CL", kernel)  # OpenCL's compiler would otherwise wait for the first launch

    def run(*inputs: Any) -> list[Any]:
        for tensor, values in zip(tensors, inputs, strict=True):
            upload(tensor, values)
        if calls is not None:
            run_linear(calls, jit=True)
        return [download(output) for output in outputs]

    return run


def upload(tensor: Any, values: Any) -> None:
    if values.size:
        buffer = tensor.uop.buffer.ensure_allocated()
        buffer.allocator._copyin(buffer._buf, memoryview(bytearray(values.tobytes())))


def download(tensor: Any) -> Any:
    """As bytes, since `Tensor.numpy` widens bfloat16."""
    data = tensor.uop.buffer.ensure_allocated().as_memoryview() if tensor.numel() else b""
    return np.frombuffer(data, tensor.dtype.fmt or "bfloat16").reshape(tensor.shape)
