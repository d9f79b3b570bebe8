"""Eager torch: the second reference, and the `torch` backend."""

from collections.abc import Callable
from typing import Any

from opsieve.backends.arrays import library
from opsieve.backends.compilers.route import Compiled, Route
from opsieve.backends.contract import on_torch
from opsieve.backends.kernel import Kernel
from opsieve.reference.op import Op
from opsieve.reference.ops import every_op


def torch_function(op: Op) -> Callable[..., Any]:
    import torch

    return op.in_torch(torch)


def kernel(op: Op, device: str = "") -> Kernel:
    return Kernel(op, torch_function(op), library("torch", device), on_torch(device), is_eager_torch=True)


def as_compiler(op: Op, device: str = "") -> Compiled:
    """Runs whole programs, a call at a time."""
    from opsieve.backends.compilers.torch_ops import TORCH_IN_PLACE

    route = Route(device, on_torch(device), TORCH_IN_PLACE, [("compile", lambda program, inputs: program)])
    return Compiled.of(op, route, route.contract, is_eager_torch=True)


def kernels(device: str = "") -> list[Kernel]:
    return [kernel(op, device) for op in every_op() if op.is_in_torch]
