"""Eager torch: the second reference, and the `torch` backend."""

import functools
from collections.abc import Callable
from typing import Any

from opsieve.backends.arrays import library
from opsieve.backends.compilers.route import Route
from opsieve.backends.kernel import Compiled, Kernel
from opsieve.backends.scope import Scope
from opsieve.reference.op import Op
from opsieve.reference.ops import every_op


def torch_function(op: Op) -> Callable[..., Any]:
    import torch

    if op.composed:
        return functools.partial(op.composed, torch)
    home = next(space for space in (torch.nn.functional, torch, torch.Tensor) if hasattr(space, op.name))
    function: Callable[..., Any] = getattr(home, op.name)
    return function


def kernel(op: Op, device: str = "") -> Kernel:
    return Kernel(
        op, torch_function(op), library("torch", device), Scope(arrays="torch", device=device, out="optionally"), True
    )


def as_compiler(op: Op, device: str = "") -> Compiled:
    """Runs whole programs, a call at a time."""
    from opsieve.backends.compilers.torch_ops import TORCH_IN_PLACE

    plain = kernel(op, device)
    route = Route(device, plain.scope, TORCH_IN_PLACE, [("compile", lambda program, inputs: program)])
    return Compiled(op, route.run, plain.arrays, plain.scope, True, route=route)


def kernels(device: str = "") -> list[Kernel]:
    return [kernel(op, device) for op in every_op() if op.is_in_torch]
