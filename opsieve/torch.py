"""The checks that a kernel on torch tensors gets while it is fuzzed, for scripts and tests of your own."""

from opsieve.backends.torch_checks import checked
from opsieve.errors import DeviceFault

__all__ = ["DeviceFault", "checked"]
