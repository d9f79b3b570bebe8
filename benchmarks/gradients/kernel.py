"""A fused kernel with its own backward pass, and the faults that `bug` can plant in that pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import opsieve
from opsieve.backends.kernel import Backend, collecting

KERNELS: dict[str, "Differentiable"] = {}

Function = type[torch.autograd.Function]


@dataclass(frozen=True)
class Differentiable:
    name: str
    reference: Callable[..., Any]
    example: tuple[Any, ...]
    function: Function  # takes `bug` first: a key of `faults`, or "" for none
    faults: dict[str, str]  # what each one does

    def kernel(self, bug: str) -> Callable[..., Any]:
        return partial(self.function.apply, bug)

    def backend(self, bug: str, **declared: Any) -> Backend:
        given = {"example": self.example, "name": f"gradients_{self.name}", "dtypes": ["float32", "bfloat16"]}
        with collecting() as kernels:
            opsieve.implements(self.reference, **given, **declared)(self.kernel(bug))
        return Backend(kernels)


def differentiable(
    name: str, reference: Callable[..., Any], *example: Any, **faults: str
) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        KERNELS[name] = Differentiable(name, reference, example, function, faults)
        return function

    return declare
