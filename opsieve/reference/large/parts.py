"""Cuts a large call into parts whose outputs do not depend on each other, so that each is judged in little memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from opsieve.case import Call, Shape, Tensor
from opsieve.reference import ops
from opsieve.reference.op import Is, Op
from opsieve.reference.shapes import axes

PART = 2**18  # elements

Place: TypeAlias = tuple[slice, ...]


class FreeAxis(NamedTuple):
    """An axis of the outputs, with the axes of the inputs that run along it."""

    output: int
    extent: int
    inputs: dict[str, int]


def has_parts(op: Op) -> bool:
    return op.has(Is.POINTWISE | Is.ALONG_DIM | Is.REDUCTION) or op.batch is not None


def is_reduction(call: Call) -> bool:
    return ops.named(call.op).has(Is.REDUCTION) and row_axes(call) is not None


def row_axes(call: Call) -> Shape | None:
    """The axes of `input` that the op works along, if it is an op of that kind."""
    if not (op := ops.named(call.op)).has(Is.ALONG_DIM | Is.REDUCTION) or call.args.get("other") is not None:
        return None
    dim = (op.defaults | dict(call.args))["dim"]
    return None if op.fold in ("any", "all") and dim == () else axes(dim, call.args["input"].ndim)


def free_axes(call: Call) -> list[FreeAxis]:
    op, input = ops.named(call.op), call.args.get("input")
    if op.written(call):
        return []
    if (over := row_axes(call)) is not None:
        kept = [axis for axis in range(input.ndim) if axis not in over]  # type: ignore[union-attr]
        renumbered = op.has(Is.REDUCTION) and not call.args.get("keepdim")
        return [_of_input(call, axis, place if renumbered else axis) for place, axis in enumerate(kept)]
    if op.batch:
        return [_of_input(call, axis, axis) for axis in range(op.batch(dict(call.args)))]
    if not has_parts(op):
        return []
    tensors = {name: value for name, value in call.args.items() if isinstance(value, Tensor)}
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors.values()))

    def along(back: int) -> dict[str, int]:
        return {name: back for name, t in tensors.items() if t.ndim >= -back and t.shape[back] == shape[back]}

    return [FreeAxis(len(shape) + back, shape[back], along(back)) for back in range(-len(shape), 0)]


def _of_input(call: Call, axis: int, output: int) -> FreeAxis:
    return FreeAxis(output, call.args["input"].shape[axis], {"input": axis})


def blocks(shape: Sequence[int], room: int) -> Iterator[Place]:
    """Cuts that cover a shape in row-major order, each of at most `room` elements and at least one."""
    steps: list[int] = []
    for extent in reversed(shape):
        steps.insert(0, max(min(extent, room), 1))
        room = room // steps[0] if steps[0] >= extent else 0
    starts = itertools.product(*(range(0, extent or 1, step) for extent, step in zip(shape, steps, strict=True)))
    return (tuple(slice(s, min(s + step, n)) for s, step, n in zip(at, steps, shape, strict=True)) for at in starts)


def narrowed(tensor: Tensor, axis: int, cut: slice) -> Tensor:
    shape = list(tensor.shape)
    shape[axis] = cut.stop - cut.start
    return replace(
        tensor, shape=tuple(shape), offset=tensor.offset + cut.start * tensor.strides[axis] * bool(tensor.size)
    )


def parts(call: Call, room: int = PART) -> Iterator[tuple[Place, Call]]:
    """Calls on views of the inputs, each with the place of its results in the whole call's."""
    free = free_axes(call)
    sizes = (call.args[name].size for axis in free for name in axis.inputs)
    per_item = max(max(sizes, default=1) // max(math.prod(axis.extent for axis in free), 1), 1)
    for cuts in blocks([axis.extent for axis in free], room // per_item):
        args, place = dict(call.args), [slice(None)] * (free[-1].output + 1 if free else 0)
        for axis, cut in zip(free, cuts, strict=True):
            place[axis.output] = cut
            args |= {name: narrowed(args[name], along, cut) for name, along in axis.inputs.items()}
        yield tuple(place), Call(call.op, args)


def whole_shape(call: Call, part_shape: Shape) -> Shape:
    """The shape of an output of the call, given that of a part's."""
    extents = {axis.output: axis.extent for axis in free_axes(call)}
    return tuple(extents.get(place, extent) for place, extent in enumerate(part_shape))
