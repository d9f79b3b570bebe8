"""The same call made again with one thing changed, as would fool a cache that is keyed on too little."""

from collections.abc import Iterator
from dataclasses import replace

from opsieve.backends.scope import Scope
from opsieve.fuzz.draws import Draws
from opsieve.fuzz.minimize.edits import with_args, with_tensors
from opsieve.reference import ops
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.oracle import invalidity
from opsieve.reference.storage import Storage


def sequence(draws: Draws, call: Call, scope: Scope, length: int) -> Case:
    op, alone = ops.named(call.op), Case((call,))
    calls = [call]
    for _ in range(length - 1):
        kinds = [[*_nudged(draws, alone)], [reseeded(draws, alone)], [*_emptied(alone)]]
        options = [options for options in kinds if options]
        chosen = options[draws.integer(0, len(options) - 1)]
        other = chosen[draws.integer(0, len(chosen) - 1)]
        if scope.holds(op, other.calls[0]) and not invalidity(other):
            calls.insert(len(calls) * (other.elements >= alone.elements), other.calls[0])  # an empty batch goes first
    return Case(tuple(calls))


def reseeded(draws: Draws, case: Case) -> Case:
    """Other values from the same recipes, so that they stay in their domains."""
    storages = {
        s: Storage(s.dtype, s.size, replace(s.recipe, seed=draws.integer(0, 2**32 - 1))) if s.recipe else s
        for s in case.storages
    }
    return with_tensors(case, {tensor: replace(tensor, storage=storages[tensor.storage]) for tensor in case.tensors})


def _nudged(draws: Draws, case: Case) -> Iterator[Case]:
    for name, value in case.calls[0].args.items():
        if type(value) is float:
            yield with_args(case, 0, {name: value + (abs(value) or 1) * 2.0 ** -draws.integer(2, 20)})
        elif type(value) is bool:
            yield with_args(case, 0, {name: not value})
        elif type(value) is int and abs(value) < 2**62:
            yield with_args(case, 0, {name: value + (1, -1)[draws.integer(0, 1)]})


def _emptied(case: Case) -> Iterator[Case]:
    for first in [tensor for tensor in case.tensors if tensor.ndim and tensor.size][:1]:
        alike = [tensor for tensor in case.tensors if (tensor.ndim, tensor.shape[:1]) == (first.ndim, first.shape[:1])]
        for batched in dict.fromkeys([(first,), tuple(alike)]):
            yield with_tensors(case, {tensor: Tensor.of(tensor.array[:0]) for tensor in batched})
