"""Kernel arguments other than plain tensors."""

from typing import Any

import numpy as np

from opsieve.backends.opencl.plan import described, fitted, working
from opsieve.backends.opencl.tensor import Tensor
from opsieve.case import DType


def scalar(value: float, dtype: DType) -> Any:
    """The argument for a parameter of type T."""
    if type(value) is int and 0 <= value < 2**24:  # the usual case, which every type holds
        return working(dtype).type(fitted(value, dtype))
    with np.errstate(over="ignore"):
        return np.array(fitted(value, dtype)).astype(working(dtype))[()]


def optional(tensor: Tensor | None, like: Tensor) -> list[Any]:
    """The arguments for a TENSOR parameter that is broadcast to the shape of `like`, or null."""
    return [None, like.layout] if tensor is None else described(tensor.expand(like.shape))
