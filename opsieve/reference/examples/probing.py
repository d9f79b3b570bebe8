"""Tries a reference on other sizes and contents than its example's."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opsieve.case import Tensor
from opsieve.case.dtypes import BOOL, is_float
from opsieve.reference.examples.axes import Pattern, Sizes, flat, nested, shape_at
from opsieve.reference.examples.function import as_torch
from opsieve.reference.sampler import Args

_MOST_ELEMENTS = 2**22

Patterns = Mapping[str, Pattern]


class Prober:
    def __init__(self, run: Callable[[Args], Sequence[torch.Tensor]], example: Args) -> None:
        self.run, self.example, self.leaves = run, example, flat(example)
        self.tensors = {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Tensor)}
        self.segments: dict[str, tuple[str, str, int]] = {}  # offsets or parts, and the axis that they divide
        self.keeps_values = False  # whether the reference takes only values like the example's
        self.count = 0
        self._most = max([_MOST_ELEMENTS, *(3 * tensor.size for tensor in self.tensors.values())])
        self._floats: dict[tuple[str, tuple[int, ...]], torch.Tensor] = {}

    def integers(self) -> list[str]:
        return [name for name, x in self.tensors.items() if not is_float(x.dtype) and x.dtype != BOOL]

    def arguments(self, patterns: Patterns, sizes: Sizes, given: Mapping[str, Any] = {}) -> Args:
        """`given` has a number to fill a tensor with, or a scalar's value."""
        shapes = {name: shape_at(pattern, sizes) for name, pattern in patterns.items()}
        if any(math.prod(shapes[name]) > self._most for name in self.tensors):
            raise MemoryError
        leaves = {
            name: shapes[name][0] if name in shapes else x
            for name, x in self.leaves.items()
            if name not in self.tensors
        }
        leaves = as_torch(leaves | dict(given))
        for name in self.tensors:
            tensor = self._filled(name, shapes)
            leaves[name] = torch.full_like(tensor, given[name]) if name in given else tensor
        return nested(self.example, leaves)

    def outputs(self, patterns: Patterns, sizes: Sizes, given: Mapping[str, Any] = {}) -> Sequence[torch.Tensor] | None:
        """None if the reference does not take the call."""
        self.count += 1
        try:
            return self.run(self.arguments(patterns, sizes, given))
        except Exception:
            return None

    def _filled(self, name: str, shapes: Mapping[str, tuple[int, ...]]) -> torch.Tensor:
        """The same sizes always give the same values, in row-major order."""
        own, shape = self.tensors[name], shapes[name]
        if name in self.segments:
            kind, other, axis = self.segments[name]
            offsets = np.linspace(0, shapes[other][axis], shape[0] + (kind == "parts")).round()
            values = offsets if kind == "offsets" else np.diff(offsets)
        elif is_float(own.dtype) and not self.keeps_values:
            if (name, shape) not in self._floats:
                generator = torch.Generator().manual_seed(list(self.tensors).index(name))
                drawn = torch.rand(math.prod(shape), generator=generator).view(shape) / 2 + 0.25
                self._floats = {key: x for key, x in self._floats.items() if key[0] != name}
                self._floats[name, shape] = drawn.to(getattr(torch, own.dtype.name))
            return self._floats[name, shape].clone()
        else:
            values = np.resize(own.array.reshape(-1)[:4096], shape)
            values = values if self.keeps_values or is_float(own.dtype) else np.minimum(values, 1)
        tensor: torch.Tensor = as_torch({name: Tensor.of(np.asarray(values).astype(own.dtype))})[name]
        return tensor


def are_close(a: Sequence[torch.Tensor] | None, b: Sequence[torch.Tensor] | None, tolerance: float = 0) -> bool:
    """In row-major order, whatever their shapes."""
    if a is None or b is None or [x.numel() for x in a] != [y.numel() for y in b]:
        return False
    pairs = ((x.double().reshape(-1), y.double().reshape(-1)) for x, y in zip(a, b, strict=True))
    return all(torch.allclose(x, y, tolerance, 0, equal_nan=True) for x, y in pairs)
