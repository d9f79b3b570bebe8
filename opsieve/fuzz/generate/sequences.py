"""The same call made again with one thing changed, as would fool a cache that is keyed on too little."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from opsieve.backends.contract import Constraints
from opsieve.case import Call, Case, Storage, Tensor
from opsieve.case.dtypes import FLOATS, is_float
from opsieve.case.edits import Layout, with_args, with_tensors
from opsieve.fuzz.generate.draws import Draws
from opsieve.reference import ops
from opsieve.reference.edits import data_storages, recast
from opsieve.reference.oracle import invalidity


def sequence(draws: Draws, call: Call, takes: Constraints, length: int) -> Case:
    op, alone = ops.named(call.op), Case((call,))
    calls = [call]
    for _ in range(length - 1):
        kind = _KINDS[draws.integer(0, len(_KINDS) - 1)]
        chosen = [*kind(draws, alone)] or [reseeded(draws, alone)]
        other = chosen[draws.integer(0, len(chosen) - 1)]
        if takes.holds(op, other.calls[0]) and not invalidity(other):
            calls.insert(len(calls) * (other.elements >= alone.elements), other.calls[0])  # a smaller batch goes first
    return Case(tuple(calls))


def reseeded(draws: Draws, case: Case) -> Case:
    """Other values from the same recipes, so that they stay in their domains."""
    storages = {
        s: Storage(s.dtype, s.size, replace(s.recipe, seed=draws.integer(0, 2**32 - 1))) if s.recipe else s
        for s in case.storages
    }
    return with_tensors(case, {tensor: replace(tensor, storage=storages[tensor.storage]) for tensor in case.tensors})


def _nudged(draws: Draws, case: Case) -> Iterator[Case]:
    op = ops.named(case.calls[0].op)
    for name, value in case.calls[0].args.items():
        if type(value) is float:
            yield with_args(case, 0, {name: value + (abs(value) or 1) * 2.0 ** -draws.integer(2, 20)})
        elif type(value) is bool:
            yield with_args(case, 0, {name: not value})
        elif type(value) is int and abs(value) < 2**62:
            yield with_args(case, 0, {name: value + (1, -1)[draws.integer(0, 1)]})
        elif type(value) is str:
            yield from (with_args(case, 0, {name: other}) for other in op.choices(name) if other != value)
        elif type(value) is tuple and value != value[::-1]:
            yield with_args(case, 0, {name: value[::-1]})
    # torch takes some keywords only beside an earlier one, so it is the last that goes.
    if optional := [name for name in case.calls[0].args if name in op.defaults]:
        yield with_args(case, 0, {}, without=optional[-1:])


def _restyled(draws: Draws, case: Case) -> Iterator[Case]:
    """The same shapes in another layout or another float dtype."""
    for tensor in case.tensors[:3]:
        layout = Layout(tuple(range(tensor.ndim))[::-1], step=draws.integer(1, 2)) if tensor.is_plain else Layout()
        yield with_tensors(case, {tensor: layout.lay_out(tensor.array)})
    if all(is_float(storage.dtype) for storage in data_storages(case)):
        with np.errstate(all="ignore"):
            other = recast(case, FLOATS[draws.integer(0, len(FLOATS) - 1)])
        yield other


def _rebatched(draws: Draws, case: Case) -> Iterator[Case]:
    """With an empty batch, or a shorter one."""
    for first in [tensor for tensor in case.tensors if tensor.ndim and tensor.size][:1]:
        alike = [tensor for tensor in case.tensors if (tensor.ndim, tensor.shape[:1]) == (first.ndim, first.shape[:1])]
        for batched in dict.fromkeys([(first,), tuple(alike)]):
            for length in (0, draws.integer(0, first.shape[0] - 1)):
                yield with_tensors(case, {tensor: Tensor.of(tensor.array[:length]) for tensor in batched})


_KINDS: tuple[Callable[[Draws, Case], Iterable[Case]], ...] = (
    _nudged,
    _nudged,
    lambda draws, case: [reseeded(draws, case)],
    _rebatched,
    _rebatched,
    _restyled,
)
