"""Small changes to a case that need no knowledge of its ops."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from opsieve.case.calls import Call, Case, Tensor
from opsieve.case.dtypes import Array, cast
from opsieve.case.storage import PERIOD, Shape, Storage, dense_strides

_GAP = 7  # what lies between a view's elements, so that reading it shows


def with_tensors(case: Case, changes: Mapping[Tensor, Tensor]) -> Case:
    return Case(tuple(call.replacing(changes) for call in case.calls))


def with_contents(case: Case, contents: Mapping[Storage, Array]) -> Case:
    """Every view keeps its layout and its aliases."""
    storages = {old: Storage.of(data) for old, data in contents.items()}
    return with_tensors(
        case, {t: replace(t, storage=storages[t.storage]) for t in case.tensors if t.storage in storages}
    )


def with_args(case: Case, place: int, changes: Mapping[str, Any], without: Collection[str] = ()) -> Case:
    call = case.calls[place]
    args = {name: changes.get(name, value) for name, value in call.args.items() if name not in without}
    return Case((*case.calls[:place], Call(call.op, args), *case.calls[place + 1 :]))


def without_dim(case: Case, rank: int, gone: int) -> Case:
    """Renumbers each `dim` argument for a tensor of this rank that has lost an axis."""

    def renumbered(dim: Any) -> Any:
        if isinstance(dim, tuple):
            return tuple(renumbered(item) for item in dim if item % rank != gone)
        return dim if dim is None else 0 if dim % rank == gone else dim % rank - (dim % rank > gone)

    for place, call in enumerate(case.calls):
        if "dim" in call.args:
            case = with_args(case, place, {"dim": renumbered(call.args["dim"])})
    return case


@dataclass(frozen=True)
class Layout:
    """The gist of a layout, which can be given to values of another shape."""

    order: tuple[int, ...] = ()  # axes from slowest to fastest; empty for row-major
    repeated: frozenset[int] = frozenset()  # axes with a stride of zero
    step: int = 1
    padding: int = 0  # after each run along the fastest axis
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        if tensor.is_plain:
            return cls()
        long = [axis for axis, extent in enumerate(tensor.shape) if extent > 1]
        moving = sorted((axis for axis in long if tensor.strides[axis]), key=lambda axis: -tensor.strides[axis])
        step = min(tensor.strides[moving[-1]], 2) if moving else 1
        gaps = tensor.end - tensor.offset > math.prod(tensor.shape[axis] for axis in moving)
        order = (*(axis for axis in range(tensor.ndim) if axis not in moving), *moving)
        return cls(order, frozenset(long) - set(moving), step, int(gaps and step == 1), min(tensor.offset, 1))

    def strides_for(self, shape: Shape) -> tuple[Shape, int]:
        """The strides, and the size of the storage."""
        order = self.order or tuple(range(len(shape)))
        block = [1 if axis in self.repeated else shape[axis] for axis in order]
        block[-1:] = [extent + self.padding for extent in block[-1:]]
        pitch = dict(zip(order, dense_strides(block), strict=True))
        strides = tuple(0 if axis in self.repeated else pitch[axis] * self.step for axis in range(len(shape)))
        return strides, self.offset + math.prod(block) * self.step

    def lay_out(self, values: Array) -> Tensor:
        if self == Layout() or not values.size:
            return Tensor.of(values)
        strides, size = self.strides_for(values.shape)
        tensor = Tensor(Storage.of(np.full(size, cast(_GAP, values.dtype))), values.shape, strides, self.offset)
        tensor.array[...] = values
        return tensor


def remade(tensor: Tensor, shape: Shape, layout: Layout | None = None) -> Tensor:
    """A tensor like this one in another shape. One that has a recipe keeps it, so that nothing large is filled."""
    layout, recipe = layout or Layout.of(tensor), tensor.storage.recipe
    if recipe and not recipe.sort:
        strides, size = layout.strides_for(shape)
        recipe = replace(recipe, period=recipe.period or PERIOD * (size > PERIOD))
        return Tensor(Storage(tensor.dtype, size, recipe), shape, strides, layout.offset)
    corner = tensor.array[tuple(map(slice, shape))] if len(shape) == tensor.ndim else tensor.array
    return layout.lay_out(np.resize(corner, shape))
