"""Small changes to a case, from which the reducer's moves are made."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from opsieve.reference import ops
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.dtypes import Array, cast
from opsieve.reference.oracle import invalidity, oracles
from opsieve.reference.shapes import Shape, dense_strides
from opsieve.reference.storage import PERIOD, Storage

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


def index_tensors(case: Case) -> list[Tensor]:
    """Those that hold indices or masks, not data."""
    return [
        leaf
        for call in case.calls
        for name, leaf in call.leaves()
        if isinstance(leaf, Tensor) and name in ops.named(call.op).auxiliary
    ]


def data_storages(case: Case) -> list[Storage]:
    indices = {tensor.storage for tensor in index_tensors(case)}
    return [storage for storage in case.storages if storage not in indices]


@dataclass(frozen=True)
class Style:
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

    def layout(self, shape: Shape) -> tuple[Shape, int]:
        """The strides, and the size of the storage."""
        order = self.order or tuple(range(len(shape)))
        block = [1 if axis in self.repeated else shape[axis] for axis in order]
        block[-1:] = [extent + self.padding for extent in block[-1:]]
        pitch = dict(zip(order, dense_strides(block), strict=True))
        strides = tuple(0 if axis in self.repeated else pitch[axis] * self.step for axis in range(len(shape)))
        return strides, self.offset + math.prod(block) * self.step

    def lay_out(self, values: Array) -> Tensor:
        if self == Style() or not values.size:
            return Tensor.of(values)
        strides, size = self.layout(values.shape)
        tensor = Tensor(Storage.of(np.full(size, cast(_GAP, values.dtype))), values.shape, strides, self.offset)
        tensor.array[...] = values
        return tensor


def remade(tensor: Tensor, shape: Shape, style: Style | None = None) -> Tensor:
    """A tensor like this one in another shape. One that has a recipe keeps it, so that nothing large is filled."""
    style, recipe = style or Style.of(tensor), tensor.storage.recipe
    if recipe and not recipe.sort:
        strides, size = style.layout(shape)
        recipe = replace(recipe, period=recipe.period or PERIOD * (size > PERIOD))
        return Tensor(Storage(tensor.dtype, size, recipe), shape, strides, style.offset)
    corner = tensor.array[tuple(map(slice, shape))] if len(shape) == tensor.ndim else tensor.array
    return style.lay_out(np.resize(corner, shape))


def with_fitting_out(case: Case) -> Case:
    """With `out` given the shape and dtype of the result, which another change may have altered."""
    call = case.calls[0]
    if ops.named(call.op).written(call) != "out" or invalidity(plain := with_args(Case((call,)), 0, {}, ["out"])):
        return case
    out, result = call.args["out"], oracles(plain)[0].values[0]
    if (out.shape, out.dtype) == (result.shape, result.dtype):
        return case
    style = Style.of(out) if out.ndim == result.ndim else Style(step=2 - out.is_plain)
    return with_args(case, 0, {"out": style.lay_out(np.ones_like(result))})


def with_counts_cut(case: Case, extent: int, length: int) -> Iterator[Case]:
    """The case with a count or a shape argument fitted to an axis that has gone from `extent` to `length`."""
    for place, call in enumerate(case.calls):
        op = ops.named(call.op)
        counts = [name for name in op.required if name not in (*op.operands, "dim") and type(call.args[name]) is int]
        if clipped := {name: length for name in counts if call.args[name] > length}:
            yield with_args(case, place, clipped)
        for name, value in call.args.items():  # a shape, such as normalized_shape
            if isinstance(value, tuple) and "dim" not in name and extent in value:
                yield with_args(case, place, {name: tuple(length if n == extent else n for n in value)})


def miniature(case: Case, most: int = 9) -> Case:
    """The case with long axes cut to about `most`. It stands in for a huge one wherever size does not matter."""
    long = sorted({n for tensor in case.tensors for n in tensor.shape if n > most})
    lengths = {extent: most + place for place, extent in enumerate(long)}  # those that differ still do
    for extent, length in lengths.items():
        case = next(with_counts_cut(case, extent, length), case)
    return with_tensors(case, {t: remade(t, tuple(lengths.get(n, n) for n in t.shape)) for t in case.tensors})
