"""The channel between a worker's two processes: the judge's, and the backend's."""

import ctypes
import os
import pickle
from typing import Any

import numpy as np

from opsieve.backends.arrays.numpy import NumpyArrays
from opsieve.case import Call, Storage, Tensor
from opsieve.case.dtypes import NAMES, Array

_BUFFER = 2**16  # bytes


class Link:
    """Streams pickles, so that a huge array is not copied on its way."""

    def __init__(self, descriptor: int) -> None:
        self._reader = os.fdopen(descriptor, "rb", _BUFFER, closefd=False)
        self._writer = os.fdopen(descriptor, "wb", _BUFFER, closefd=False)

    def send(self, message: object) -> None:
        _Pickler(self._writer, protocol=5).dump(message)
        self._writer.flush()

    def receive(self) -> Any:
        """Raises EOFError if the other process has ended."""
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError as cut_short:
            raise EOFError from cut_short


def _array_as_it_lies(array: Array) -> tuple[Any, ...]:
    """NumPy's own way would lose the strides, and copy what is not contiguous."""
    if array.dtype.hasobject or not array.size:  # objects are no answer, whatever they are
        return np.empty, (array.shape, array.dtype)
    dtype = NAMES.get(array.dtype, array.dtype)
    if array.flags.c_contiguous and array.nbytes <= _BUFFER:  # a copy is quicker than finding its address
        return np.ndarray, (array.shape, dtype, bytearray(array.tobytes()), 0, array.strides)
    placement = NumpyArrays().placement(array)
    span = placement.span
    memory = pickle.PickleBuffer(_bytes_at(span.start, len(span), _WRITABLE))
    return np.ndarray, (array.shape, dtype, memory, placement.address - span.start, array.strides)


def _storage(size: int, data: Array) -> Storage:
    return Storage(data.dtype, size, None, data)


_WRITABLE = 0x200  # PyBUF_WRITE
_bytes_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


class _Pickler(pickle.Pickler):
    dispatch_table = {  # noqa: RUF012 - pickle reads it from the class
        np.ndarray: _array_as_it_lies,
        # The elements and not their recipe, which a backend's floating-point mode would change.
        Storage: lambda storage: (_storage, (storage.size, storage.data)),
        # These two only save time.
        Tensor: lambda tensor: (Tensor, (tensor.storage, tensor.shape, tensor.strides, tensor.offset)),
        Call: lambda call: (Call, (call.op, call.args)),
    }
