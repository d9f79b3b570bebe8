"""Finds wrong answers in tensor kernels.

The public API is the names below and `opsieve.opencl`. Every other module may change.
"""

from opsieve.backends.kernel import implements
from opsieve.errors import Unsupported
from opsieve.reference.case import Case

__all__ = ["Case", "Unsupported", "implements"]
