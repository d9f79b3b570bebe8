"""Gives a call a tensor to write to: its first argument if the op is in place, and otherwise `out`."""

import numpy as np

from opsieve.case import Call, Storage, Tensor
from opsieve.case.dtypes import Array, can_hold, cast
from opsieve.errors import require
from opsieve.fuzz.generate.draws import Draws, WeightedChoice
from opsieve.fuzz.generate.layouts import draw_layout
from opsieve.reference.op import Op
from opsieve.reference.oracle import Oracle

_TWICE = WeightedChoice((False, 5), (True, 1))  # whether the destination is an operand too


def with_destination(draws: Draws, op: Op, call: Call, plain: bool) -> Call:
    """Raises Invalid where the result does not suit one."""
    old = call.args[op.required[0]]
    require(isinstance(old, Tensor | tuple), "torch has no such form for a scalar")
    result = Oracle(Call(op.plain.name, call.args)).values[0]
    if op.in_place_of:
        name = op.required[0]
        with np.errstate(all="ignore"):
            dtype = old.dtype if op.is_pointwise and can_hold(old.dtype, result.dtype) else result.dtype
            values = cast(np.broadcast_to(old.array, result.shape), dtype)
    else:
        name, values = "out", _filler(result.size, result).reshape(result.shape)
    args = {**call.args, name: (target := _laid_out(draws, values, plain))}
    if is_twice := op.is_pointwise and _TWICE(draws):
        for other, value in call.args.items():
            if (
                other != name
                and isinstance(value, Tensor)
                and (value.shape, value.dtype) == (target.shape, target.dtype)
            ):
                target.array[...], args[other] = value.array, target
                break
    written = Call(op.name, op.ordered(args))
    if op.in_place_of and (is_twice or (old.shape, old.dtype) != (result.shape, result.dtype)):
        Oracle(written)  # another first operand may have another result
    return written


def _filler(size: int, like: Array) -> Array:
    """Unlike zero and unlike its neighbours, so that a stray write shows."""
    return cast(np.arange(size) % 5 + 7, like.dtype)


def _laid_out(draws: Draws, values: Array, plain: bool) -> Tensor:
    layout = draw_layout(draws, values.shape, False, plain)
    if layout.size == values.size:  # a second chance, since layouts are what destinations are about
        layout = draw_layout(draws, values.shape, False, plain)
    tensor = Tensor(Storage.of(_filler(layout.size, values)), values.shape, layout.strides, layout.offset)
    tensor.array[...] = values
    return tensor
