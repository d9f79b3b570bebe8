"""The array libraries that kernels take their arguments in."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from opsieve.errors import unknown
from opsieve.reference.case import Tensor
from opsieve.reference.dtypes import BFLOAT16, INT16, NAMES, Array, DType


class Placement(NamedTuple):
    """Where an array's elements lie. The address and the strides count bytes."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int]
    width: int  # of an element

    @property
    def span(self) -> range:
        """The addresses from the lowest element to the end of the highest."""
        low = high = self.address
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if not extent:
                return range(0)
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return range(low, high + self.width)

    @property
    def layout(self) -> tuple[object, ...]:
        """The shape, and the strides that lead from one element to another."""
        moving = [stride for extent, stride in zip(self.shape, self.strides, strict=True) if extent > 1]
        return tuple(self.shape), [] if 0 in self.shape else moving


class Arrays(Protocol):
    name: str
    keeps_subnormals: bool  # known once started

    def start(self) -> str:
        """Makes the device ready and names it. Raises UsageError if it cannot be used."""

    def upload(self, flat: Array) -> Any:
        """A copy of a storage, as a flat array."""

    def view(self, flat: Any, tensor: Tensor) -> Any: ...

    def dtype(self, dtype: DType) -> Any: ...

    def owns(self, value: object) -> bool: ...

    def download(self, array: Any) -> Array: ...

    def contents(self, flat: Any) -> bytes:
        """Of what `upload` gave."""

    def placement(self, array: Any) -> Placement: ...


class NumpyArrays:
    name = "numpy"
    keeps_subnormals = True

    def __init__(self, device: str = "") -> None:
        pass

    def start(self) -> str:
        return "cpu"

    def upload(self, flat: Array) -> Array:
        return flat.copy()

    def view(self, flat: Array, tensor: Tensor) -> Array:
        return tensor.over(flat)

    def dtype(self, dtype: DType) -> DType:
        return dtype

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def download(self, array: Array) -> Array:
        return np.asarray(array)

    def contents(self, flat: Array) -> bytes:
        return flat.tobytes()

    def placement(self, array: Any) -> Placement:
        if isinstance(array, np.generic):  # a scalar cannot be written to, so it shares nothing
            return Placement(0, (), (), 0)
        return Placement(array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize)


class TorchArrays:
    name = "torch"
    keeps_subnormals = True

    def __init__(self, device: str = "") -> None:
        import torch

        self._torch, self._device = torch, device or "cpu"

    def start(self) -> str:
        probe = self._torch.ones(1, device=self._device)
        probe.cpu()  # an error on a GPU shows only when a result is waited for
        return str(probe.device)

    def upload(self, flat: Array) -> Any:
        if flat.dtype == BFLOAT16:  # torch and NumPy share no bfloat16, so the bits cross as integers
            return self.upload(flat.view(INT16)).view(self._torch.bfloat16)
        if not flat.size:
            return self._torch.empty(0, dtype=self.dtype(flat.dtype), device=self._device)
        copy = self._torch.from_numpy(flat.copy())
        return copy if self._device == "cpu" else copy.to(self._device)

    def view(self, flat: Any, tensor: Tensor) -> Any:
        return flat.as_strided(tensor.shape, tensor.strides, tensor.offset)

    def dtype(self, dtype: DType) -> Any:
        return getattr(self._torch, NAMES[dtype])

    def owns(self, value: object) -> bool:
        return isinstance(value, self._torch.Tensor)

    def download(self, array: Any) -> Array:
        if array.dtype is self._torch.bfloat16:
            return self.download(array.detach().view(self._torch.int16)).view(BFLOAT16)
        result: Array = array.numpy(force=True)
        return result

    def contents(self, flat: Any) -> bytes:
        return self.download(flat).tobytes()

    def placement(self, array: Any) -> Placement:
        width = array.element_size()
        return Placement(array.data_ptr(), array.shape, [stride * width for stride in array.stride()], width)


class OpenCLArrays(NumpyArrays):
    name = "opencl"

    def __init__(self, device: str = "") -> None:
        from opsieve.backends.opencl import devices, tensor

        self._devices, self._tensor, self._device = devices, tensor, device

    def start(self) -> str:
        device = self._devices.queue(self._device).device
        self.keeps_subnormals = self._devices.keeps_subnormals(device)
        return self._devices.describe(device)

    def upload(self, flat: Array) -> Any:
        return self._tensor.upload(flat)

    def view(self, flat: Any, tensor: Tensor) -> Any:
        return flat.view(tensor.shape, tensor.strides, tensor.offset)

    def owns(self, value: object) -> bool:
        return isinstance(value, self._tensor.Tensor)

    def download(self, array: Any) -> Array:
        result: Array = array.numpy()
        return result

    def contents(self, flat: Any) -> bytes:
        result: bytes = flat.block.read(0, flat.block.size).tobytes()
        return result

    def placement(self, array: Any) -> Placement:
        """A device buffer has no address, so each gets a range of numbers of its own."""
        width, start = array.dtype.itemsize, id(array.block) << 64
        return Placement(start + array.offset * width, array.shape, [stride * width for stride in array.strides], width)


LIBRARIES: dict[str, Callable[[str], Arrays]] = {
    "numpy": NumpyArrays,
    "torch": TorchArrays,
    "opencl": OpenCLArrays,
}


@functools.cache
def library(name: str, device: str = "") -> Arrays:
    if name not in LIBRARIES:
        raise unknown("array library", name, LIBRARIES)
    return LIBRARIES[name](device)
