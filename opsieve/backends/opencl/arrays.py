"""The tensors of the OpenCL runtime, as an array library. pyopencl is imported only once they are used."""

from typing import Any

from opsieve.backends.arrays import Arrays, Placement
from opsieve.backends.arrays.numpy import DTYPE_SCRIPT
from opsieve.backends.opencl.instrumentation import OpenCLInstrumentation
from opsieve.case import Array, Tensor
from opsieve.errors import TooLarge

_SCRIPT = f"""from opsieve import opencl  # the runtime that this backend is written for

opencl.use_limits({{limits!r}}){{sanitize}}
{DTYPE_SCRIPT}
def storage(bits, name):
    return opencl.upload(bits.view(dtype(name)))

def view(flat, shape, strides, offset):
    return flat.view(shape, strides, offset)

def host(tensor):
    return tensor.numpy()
"""


class OpenCLArrays(Arrays):
    name = "opencl"
    instrumentation = OpenCLInstrumentation()
    script = _SCRIPT
    place = "(id(x.block) << 64) + x.offset * x.dtype.itemsize, [stride * x.dtype.itemsize for stride in x.strides]"

    def __init__(self, device: str = "") -> None:
        from opsieve.backends.opencl import devices, tensor

        self._devices, self._tensor, self._device = devices, tensor, device

    def start(self) -> str:
        device = self._devices.queue(self._device).device
        self.keeps_subnormals = self._devices.keeps_subnormals(device)
        return self._devices.describe(device)

    def excuse(self, error: BaseException) -> Exception | None:
        return TooLarge("the device is out of memory") if "MEM_OBJECT_ALLOCATION_FAILURE" in str(error) else None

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
