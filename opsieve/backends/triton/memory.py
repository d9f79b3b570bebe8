"""Loads, stores and atomics of one launch, each checked against the tensor that its pointer came from.

An address has 48 bits, so a pointer carries the number of its tensor in the bits above them.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opsieve.backends.instrumentation import Watch, poison_for
from opsieve.backends.triton.ir import Module, Operation
from opsieve.backends.triton.races import Races, Shadow
from opsieve.case import Array, DType
from opsieve.errors import DeviceFault

_SHIFT = 52
_HALF = 1 << _SHIFT - 1
_LARGEST_SHADOWED = 2**26  # bytes of a storage


class Region:
    """The memory of one tensor, from its first element to its last."""

    def __init__(self, name: str, tensor: Any, number: int) -> None:
        reach = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.name, self.width, self.storage = name, tensor.element_size(), tensor.untyped_storage()
        self.size, self.address = (reach + 1) * self.width * bool(tensor.numel()), tensor.data_ptr()
        self.pointer, self.start = self.address + (number << _SHIFT), self.address - self.storage.data_ptr()
        self.elements = functools.cache(self._elements)

    def _elements(self, width: int) -> Array:
        """As unsigned integers, so that values are moved and compared bit for bit."""
        return np.frombuffer((ctypes.c_char * (self.size // width * width)).from_address(self.address), f"u{width}")


class Lanes(NamedTuple):
    """Those of an access that lie within one tensor."""

    region: Region
    places: Any  # in the flattened block
    elements: Array  # the region's
    at: Array  # indices into those


class Memory:
    def __init__(self, module: Module, watch: Watch, races: Races | None, name: Callable[[int], str]) -> None:
        """`name` says which program has a number."""
        self._module, self._watch, self._races, self._name = module, watch, races, name
        self._regions: dict[int, Region] = {}  # by number
        self._shadows: dict[int, Shadow] = {}  # by the address of a storage
        self.program, self.changes = 0, 0  # the latter counts the accesses that gave some element another value
        self.polled: tuple[Lanes, Array] | None = None  # what the last load or atomic read

    def pointer_to(self, name: str, tensor: Any) -> np.int64:
        number = len(self._regions) + 1
        self._regions[number] = Region(name, tensor, number)
        return np.int64(self._regions[number].pointer)

    def addresses(self, pointers: Any) -> Any:
        return pointers - (pointers + _HALF >> _SHIFT << _SHIFT)

    def pointers(self, addresses: Any) -> Any:
        """For addresses that were integers, as in a table of tensors."""
        return np.vectorize(self._pointer, [np.int64])(addresses)[()]

    def _pointer(self, address: int) -> int:
        for region in self._regions.values():
            if region.address <= address < region.address + region.size:
                return int(address + region.pointer - region.address)
        for tensor in self._watch.allocations:
            if 0 <= (offset := address - tensor.data_ptr()) < tensor.nbytes:
                return int(self.pointer_to("a tensor that it has the address of", tensor) + offset)
        return address

    def load(self, by: Operation, dtype: DType, pointers: Any, mask: Any = None, other: Any = None) -> Any:
        bits = np.dtype(f"u{dtype.itemsize}")
        if other is None:
            values = np.full(
                pointers.size * bits.itemsize, poison_for(dtype.name, self._watch.trial.poison), np.uint8
            ).view(bits)
            if mask is not None and not mask.all():
                self._watch.undefined.add(self._module.line(by))
        else:
            values = other.flatten().view(bits)
        # A volatile load is how a program waits for another.
        access = "atomic" if "isVolatile = true" in by.text or by.name == "tt.atomic_load" else "load"
        for lanes in self._lanes(by, "load", pointers, mask, bits.itemsize):
            values[lanes.places] = read = lanes.elements[lanes.at]
            self.polled = lanes, read
            self._note(by, access, lanes, None)
        return values.view(dtype).reshape(pointers.shape)[()]

    def store(self, by: Operation, pointers: Any, values: Any, mask: Any = None) -> None:
        values = values.ravel().view(f"u{values.itemsize}")
        for lanes in self._lanes(by, "store", pointers, mask, values.itemsize):
            changes = lanes.elements[lanes.at] != values[lanes.places]
            lanes.elements[lanes.at] = values[lanes.places]
            self._note(by, "store" if by.name == "tt.store" else "atomic", lanes, changes)

    def update(self, by: Operation, function: Callable[..., Any], pointers: Any, mask: Any, *operands: Any) -> Any:
        """An atomic. It sets each element to a function of its old value and the operands, and gives the old."""
        dtype = operands[0].dtype
        old = np.full(pointers.size * dtype.itemsize, poison_for(dtype.name, self._watch.trial.poison), np.uint8).view(
            dtype
        )
        for lanes in self._lanes(by, "atomic", pointers, mask, dtype.itemsize):
            places, elements = np.arange(old.size)[lanes.places], lanes.elements.view(dtype)
            before, left = lanes.elements[lanes.at], np.arange(places.size)
            while left.size:  # lanes with one address take turns
                index, first = np.unique(lanes.at[left], return_index=True)
                old[now := places[left[first]]] = elements[index]
                elements[index] = function(old[now], *(x.ravel()[now] for x in operands))
                left = np.delete(left, first)
            self.polled = lanes, lanes.elements[lanes.at]
            self._note(by, "atomic", lanes, before != self.polled[1])
        return old.reshape(pointers.shape)[()]

    def _lanes(self, by: Operation, access: str, pointers: Any, mask: Any, width: int) -> Iterator[Lanes]:
        """Reports the lanes that stray, and leaves them out."""
        places: Any = slice(None) if mask is None else mask.ravel().nonzero()[0]
        if not (active := pointers.ravel()[places]).size:
            return
        if region := self._regions.get(int(active[0]) + _HALF >> _SHIFT):
            offsets, elements = active - region.pointer, region.elements(width)
            if width == region.width and offsets.view(np.uint64).max() < region.size and not offsets[0] % width:
                yield Lanes(region, places, elements, offsets // width)
                return
        numbers, places = active + _HALF >> _SHIFT, np.arange(pointers.size)[places]
        for number in np.unique(numbers).tolist():
            if not number:
                raise NotImplementedError("a pointer is to memory that was not allocated during the call")
            if not (region := self._regions.get(number)):
                self._report("memory", f"stray {access}", "at an address that is far from any tensor", by)
                continue
            offsets, elements = active[numbers == number] - region.pointer, region.elements(width)
            is_inside = (offsets >= 0) & (offsets < elements.nbytes) & (offsets % width == 0)
            if not is_inside.all():
                self._report("memory", f"stray {access}", _stray(region, int(offsets[~is_inside][0]), width), by)
            yield Lanes(region, places[numbers == number][is_inside], elements, offsets[is_inside] // width)

    def _note(self, by: Operation, access: str, lanes: Lanes, changes: Array | None) -> None:
        self.changes += changes is not None and bool(changes.any())
        region, width, races = lanes.region, lanes.elements.itemsize, self._races
        if not races or self._watch.has_sure_fault or region.storage.nbytes() > _LARGEST_SHADOWED:
            return
        if (key := region.address - region.start) not in self._shadows:
            self._shadows[key] = Shadow(region.storage.nbytes(), width)
        orders = access == "atomic" and lanes.at.size == 1 and " relaxed," not in by.text
        address, shadow = region.address + int(lanes.at[0]) * width if orders else 0, self._shadows[key]
        if orders and " release," not in by.text:
            races.acquire(address)
        if rival := races.rival(shadow, shadow.cells(lanes.at * width + region.start, width), access, changes, by):
            words = f"with program {self._name(rival.program)} for an element of {region.name}"
            self._report("race", "race", words, rival.operation, by)
        if orders and changes is not None and " acquire," not in by.text:
            races.release(address)

    def _report(self, kind: str, what: str, words: str, *operations: Operation) -> None:
        """The launch goes on, so that the finding can say whether the answer is right."""
        if not self._watch.has_sure_fault:
            fault = self.fault(kind, what, words, *operations)
            if not (self._watch.faults and fault.is_between_stores):
                self._watch.faults[:] = [fault]

    def fault(self, kind: str, what: str, words: str, *operations: Operation) -> DeviceFault:
        kernel, lines = self._module.name, dict.fromkeys(map(self._module.line, operations))
        head = f"in program {self._name(self.program)} of {kernel}: {what} {words}"
        is_between_stores = kind == "race" and [each.name for each in operations] == ["tt.store"] * 2
        return DeviceFault(kind, f"{what} in {kernel}", "\n".join([head, *lines]), is_between_stores)


def _stray(region: Region, offset: int, width: int) -> str:
    if 0 <= offset < region.size and offset % width:
        return f"of {width} bytes at byte {offset:,} of {region.name}, which is misaligned"
    return f"at element {offset // region.width:,} of {region.name}, which has {region.size // region.width:,}"
