"""A run of a function as a list of simple ATen calls, which can be run again in float64."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opsieve.reference.traced.kinds import Kind


class Slot(int):
    """Stands for a tensor among the arguments of a step."""


class Form(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype  # in the recorded run


@dataclass(slots=True)
class Step:
    kind: Kind
    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    terms: int = 0  # for `carried`
    read: Any = None  # what Python was handed
    is_backward: bool = False  # whether it is of a backward pass
    is_kink: bool = False  # whether it picks a slope, so that either side is right where its operands are equal

    def operands(self, values: Mapping[Slot, Tensor]) -> list[Any]:
        return [values[x] if type(x) is Slot else _filled(x, values) for x in self.args]

    def call(self, values: Mapping[Slot, Tensor]) -> Any:
        kwargs = {name: _filled(value, values) for name, value in self.kwargs.items()} if self.kwargs else {}
        return self.function(*self.operands(values), **kwargs)


def _filled(value: Any, values: Mapping[Slot, Tensor]) -> Any:
    if type(value) is Slot:
        return values[value]
    return [_filled(item, values) for item in value] if type(value) is list else value


@dataclass
class Tape:
    forms: list[Form] = field(default_factory=list)  # by slot
    memories: list[Tensor] = field(default_factory=list)  # the storages that the run was given, floats in float64
    given: dict[Slot, tuple[int, int]] = field(default_factory=dict)  # each with its memory and its offset there
    steps: list[Step] = field(default_factory=list)
    results: Sequence[Slot] = ()
    writes: set[int] = field(default_factory=set)  # the storages that were written in the recorded run

    def writes_to(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage()._cdata in self.writes

    def start(self) -> dict[Slot, Tensor]:
        """The tensors that no step makes, for one more run."""
        memories = [memory.clone() for memory in self.memories] if self.writes else self.memories
        forms = self.forms
        return {s: memories[m].as_strided(forms[s].shape, forms[s].strides, at) for s, (m, at) in self.given.items()}

    def run(self, step: Step, values: Mapping[Slot, Tensor]) -> list[Tensor]:
        """The step's outputs, laid out as they were. Raises RuntimeError if other values give them another shape."""
        made = step.call(values)
        outputs = [made] if isinstance(made, Tensor) else list(made)
        for place, slot in enumerate(step.outputs):
            shape, strides, _ = self.forms[slot]
            if (output := outputs[place]).shape != shape:
                raise RuntimeError("a shape depends on rounding")
            if output.stride() != strides and step.kind not in (Kind.VIEW, Kind.WRITE):
                outputs[place] = torch.empty_strided(shape, strides, dtype=output.dtype).copy_(output)
        return outputs

    @functools.cached_property
    def last_uses(self) -> dict[Slot, int]:
        uses = {slot: place for place, step in enumerate(self.steps) for slot in step.inputs}
        return uses | dict.fromkeys(self.results, len(self.steps))
