"""The array libraries that kernels take their arguments in."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from opsieve.backends.instrumentation import Instrumentation
from opsieve.case import Array, DType, Tensor
from opsieve.case.dtypes import KNOWN
from opsieve.errors import unknown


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


class Arrays(ABC):
    """An array library on one device. Defining a subclass with a name registers it."""

    name: ClassVar[str]
    has_strides: ClassVar[bool] = True  # if not, its kernels get contiguous arrays only
    can_write: ClassVar[bool] = True  # if not, it has no in-place ops, and no argument can be changed
    has_gradients: ClassVar[bool] = False
    has_devices: ClassVar[bool] = False  # whether a declaration may choose one
    instrumentation: ClassVar[Instrumentation | None] = None
    script: ClassVar[str]  # for a reproducer: the source of `dtype`, `storage`, `view` and `host`
    place: ClassVar[str]  # and that of the address and strides of an array x
    keeps_subnormals = True  # known once started

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _LIBRARIES[cls.name] = cls

    def __init__(self, device: str = "") -> None:
        self._device = device

    @classmethod
    def best_device(cls) -> str:
        return ""

    @classmethod
    def dtypes(cls) -> Sequence[DType]:
        return KNOWN

    def start(self) -> str:
        """Makes the device ready and names it. Raises UsageError if it cannot be used."""
        return "cpu"

    def excuse(self, error: BaseException) -> Exception | None:
        """What to raise in its place, if the error is the machine's fault and not the kernel's."""
        return None

    def dtype(self, dtype: DType, /) -> Any:
        return dtype

    def contents(self, flat: Any) -> bytes:
        """Of what `upload` gave."""
        return self.download(flat).tobytes()

    @abstractmethod
    def upload(self, flat: Array) -> Any:
        """A copy of a storage, as a flat array."""

    @abstractmethod
    def view(self, flat: Any, tensor: Tensor) -> Any: ...

    @abstractmethod
    def owns(self, value: object) -> bool: ...

    @abstractmethod
    def download(self, array: Any) -> Array: ...

    @abstractmethod
    def placement(self, array: Any) -> Placement: ...


_LIBRARIES: dict[str, type[Arrays]] = {}


@functools.cache
def libraries() -> dict[str, type[Arrays]]:
    """Each is a module in this package, or `arrays.py` in a runtime's own."""
    here = Path(__file__).parent
    for path in (*here.glob("[a-z]*.py"), *here.parent.glob("*/arrays.py")):
        importlib.import_module(f"opsieve.backends.{path.parent.name}.{path.stem}")
    return _LIBRARIES


def library_named(name: str) -> type[Arrays]:
    if name not in libraries():
        raise unknown("array library", name, libraries())
    return libraries()[name]


@functools.cache
def library(name: str, device: str = "") -> Arrays:
    return library_named(name)(device)
