"""NumPy arrays."""

from typing import Any

import numpy as np

from opsieve.backends.arrays import Arrays, Placement
from opsieve.case import Array, Tensor

DTYPE_SCRIPT = """
def dtype(name):
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # NumPy has none of its own
        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)
"""
_SCRIPT = f"""{DTYPE_SCRIPT}
def storage(bits, name):
    return bits.view(dtype(name))

def view(flat, shape, strides, offset):
    return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [s * flat.itemsize for s in strides])

def host(array):
    return np.array(array)
"""


class NumpyArrays(Arrays):
    name = "numpy"
    script = _SCRIPT
    place = "np.asarray(x).ctypes.data, x.strides"

    def upload(self, flat: Array) -> Array:
        return flat.copy()

    def view(self, flat: Array, tensor: Tensor) -> Array:
        return tensor.over(flat)

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def download(self, array: Array) -> Array:
        return np.asarray(array)

    def placement(self, array: Any) -> Placement:
        if isinstance(array, np.generic):  # a scalar cannot be written to, so it shares nothing
            return Placement(0, (), (), 0)
        return Placement(array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize)
