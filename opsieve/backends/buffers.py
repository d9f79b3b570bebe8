"""A case's tensors in a backend's own arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsieve.backends.arrays import Arrays, Placement
from opsieve.case import Array, Call, Storage, Tensor
from opsieve.reference.state import destination

LAYOUT = "the shape or strides of"  # starts the words for such a change
FORWARD_MODE = "forward mode"

_COMPARED = 2**20  # elements at a time


class WrongReturn(Exception):
    """A kernel returned something other than arrays of its library."""


@dataclass
class Backward:
    """What a backward pass did, apart from giving gradients. Those count as outputs, after the forward ones."""

    stage: str = ""  # in words, the pass that is running or that raised
    missing: Sequence[int] = ()  # the outputs for which it gave None
    changed_output: bool = False
    again: Sequence[Array] = ()  # all outputs by a second pass, if they differ
    second: str = ""  # in words, what that pass is


class DeviceBuffers:
    """Kept from call to call, so that a later call gets the very arrays that an earlier one made or wrote."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.copies: dict[Storage, Any] = {}
        self.results: dict[Tensor, Any] = {}
        self.returned: Any = None  # by the latest call
        self.leaves: list[Any] = []  # the arrays that require a gradient
        self.backward: Backward | None = None
        self._handed: list[tuple[Tensor, Any, Placement]] = []  # to the latest call, each as it lay then

    def begin_call(self) -> None:
        self._handed, self.returned = [], None

    def arguments(self, call: Call) -> dict[str, Any]:
        return call.mapped_args(self.native)

    def native(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            array = self.results[leaf] if self.results and leaf in self.results else self.view(leaf)
            self._handed.append((leaf, array, self.arrays.placement(array)))
            return array
        return self.arrays.dtype(leaf) if isinstance(leaf, np.dtype) else leaf

    def flat(self, storage: Storage) -> Any:
        if storage not in self.copies:
            self.copies[storage] = self.arrays.upload(storage.data)
        return self.copies[storage]

    def view(self, tensor: Tensor) -> Any:
        return self.arrays.view(self.flat(tensor.storage), tensor)

    def keep(self, tensors: Sequence[Tensor]) -> None:
        """Lets these stand for what the latest call returned, unless torch could have no such tensor."""
        for tensor, array in zip(tensors, as_tuple(self.returned), strict=True):
            if not isinstance(array, np.ndarray | np.generic) or (
                array.flags.writeable and min(array.strides, default=0) >= 0
            ):
                self.results[tensor] = array

    def changed(self, calls: Sequence[Call], overwritten: Sequence[Tensor] = ()) -> list[str]:
        """In words, what differs from before the calls, apart from their destinations and what is `overwritten`."""
        if not self.arrays.can_write:
            return []
        targets, found, seen = [*filter(None, map(destination, calls)), *overwritten], [], set()
        for tensor, array, before in self._handed:
            if (now := self.arrays.placement(array)) != before and now.layout != before.layout:
                found += [f"{LAYOUT} {argument_name(calls, tensor)}"] * (tensor not in overwritten)
        for call in calls:
            for name, leaf in call.leaves():
                if not isinstance(leaf, Tensor) or leaf.storage in seen:
                    continue
                seen.add(leaf.storage)
                if own := targets and [target for target in targets if target.storage is leaf.storage]:
                    if not self._is_intact_outside(own):
                        whose = argument_name(calls, leaf) if leaf in overwritten else "its destination"
                        found.append(f"the storage of {whose}, outside the view")
                elif not self._is_intact(leaf):
                    found.append(f"its argument {name!r}")
        return found

    def arguments_memory(self) -> Iterator[tuple[Tensor, range]]:
        """For each tensor of the latest call, the addresses of its storage."""
        for tensor, _, placement in self._handed:
            if tensor.storage in self.copies and tensor not in self.results:
                start = placement.address - tensor.offset * placement.width
                yield tensor, range(start, start + tensor.storage.size * placement.width * bool(tensor.size))
            else:
                yield tensor, placement.span

    def _is_intact(self, tensor: Tensor) -> bool:
        download, storage = self.arrays.download, tensor.storage
        if storage not in self.copies:  # an earlier result, or the gradient for a backward pass that never ran
            return tensor not in self.results or download(self.results[tensor]).tobytes() == tensor.array.tobytes()
        if storage.size <= _COMPARED:
            return self.arrays.contents(self.copies[storage]) == storage.data.tobytes()
        starts = range(0, storage.size, _COMPARED)
        pieces = (Tensor(storage, (min(_COMPARED, storage.size - start),), (1,), start) for start in starts)
        return all(download(self.view(piece)).tobytes() == piece.array.tobytes() for piece in pieces)

    def _is_intact_outside(self, targets: Sequence[Tensor]) -> bool:
        storage = targets[0].storage
        now = np.array(self.arrays.download(self.copies[storage]))
        for target in targets:
            target.over(now)[...] = target.array
        return now.tobytes() == storage.data.tobytes()


def argument_name(calls: Sequence[Call], tensor: Tensor) -> str:
    leaves = (named for call in calls for named in call.leaves())
    return next(f"its argument {name!r}" for name, x in leaves if isinstance(x, Tensor) and x.storage is tensor.storage)


def as_tuple(result: object) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def downloaded(result: object, arrays: Arrays) -> list[Array]:
    outputs = as_tuple(result)
    for output in outputs:
        if not arrays.owns(output):
            kind = type(output)
            got = "None" if output is None else f"a {kind.__module__}.{kind.__name__}".replace("builtins.", "")
            hint = '; to work on torch tensors, declare arrays="torch"' * (got == "a torch.Tensor")
            raise WrongReturn(f"returned {got}, not an array of {arrays.name} or a tuple of them{hint}")
    return [arrays.download(output) for output in outputs]
