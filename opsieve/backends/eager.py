"""Eager torch: the second reference, and the `torch` backend."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opsieve.backends.arrays import library
from opsieve.backends.compilers.route import Compiled, Route
from opsieve.backends.contract import Convention, on_torch
from opsieve.backends.kernel import Kernel
from opsieve.reference.context import HOPPER_BITS
from opsieve.reference.op import Op
from opsieve.reference.ops import every_op
from opsieve.reference.ops.quantized import has_blocks

_MESSAGES = "the messages of torch._scaled_mm"
_ELSEWHERE = [Convention(["scaled_mm"], "torch has scales by block only on CUDA", _MESSAGES, has_blocks)]
_ON_CUDA = [
    Convention(
        ["scaled_mm"],
        "cuBLAS takes a row-major factor and a column-major one, in multiples of 16",
        _MESSAGES,
        lambda args: (
            any(n % 16 for n in args["mat2"].shape) or (args["input"].strides[1], args["mat2"].strides[0]) != (1, 1)
        ),
    )
]


def torch_function(op: Op) -> Callable[..., Any]:
    import torch

    return op.in_torch(torch)


def kernel(op: Op, device: str = "") -> Kernel:
    warnings.filterwarnings("ignore", category=UserWarning, module="opsieve|torch")  # its advice on our odd calls
    contract, is_cuda = on_torch(device), device.startswith("cuda")
    if is_cuda and op.name == "scaled_mm":
        contract = contract._replace(computes=replace(contract.computes, accumulator_bits=HOPPER_BITS))
    conventions = [each for each in (_ON_CUDA if is_cuda else _ELSEWHERE) if op.name in each.ops]
    return Kernel(op, torch_function(op), library("torch", device), contract, True, conventions)


def as_compiler(op: Op, device: str = "") -> Compiled:
    """Runs whole programs, a call at a time."""
    from opsieve.backends.compilers.torch_ops import TORCH_IN_PLACE

    route = Route(device, on_torch(device), TORCH_IN_PLACE, [("compile", lambda program, inputs: program)])
    return Compiled.of(op, route, route.contract, is_eager_torch=True)


def kernels(device: str = "") -> list[Kernel]:
    return [kernel(op, device) for op in every_op() if op.is_in_torch]
