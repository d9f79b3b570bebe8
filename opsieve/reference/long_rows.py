"""Sums, running sums and extremes of one row that is too long to evaluate at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.reference import ops
from opsieve.reference.bounds.real import Real, converted, real
from opsieve.reference.bounds.sums import Terms
from opsieve.reference.bounds.tolerance import tolerant
from opsieve.reference.case import Call, Tensor
from opsieve.reference.context import Context, Rules
from opsieve.reference.dtypes import BOOL, Array, cast, comparable, is_float
from opsieve.reference.expected import Exact, Expected, expect
from opsieve.reference.oracle import Oracle
from opsieve.reference.parts import PART, Place, blocks, row_axes

_SUMS = ("sum", "mean", "cumsum")
_EXTREMES: dict[str, Callable[[Array], Any]] = {
    **dict.fromkeys(("amax", "argmax", "max", "any"), np.argmax),
    **dict.fromkeys(("amin", "argmin", "min"), np.argmin),
}


class Pieced(Oracle):
    """Answers put together from pieces. `call` is one piece, so torch cannot be asked."""

    def __init__(self, piece: Oracle, expected: Sequence[Expected]) -> None:
        expected = [tolerant(part, piece.context.rules.tolerance) for part in expected]
        vars(self).update(vars(piece), expected=expected, values=[part.value for part in expected])

    def under(self, rules: Rules) -> Oracle:
        """The row is too long to take again."""
        return self


def is_long_row(call: Call, room: int = PART) -> bool:
    return call.op in (*_SUMS, *_EXTREMES) and row_axes(call) is not None and call.args["input"].size > room


def along_row(call: Call, rules: Rules, room: int = PART) -> Iterator[tuple[Place, Oracle]]:
    """For a call whose input is one row: the oracles of its outputs, each with its place in them."""
    row = call.args["input"]
    cuts = list(blocks(row.shape, room))
    if call.op in _SUMS:
        yield from _sums(call, rules, cuts)
        return
    find, winners = _EXTREMES[call.op], []
    for cut in cuts:
        piece = row.array[cut]
        index = np.unravel_index(find(cast(piece, BOOL) if call.op == "any" else comparable(piece)), piece.shape)
        winners.append(tuple(part.start + int(at) for part, at in zip(cut, index, strict=True)))
    values = np.array([row.array[index] for index in winners], row.dtype)
    best = winners[find(cast(values, BOOL) if call.op == "any" else comparable(values))]
    oracle = _one_element(call, best, rules)
    expected = list(oracle.expected)
    if call.op.startswith("arg") or oracle.context.several:
        expected[-1] = Exact(np.full_like(expected[-1].value, np.ravel_multi_index(best, row.shape)))
    yield (), Pieced(oracle, expected)


def _one_element(call: Call, index: Sequence[int], rules: Rules) -> Oracle:
    """The call on that element alone, whose results have the dtypes and the shape of a reduction's."""
    row: Tensor = call.args["input"]
    offset = row.offset + sum(at * stride for at, stride in zip(index, row.strides, strict=True))
    return Oracle(Call(call.op, {**call.args, "input": replace(row, shape=(1,) * row.ndim, offset=offset)}), rules)


def _sums(call: Call, rules: Rules, cuts: Sequence[Place]) -> Iterator[tuple[Place, Oracle]]:
    row, running = call.args["input"], call.op == "cumsum"
    first = _one_element(call, [0] * row.ndim, rules)
    dtype, before = first.values[0].dtype, None
    total: Array = np.zeros(1, dtype)
    for cut in cuts:
        piece = row.array[cut]
        shape = piece.shape if running else first.values[0].shape
        with Context(rules), np.errstate(all="ignore"):
            sums: Array | Real
            if is_float(dtype):
                x = (real if call.op == "mean" else converted)(piece.reshape(-1), dtype)
                terms = Terms.of(np.cumsum if running else np.sum, x)
                before = terms.after(before) if before else terms
                sums = before.bound(x).times_reciprocal(row.size) if call.op == "mean" else before.bound(x)
                sums = sums.select(lambda v, shape=shape: np.reshape(v, shape))  # type: ignore[misc]
            else:  # wrapping sums of pieces add up to the wrapping sum
                total = total[-1:] + ops.named(call.op).reference(piece.reshape(-1), 0, dtype=dtype)
                sums = total.reshape(shape)
            expected = expect(sums)
        if running or cut is cuts[-1]:
            yield cut if running else (), Pieced(first, [expected])
