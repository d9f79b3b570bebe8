"""A fused kernel with a switch: with `bug` it makes one mistake, and without it is right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import opsieve
from opsieve.backends.kernel import Backend, collecting

KERNELS: dict[str, "Fused"] = {}

_GENERATOR = torch.Generator().manual_seed(0)


@dataclass(frozen=True)
class Fused:
    reference: Any
    function: Callable[..., Any]  # takes `bug` first
    declared: dict[str, Any]

    def backend(self, bug: bool) -> Backend:
        with collecting() as kernels:
            opsieve.implements(self.reference, **self.declared)(partial(self.function, bug))
        return Backend(kernels)


def fused(reference: Any, *example: Any, **declared: Any) -> Callable[..., Any]:
    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__name__
        given = {"example": example, "name": f"fused_{name}", "dtypes": ["float32", "bfloat16"]}
        KERNELS[name] = Fused(reference, function, given | declared)
        return function

    return declare


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=_GENERATOR)


def randint(below: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.randint(below, shape, generator=_GENERATOR, dtype=dtype)


def blocks(length: int, size: int) -> Iterator[slice]:
    """At least `size` long, and few enough for Python to loop over."""
    size *= max(length // (8 * size), 1)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def row_sum(x: torch.Tensor, size: int = 32) -> torch.Tensor:
    total = x.new_zeros(*x.shape[:-1], 1)
    for cut in blocks(x.shape[-1], size):
        total = total + x[..., cut].sum(-1, keepdim=True)
    return total


def tiled(a: torch.Tensor, b: torch.Tensor, drops_tail: bool = False) -> torch.Tensor:
    """A product that accumulates tiles in float32."""
    total = torch.zeros(*a.shape[:-1], b.shape[-1])
    for cut in blocks(a.shape[-1], 16):
        if not (drops_tail and cut.start and cut.stop - cut.start < 16):
            total = total + a[..., cut].float() @ b[..., cut, :].float()
    return total
