"""Makes a valid call invalid in one place, to see whether a backend refuses what torch refuses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opsieve.backends.contract import Constraints
from opsieve.case import Call, Tensor, dtypes, mapped
from opsieve.fuzz.generate.draws import Draws
from opsieve.reference.op import Op

_MOST_ELEMENTS = 4096  # a spoiled tensor is written out, and size adds nothing to being invalid


def invalidate(draws: Draws, op: Op, takes: Constraints, call: Call) -> Call:
    """A near miss of the call. It may still be valid: torch has the last word."""
    rank = max((leaf.ndim for _, leaf in call.leaves() if isinstance(leaf, Tensor)), default=0)
    misses = [(name, leaf, miss) for name, leaf in call.leaves() for miss in _misses(op, takes, name, leaf, rank)]
    if not misses:
        return call
    name, old, make = misses[draws.integer(0, len(misses) - 1)]
    with np.errstate(all="ignore"):
        return Call(call.op, {**call.args, name: mapped(lambda x: make() if x is old else x, call.args[name])})


def _misses(op: Op, takes: Constraints, name: str, leaf: Any, rank: int) -> Iterator[Any]:
    """Functions that each make a wrong value for this argument."""
    if type(leaf) is int and name not in op.operands:
        for number in (max(rank, 1), -max(rank, 1) - 1) if "dim" in name else (-1, 0, 2 * (leaf % 2**31) + 9):
            yield lambda number=number: number
    if not isinstance(leaf, Tensor) or leaf.size > _MOST_ELEMENTS:
        return
    for axis in range(leaf.ndim):
        for extent in (leaf.shape[axis] + 1, 0):
            shape = (*leaf.shape[:axis], extent, *leaf.shape[axis + 1 :])
            yield lambda shape=shape: Tensor.of(np.resize(leaf.array, shape))
    yield lambda: Tensor.of(leaf.array[None])
    if name in op.auxiliary and leaf.dtype != dtypes.BOOL:
        for shift in (_MOST_ELEMENTS + 1, 3, -3):
            yield lambda shift=shift: Tensor.of(np.asarray(leaf.array + shift))
    for dtype in (dtypes.FLOAT32, dtypes.INT64, dtypes.BOOL):
        if dtype != leaf.dtype and (name in op.auxiliary or dtype in takes.dtypes):
            yield lambda dtype=dtype: Tensor.of(dtypes.cast(leaf.array, dtype))
