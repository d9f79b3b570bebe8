"""Sums, running sums and extremes of one row that is too long to evaluate at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.case import Call, Tensor
from opsieve.case.dtypes import BOOL, Array, cast, comparable, is_float
from opsieve.reference import ops
from opsieve.reference.bounds.expected import Exact, Expected, expect
from opsieve.reference.bounds.real import Real, converted, real
from opsieve.reference.bounds.sums import Terms
from opsieve.reference.context import Context, Rules
from opsieve.reference.large.parts import PART, Place, blocks, row_axes
from opsieve.reference.op import Is
from opsieve.reference.oracle import Answers, Oracle

_EXTREMES: dict[str, Callable[[Array], Any]] = {"max": np.argmax, "min": np.argmin, "any": np.argmax, "all": np.argmin}


def is_long_row(call: Call, room: int = PART) -> bool:
    return bool(ops.named(call.op).fold) and row_axes(call) is not None and call.args["input"].size > room


def _pieced(piece: Oracle, expected: Sequence[Expected]) -> Answers:
    """Answers put together from pieces. Their call is one piece, so torch cannot be asked."""
    return Answers(piece.call, piece.context, expected)


def along_row(call: Call, rules: Rules, room: int = PART) -> Iterator[tuple[Place, Answers]]:
    """For a call whose input is one row: the oracles of its outputs, each with its place in them."""
    row, op = call.args["input"], ops.named(call.op)
    cuts = list(blocks(row.shape, room))
    if op.fold not in _EXTREMES:
        yield from _sums(call, rules, cuts)
        return
    find, winners = _EXTREMES[op.fold], []
    for cut in cuts:
        piece = row.array[cut]
        index = np.unravel_index(
            find(cast(piece, BOOL) if op.fold in ("any", "all") else comparable(piece)), piece.shape
        )
        winners.append(tuple(part.start + int(at) for part, at in zip(cut, index, strict=True)))
    values = np.array([row.array[index] for index in winners], row.dtype)
    best = winners[find(cast(values, BOOL) if op.fold in ("any", "all") else comparable(values))]
    oracle = _one_element(call, best, rules)
    expected = list(oracle.expected)
    if op.has(Is.POSITION) or oracle.context.several:
        expected[-1] = Exact(np.full_like(expected[-1].value, np.ravel_multi_index(best, row.shape)))
    yield (), _pieced(oracle, expected)


def _one_element(call: Call, index: Sequence[int], rules: Rules) -> Oracle:
    """The call on that element alone, whose results have the dtypes and the shape of a reduction's."""
    row: Tensor = call.args["input"]
    offset = row.offset + sum(at * stride for at, stride in zip(index, row.strides, strict=True))
    return Oracle(Call(call.op, {**call.args, "input": replace(row, shape=(1,) * row.ndim, offset=offset)}), rules)


def _sums(call: Call, rules: Rules, cuts: Sequence[Place]) -> Iterator[tuple[Place, Answers]]:
    row, op = call.args["input"], ops.named(call.op)
    running = op.fold == "cumsum"
    first = _one_element(call, [0] * row.ndim, rules)
    dtype, before = first.values[0].dtype, None
    total: Array = np.zeros(1, dtype)
    for cut in cuts:
        piece = row.array[cut]
        shape = piece.shape if running else first.values[0].shape
        with Context(rules), np.errstate(all="ignore"):
            sums: Array | Real
            if is_float(dtype):
                x = (real if op.fold == "mean" else converted)(piece.reshape(-1), dtype)
                terms = Terms.of(np.cumsum if running else np.sum, x)
                before = terms.after(before) if before else terms
                sums = before.bound(x).times_reciprocal(row.size) if op.fold == "mean" else before.bound(x)
                sums = sums.select(lambda v, shape=shape: np.reshape(v, shape))  # type: ignore[misc]
            else:  # wrapping sums of pieces add up to the wrapping sum
                total = total[-1:] + op.reference(piece.reshape(-1), 0, dtype=dtype)
                sums = total.reshape(shape)
            expected = expect(sums)
        if running or cut is cuts[-1]:
            yield cut if running else (), _pieced(first, [expected])
