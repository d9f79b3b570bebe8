"""Kernel arguments other than plain tensors."""

from typing import Any

import numpy as np

from opsieve.backends.opencl.plan import described, fitted, working
from opsieve.backends.opencl.tensor import Tensor
from opsieve.reference.dtypes import DType

__all__: list[str] = []


@np.errstate(over="ignore")
def scalar(value: float, dtype: DType) -> Any:
    """The argument for a parameter of type T."""
    return np.array(fitted(value, dtype)).astype(working(dtype))[()]


def optional(tensor: Tensor | None, like: Tensor) -> list[Any]:
    """The arguments for a TENSOR parameter that is broadcast to the shape of `like`, or null."""
    return [None, like.layout] if tensor is None else described(tensor.expand(like.shape))
