"""What the calls of a case have made and written so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opsieve.case import Array, Call, Case, Result, Storage, Tensor
from opsieve.errors import require
from opsieve.reference import ops
from opsieve.reference.op import Is


@dataclass
class State:
    """A result that may view a storage cannot be used once that is written: kernels differ on what it then holds."""

    results: list[Sequence[Tensor]] = field(default_factory=list)
    written: dict[Storage, Storage] = field(default_factory=dict)  # each with its contents now
    stale: set[int] = field(default_factory=set)  # calls
    _viewed: list[set[Storage]] = field(default_factory=list)  # by call

    def resolved(self, call: Call, plain: bool = False) -> Call:
        """The call on what its arguments now hold. With `plain`, results are contiguous."""
        if not self.results:
            return call
        target = destination(call)
        require(not isinstance(target, Result), "a call can write to an input, and not to a result")

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, Tensor) and leaf.storage in self.written:
                return replace(leaf, storage=self.written[leaf.storage])
            if not isinstance(leaf, Result):
                return leaf
            require(leaf.output < len(self.results[leaf.call]), f"call {leaf.call} has no output {leaf.output}")
            is_stale = leaf.call in self.stale or (target and target.storage in self._viewed[leaf.call])
            require(not is_stale, f"the result of call {leaf.call} may view memory that is written")
            result = self.results[leaf.call][leaf.output]
            return Tensor.of(result.array) if plain or ops.named(call.op).has(Is.BY_STRIDES) else result

        return call.map(fill)

    def advance(self, call: Call, outputs: Sequence[Array]) -> None:
        viewed = set[Storage]()
        if target := destination(call):
            now = self.written[target.storage] = Storage.of(self.written.get(target.storage, target.storage).data)
            target.over(now.data)[...] = outputs[0]
            self.stale |= {place for place, storages in enumerate(self._viewed) if target.storage in storages}
            self.results.append([replace(target, storage=now)])
            viewed = {target.storage}
        else:
            self.results.append([Tensor.like(output) for output in outputs])
            if may_view(call.op):
                viewed = {x.storage for x in call.tensors}.union(*(self._viewed[x.call] for x in call.results))
        self._viewed.append(viewed)

    def imagine(self, call: Call, values: Sequence[Array]) -> None:
        """Advances by the reference's values, which may be views where torch makes new tensors."""
        self.advance(call, values if may_view(call.op) else [np.array(value) for value in values])


def may_view(op: str) -> bool:
    return ops.named(op).has(Is.VIEW | Is.BY_STRIDES) or not ops.named(op).is_built_in


def destination(call: Call) -> Any:
    """The argument that the call writes to, or None."""
    return call.args.get(ops.named(call.op).written(call))


def programs(case: Case) -> Iterator[tuple[int, Case]]:
    """The runs of calls that share neither results nor written memory with the rest, each with its first place."""
    calls, start = case.calls, 0
    written = {target.storage for call in calls if isinstance(target := destination(call), Tensor)}
    for stop in range(1, len(calls) + 1):
        touched = written.intersection(Case(calls[:stop]).storages)
        uses = any(result.call < stop for call in calls[stop:] for result in call.results)
        if not uses and touched.isdisjoint(Case(calls[stop:]).storages):
            yield start, Case(calls[start:stop]).shifted(-start)
            start = stop


def returned(calls: Sequence[Call]) -> list[int]:
    """The calls whose outputs a program returns: those that no later one uses, and that write nothing."""
    used = {result.call for call in calls for result in call.results}
    return [place for place, call in enumerate(calls) if place not in used and not destination(call)]
