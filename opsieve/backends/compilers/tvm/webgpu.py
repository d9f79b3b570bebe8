"""Launches TVM's WGSL through wgpu, by the conventions of TVM's own web/src/webgpu.ts."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsieve.backends.compilers.tvm.runtime import Launch, count_launch

MOST_ALONG_X = 65_535  # groups; more are spread along z
_BINDINGS = {"storage, read_write": "storage", "storage, read": "read-only-storage", "uniform": "uniform"}


@functools.cache
def wgpu_device() -> Any:
    import wgpu

    os.environ.setdefault("NODEVICE_SELECT", "1")  # a layer of Mesa's, which complains where there is no desktop
    adapter = wgpu.gpu.request_adapter_sync()
    return adapter.request_device_sync(required_features=list({"shader-f16"} & adapter.features))


def on_webgpu(source: str) -> Launch:
    if missing := re.search(r"\b([iu](8|16|64)|f64)\b", source):
        raise NotImplementedError(f"WGSL has no {missing[0]}")
    device = wgpu_device()
    if "enable f16" in source and "shader-f16" not in device.features:
        raise NotImplementedError("the device has no float16")
    _, *parts = re.split(r"// Function: (\w+)", source)
    kernels = {name: _pipeline(name, code) for name, code in zip(parts[::2], parts[1::2], strict=True) if "fn " in code}

    def launch(name: str, groups: Sequence[int], lanes: Sequence[int], args: Sequence[Any]) -> None:
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        if max(array.nbytes for array in arrays) > device.limits["max-storage-buffer-binding-size"]:
            raise NotImplementedError("a buffer is past the device's limit")
        x, y, z = groups
        scalars = [arg.astype("f4" if arg.dtype.kind == "f" else "i4") for arg in args if isinstance(arg, np.generic)]
        uniform = b"".join(scalar.tobytes() for scalar in [*scalars, np.uint32(x)])
        while x > MOST_ALONG_X:
            x, z = -(-x // 2), 2 * z
        buffers = [_buffer(array.tobytes(), "STORAGE|COPY_SRC") for array in arrays] + [_buffer(uniform, "UNIFORM")]
        entries = [{"binding": place, "resource": {"buffer": buffer}} for place, buffer in enumerate(buffers)]
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(kernels[name])
        compute.set_bind_group(
            0, device.create_bind_group(layout=kernels[name].get_bind_group_layout(0), entries=entries)
        )
        compute.dispatch_workgroups(x, y, z)
        compute.end()
        device.queue.submit([encoder.finish()])
        for array, buffer in zip(arrays, buffers, strict=False):
            array[:] = np.frombuffer(device.queue.read_buffer(buffer), array.dtype, array.size)
        count_launch()

    return launch


def _pipeline(name: str, code: str) -> Any:
    """The layout is spelled out, since an automatic one leaves out a buffer that the kernel does not use."""
    device, spaces = wgpu_device(), re.findall(r"@binding\(\d+\) var<(.*?)>", code)
    entries = [
        {"binding": place, "visibility": "COMPUTE", "buffer": {"type": _BINDINGS[space]}}
        for place, space in enumerate(spaces)
    ]
    layout = device.create_pipeline_layout(bind_group_layouts=[device.create_bind_group_layout(entries=entries)])
    compute = {"module": device.create_shader_module(code=code), "entry_point": name}
    return device.create_compute_pipeline(layout=layout, compute=compute)


def _buffer(data: bytes, usage: str) -> Any:
    return wgpu_device().create_buffer_with_data(data=data.ljust(max(len(data) + 3 & -4, 4), b"\0"), usage=usage)
