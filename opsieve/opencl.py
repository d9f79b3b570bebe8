"""The public API for launching OpenCL kernels from `implements(..., arrays="opencl")` functions."""

from opsieve.backends.opencl.limits import Limits, use_limits
from opsieve.backends.opencl.program import Program, limits
from opsieve.backends.opencl.tensor import Tensor, empty, upload

__all__ = ["Limits", "Program", "Tensor", "empty", "limits", "upload", "use_limits"]
