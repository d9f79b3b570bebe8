"""Tensors in device memory."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from opsieve.backends.instrumentation import poison_for
from opsieve.backends.opencl import sanitizer
from opsieve.backends.opencl.memory import Block, allocate
from opsieve.case import Array, DType, Shape, dense_strides, dtypes
from opsieve.case.dtypes import FLOAT8S
from opsieve.errors import Unsupported

MAX_RANK = 8
DTYPE_CODES = {dtype: code for code, dtype in enumerate(dtypes.KNOWN)}

_LAYOUT = struct.Struct(f"=iiq{2 * MAX_RANK}q")  # `Block` in kernels/layout.h


@dataclass(slots=True)
class Tensor:
    """A view of a device buffer. Strides and offset count elements."""

    block: Block
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def buffer(self) -> cl.Buffer:
        return self.block.buffer

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> bytes:
        """The value for a kernel's `Block` parameter."""
        rank = len(self.shape)
        if rank > MAX_RANK:
            raise Unsupported(f"OpenCL kernels take at most {MAX_RANK} axes")
        unused = (0,) * (MAX_RANK - rank)
        return _LAYOUT.pack(DTYPE_CODES[self.dtype], rank, self.offset, *self.shape, *unused, *self.strides, *unused)

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> "Tensor":
        return Tensor(self.block, self.dtype, tuple(shape), tuple(strides), offset)

    def permute(self, order: Sequence[int]) -> "Tensor":
        return self.view([self.shape[axis] for axis in order], [self.strides[axis] for axis in order], self.offset)

    def expand(self, shape: Sequence[int]) -> "Tensor":
        """The view broadcast to `shape`."""
        strides = [stride * (extent != 1) for extent, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * (len(shape) - len(strides)) + strides, self.offset)

    def numpy(self) -> Array:
        """Waits for the kernels, and copies the tensor to the host."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        back, ahead, width = 0, 0, self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                back -= (extent - 1) * stride
            else:
                ahead += (extent - 1) * stride
        raw = self.block.read((self.offset - back) * width, (back + ahead + 1) * width)
        return np.ndarray(self.shape, self.dtype, raw, back * width, [stride * width for stride in self.strides])


def empty(shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    """A contiguous tensor, filled with poison so that an unwritten element shows."""
    shape, dtype = tuple(shape), np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    poison = np.full(size, poison_for(dtype.name), np.uint8) if dtype in FLOAT8S and not sanitizer.is_on() else None
    return Tensor(allocate(size, poison), dtype, shape, dense_strides(shape))


def upload(array: Array) -> Tensor:
    """A contiguous copy of a NumPy array on the device."""
    block = allocate(array.nbytes, array.ravel().view(np.uint8))
    return Tensor(block, array.dtype, array.shape, dense_strides(array.shape))
