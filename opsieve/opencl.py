"""The public API for launching OpenCL kernels from `implements(..., arrays="opencl")` functions."""

from opsieve.backends.limits import Limits, use_limits
from opsieve.backends.opencl.instrumentation import checked
from opsieve.backends.opencl.program import Program, lanes, limits, local
from opsieve.backends.opencl.sanitizer import use_sanitizer
from opsieve.backends.opencl.tensor import Tensor, empty, upload
from opsieve.errors import DeviceFault

__all__ = [
    "DeviceFault",
    "Limits",
    "Program",
    "Tensor",
    "checked",
    "empty",
    "lanes",
    "limits",
    "local",
    "upload",
    "use_limits",
    "use_sanitizer",
]
