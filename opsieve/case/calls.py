"""Tensors, calls and cases."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from opsieve.case.dtypes import Array, DType
from opsieve.case.storage import Shape, Storage, dense_strides


@dataclass(frozen=True, slots=True)
class Tensor:
    """A view of a storage. Strides and offset count elements."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(Storage.of(values), values.shape, dense_strides(values.shape))

    @classmethod
    def like(cls, values: Array) -> Self:
        """A copy with the same strides, if a torch tensor could have them."""
        width = values.itemsize
        if values.flags.c_contiguous or any(stride < 0 or stride % width for stride in values.strides):
            return cls.of(values)
        strides = tuple(stride // width for stride in values.strides)
        reach = 1 + sum((extent - 1) * stride for extent, stride in zip(values.shape, strides, strict=True))
        tensor = cls(Storage.of(np.zeros(reach, values.dtype)), values.shape, strides)
        tensor.array[...] = values
        return tensor

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """One past the last storage element that the view reaches."""
        last = sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + last + 1 if self.size else self.offset

    @property
    def is_plain(self) -> bool:
        """Whether it lies in row-major order from the start of its storage."""
        if self.offset or self.strides == (row_major := dense_strides(self.shape)):
            return not self.offset
        return all(
            n < 2 or stride == dense for n, stride, dense in zip(self.shape, self.strides, row_major, strict=True)
        )

    @property
    def is_fresh(self) -> bool:
        """Whether it lies as a new tensor would: plain, with the usual stride on every axis and no storage to spare."""
        is_usual = self.strides == dense_strides(self.shape) and self.storage.size == self.size
        return self.is_plain and (is_usual or not self.size)

    @property
    def array(self) -> Array:
        return self.over(self.storage.data)

    @property
    def values(self) -> Array:
        """The elements; of a huge tensor, a flat sample."""
        return self.storage.sample if self.storage.is_huge else self.array

    def over(self, flat: Array) -> Array:
        """This view of another copy of the storage."""
        width = flat.itemsize
        strides = [stride * width for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * width, strides)


@dataclass(frozen=True, slots=True)
class Result:
    """An output of an earlier call in the same case."""

    call: int
    output: int = 0


def leaves(value: Any) -> Iterator[Any]:
    """The items of nested tuples."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    return tuple(mapped(change, item) for item in value) if isinstance(value, tuple) else change(value)


@dataclass(frozen=True, slots=True)
class Call:
    """An op and its arguments by name: tensors, results, dtypes, scalars, strings, None or tuples of them."""

    op: str
    args: Mapping[str, Any]

    def map(self, change: Callable[[Any], Any]) -> "Call":
        return Call(self.op, self.mapped_args(change))

    def mapped_args(self, change: Callable[[Any], Any]) -> dict[str, Any]:
        return {name: mapped(change, v) if isinstance(v, tuple) else change(v) for name, v in self.args.items()}

    @property
    def arrays(self) -> dict[str, Any]:
        """The arguments, with NumPy arrays for tensors."""
        return self.mapped_args(lambda leaf: leaf.array if isinstance(leaf, Tensor) else leaf)

    def replacing(self, changes: Mapping[Tensor, Any]) -> "Call":
        return self.map(lambda leaf: changes.get(leaf, leaf) if isinstance(leaf, Tensor) else leaf)

    def leaves(self) -> list[tuple[str, Any]]:
        found = []
        for name, value in self.args.items():
            found += [(name, leaf) for leaf in leaves(value)] if isinstance(value, tuple) else [(name, value)]
        return found

    @property
    def tensors(self) -> list[Tensor]:
        found = []
        for value in self.args.values():
            if isinstance(value, Tensor):
                found.append(value)
            elif isinstance(value, tuple):
                found += [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]
        return found

    @property
    def results(self) -> list[Result]:
        return [leaf for _, leaf in self.leaves() if isinstance(leaf, Result)]


@dataclass(frozen=True, slots=True)
class Case:
    """Calls with bit-exact inputs."""

    calls: tuple[Call, ...]

    def map(self, change: Callable[[Any], Any]) -> "Case":
        return Case(tuple(call.map(change) for call in self.calls))

    def shifted(self, by: int) -> "Case":
        """For when this many calls come before it."""
        return self.map(lambda leaf: Result(leaf.call + by, leaf.output) if isinstance(leaf, Result) else leaf)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for call in self.calls for tensor in call.tensors]

    @property
    def storages(self) -> list[Storage]:
        return list(dict.fromkeys(tensor.storage for tensor in self.tensors))

    @property
    def is_huge(self) -> bool:
        return any(tensor.storage.is_huge for tensor in self.tensors)

    @property
    def elements(self) -> int:
        return sum(tensor.size for tensor in self.tensors)
