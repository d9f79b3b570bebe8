"""Eager torch: the second reference, and the `torch` backend."""

import functools
from collections.abc import Callable
from typing import Any

from opsieve.backends.arrays import TorchArrays
from opsieve.backends.kernel import Kernel, Scope
from opsieve.reference.op import Op
from opsieve.reference.ops import OPS


def torch_function(op: Op) -> Callable[..., Any]:
    import torch

    if op.composed:
        return functools.partial(op.composed, torch)
    home = next(space for space in (torch.nn.functional, torch, torch.Tensor) if hasattr(space, op.name))
    function: Callable[..., Any] = getattr(home, op.name)
    return function


def kernels(device: str = "") -> list[Kernel]:
    arrays = TorchArrays(device or "cpu")
    return [Kernel(op, torch_function(op), arrays, Scope(arrays="torch"), is_eager_torch=True) for op in OPS.values()]
