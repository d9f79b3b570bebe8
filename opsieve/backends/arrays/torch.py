"""torch tensors, on any device. torch is imported only once they are used."""

import re
import warnings
from typing import Any

from opsieve.backends import triton
from opsieve.backends.arrays import Arrays, Placement
from opsieve.backends.instrumentation import current_watch
from opsieve.backends.torch_checks import TorchInstrumentation
from opsieve.case import Array, DType, Tensor
from opsieve.case.dtypes import AS_BITS, NAMES
from opsieve.errors import TooLarge, Unsupported

_OUT_OF_MEMORY = r"out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED"  # as CUDA, cuBLAS and cuDNN put it
_NO_CUDA = r"compiled with CUDA|NVIDIA driver|No CUDA GPUs|dummy base class|requires CUDA|ATen_cuda|CUDA driver"

_SCRIPT = """import torch

def dtype(name):
    return getattr(torch, name)

def storage(bits, name):
    return torch.tensor(bits).view(dtype(name)).to({device!r}, copy=True)

def view(flat, shape, strides, offset):
    return flat.as_strided(shape, strides, offset)

def host(tensor):
    is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
    return np.array((tensor.float() if is_narrow else tensor).numpy(force=True))
"""


# On CUDA, torch by default convolves float32 in TF32, and adds the parts of a 16-bit product in 16 bits.
FULL_PRECISION = """
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
"""


def use_full_precision() -> None:
    """Before a backend is loaded, so that it can still choose otherwise."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch 2.9 calls the first deprecated
        exec(FULL_PRECISION, {"torch": torch})


class TorchArrays(Arrays):
    name = "torch"
    has_gradients = has_devices = True
    instrumentation = TorchInstrumentation()
    script = _SCRIPT
    place = "x.data_ptr(), [stride * x.dtype.itemsize for stride in x.stride()]"

    def __init__(self, device: str = "") -> None:
        import torch

        self._torch, self._device = torch, device or "cpu"
        self._as_bits = {self.dtype(dtype): dtype for dtype in AS_BITS}

    @classmethod
    def best_device(cls) -> str:
        import torch

        return "cuda" if torch.cuda.is_available() else "cpu"

    def start(self) -> str:
        probe = self._torch.ones(1, device=self._device)
        probe.cpu()  # an error on a GPU shows only when a result is waited for
        return str(probe.device)

    def excuse(self, error: BaseException) -> Exception | None:
        if self._device == "cpu":
            is_excused = triton.is_imitating() and re.search(_NO_CUDA, str(error))
            return Unsupported(f"it needs more of CUDA than is imitated without a GPU: {error}") if is_excused else None
        is_full = isinstance(error, self._torch.OutOfMemoryError) or re.search(_OUT_OF_MEMORY, str(error))
        return TooLarge("the device is out of memory") if is_full else None

    def upload(self, flat: Array) -> Any:
        dtype, bits = self.dtype(flat.dtype), flat.view(AS_BITS[flat.dtype]) if flat.dtype in AS_BITS else flat
        if not flat.size:
            return self._torch.empty(0, dtype=dtype, device=self._device)
        copy = self._torch.from_numpy(bits.copy())
        copy = copy if bits is flat else copy.view(dtype)
        if not current_watch():
            return copy if self._device == "cpu" else copy.to(self._device)
        from opsieve.backends.red_zones import name_input

        name_input(zoned := self._torch.empty(flat.size, dtype=dtype, device=self._device))
        zoned.untyped_storage().copy_(copy.untyped_storage())
        return zoned

    def view(self, flat: Any, tensor: Tensor) -> Any:
        return flat.as_strided(tensor.shape, tensor.strides, tensor.offset)

    def dtype(self, dtype: DType) -> Any:
        return getattr(self._torch, NAMES[dtype])

    def owns(self, value: object) -> bool:
        return isinstance(value, self._torch.Tensor)

    def download(self, array: Any) -> Array:
        if self._device != "cpu":  # or work on another stream, or a late error, would land on the next case
            self._torch.accelerator.synchronize(self._device)
        if (dtype := self._as_bits.get(array.dtype)) is not None:
            return self.download(array.detach().view(self.dtype(AS_BITS[dtype]))).view(dtype)
        result: Array = array.numpy(force=True)
        return result

    def placement(self, array: Any) -> Placement:
        width = array.element_size()
        return Placement(array.data_ptr(), array.shape, [stride * width for stride in array.stride()], width)
