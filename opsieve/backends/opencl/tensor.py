"""Tensors in device memory."""

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from opsieve.backends.opencl.devices import queue
from opsieve.errors import Unsupported
from opsieve.reference import dtypes
from opsieve.reference.dtypes import Array, DType
from opsieve.reference.shapes import Shape, dense_strides

MAX_RANK = 8
# An unwritten element then reads 123, 61280.0 or 1.3e36: no plausible answer in any dtype.
POISON = 0x7B
# Poisoned bytes after every buffer, so that an over-read gives the same wrong answer each time. An
# input gets its own length more, which is how far a read at twice the element width goes.
SLACK = 1024
DTYPE_CODES = {dtype: code for code, dtype in enumerate(dtypes.ALL)}

_LAYOUT = struct.Struct(f"=iiq{2 * MAX_RANK}q")  # `Layout` in kernels/layout.h
_FLAGS = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR


@dataclass(slots=True)
class Tensor:
    """A view of a device buffer. Strides and offset count elements."""

    buffer: cl.Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> bytes:
        """The value for a kernel's `Layout` parameter."""
        rank = len(self.shape)
        if rank > MAX_RANK:
            raise Unsupported(f"OpenCL kernels take at most {MAX_RANK} axes")
        unused = (0,) * (MAX_RANK - rank)
        return _LAYOUT.pack(DTYPE_CODES[self.dtype], rank, self.offset, *self.shape, *unused, *self.strides, *unused)

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> "Tensor":
        return Tensor(self.buffer, self.dtype, tuple(shape), tuple(strides), offset)

    def permute(self, order: Sequence[int]) -> "Tensor":
        return self.view([self.shape[axis] for axis in order], [self.strides[axis] for axis in order], self.offset)

    def expand(self, shape: Sequence[int]) -> "Tensor":
        """The view broadcast to `shape`."""
        strides = [stride * (extent != 1) for extent, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * (len(shape) - len(strides)) + strides, self.offset)

    def numpy(self) -> Array:
        """Waits for the kernels, and copies the tensor to the host."""
        reach = sum(
            max(extent - 1, 0) * max(stride, 0) for extent, stride in zip(self.shape, self.strides, strict=True)
        )
        width = self.dtype.itemsize
        raw = np.empty(min((self.offset + reach + 1) * width, self.buffer.size), np.uint8)
        cl.enqueue_copy(queue(), raw, self.buffer)
        return np.ndarray(self.shape, self.dtype, raw, self.offset * width, [s * width for s in self.strides])


def empty(shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    """A contiguous tensor, filled with poison so that an unwritten element shows."""
    return _allocate(tuple(shape), np.dtype(dtype), None)


def upload(array: Array) -> Tensor:
    """A contiguous copy of a NumPy array on the device."""
    return _allocate(array.shape, array.dtype, array.tobytes())


def _allocate(shape: Shape, dtype: DType, contents: bytes | None) -> Tensor:
    contents = contents or b""
    filled = contents.ljust(math.prod(shape) * dtype.itemsize + len(contents) + SLACK, bytes([POISON]))
    return Tensor(cl.Buffer(_context(), _FLAGS, hostbuf=filled), dtype, shape, dense_strides(shape))


@functools.cache
def _context() -> cl.Context:
    return queue().context
