"""Turns a call on live NumPy arrays or torch tensors into plain data."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from opsieve.case import Array, Call, Storage, Tensor, dtypes
from opsieve.errors import UsageError
from opsieve.reference import ops
from opsieve.reference.op import named_dtype
from opsieve.reference.shapes import MAX_ELEMENTS, bounded

_PLACEMENT = ("device", "layout", "memory_format", "pin_memory", "requires_grad")  # these change no value
_IN_PLACE_OF_DIM: dict[type, str] = {Tensor: "other", bool: "unbiased"}  # torch's overloads max(x, y) and var(x, False)


def capture(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    op = ops.named(name)
    memory, out = _Memory(), {"out": kwargs["out"]} if op.takes_out and "out" in kwargs else {}
    try:
        given = op.signature.bind(*args, **{k: v for k, v in kwargs.items() if k not in (*_PLACEMENT, *out)}).arguments
    except TypeError as error:
        raise UsageError(f"{name}: {error}") from None
    plain = {key: memory.plain(value) for key, value in (given | out).items() if key not in out or value is not None}
    if (meant := _IN_PLACE_OF_DIM.get(type(plain.get("dim")), "")) in op.defaults:
        plain[meant] = plain.pop("dim")
    return Call(name, op.ordered(plain))


def plain_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    memory = _Memory()
    return {name: memory.plain(value) for name, value in given.items()}


class _Memory:
    """Copies each block of memory once, so that arguments which alias still do."""

    def __init__(self) -> None:
        self._storages: dict[object, Storage] = {}

    def plain(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, list | tuple):
            return tuple(self.plain(item) for item in value)
        if value is None or isinstance(value, bool | int | float | str | Tensor):
            return value
        if isinstance(value, np.ndarray):
            return self._from_numpy(value)
        if hasattr(value, "untyped_storage"):
            return self._from_torch(value)
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return named_dtype(np.dtype(value).name)
        if type(value).__name__ == "dtype":
            return _torch_dtype(value)
        raise UsageError(f"a case cannot hold an argument of type {type(value).__name__}")

    def _from_numpy(self, array: Array) -> Tensor:
        dtype, width = named_dtype(array.dtype.name), array.itemsize
        bounded(array.shape)
        root: Any = array
        while (base := getattr(root, "base", None)) is not None:
            root = base
        if isinstance(root, np.ndarray) and (root.flags.c_contiguous or root.flags.f_contiguous):
            start = array.ctypes.data - root.ctypes.data
            steps = (start, root.nbytes, *array.strides)
            whole = array.dtype.isnative and all(step >= 0 and step % width == 0 for step in steps)
            if whole and array.size and root.nbytes <= MAX_ELEMENTS * width:
                storage = self._storage(root.ctypes.data, root.ravel("K").view(dtype))
                return Tensor(storage, array.shape, tuple(s // width for s in array.strides), start // width)
        # No torch tensor has this layout (a negative stride, say), so only the values carry over.
        return Tensor.of(array.astype(dtype))

    def _from_torch(self, tensor: Any) -> Tensor:
        dtype, memory = _torch_dtype(tensor.dtype), tensor.untyped_storage()
        bounded(tensor.shape)
        (size,) = bounded([memory.nbytes() // dtype.itemsize])
        host = memory.cpu()
        flat = np.frombuffer(ctypes.string_at(host.data_ptr(), size * dtype.itemsize), dtype)
        storage = self._storage(memory.data_ptr(), flat)
        return Tensor(storage, tuple(tensor.shape), tensor.stride(), min(tensor.storage_offset(), size))

    def _storage(self, address: int, flat: Array) -> Storage:
        key = (address, flat.dtype, flat.size)
        if key not in self._storages:
            self._storages[key] = Storage.of(flat)
        return self._storages[key]


def _torch_dtype(dtype: object) -> dtypes.DType:
    return named_dtype(str(dtype).removeprefix("torch."))
