"""Reported bugs that need more than 2^31 elements."""

import math
from typing import Any

import numpy as np

from benchmarks.detection.fault import fault
from opsieve.case import Array, Call

_HUGE_SHAPE = {"size": "huge", "is_small": False, "arrays": "numpy", "contiguous": True}
_WARP_ROW = 1024


def _is_outer_scan(input: Any, dim: int) -> bool:
    return input.ndim > 1 and dim % input.ndim < input.ndim - 1


def _scan_wraps(call: Call) -> bool:
    return call.args["input"].size > 2**32 and _is_outer_scan(call.args["input"], call.args["dim"])


def _rows_wrap(call: Call) -> bool:
    input = call.args["input"]
    return input.size > 2**31 and input.shape[call.args["dim"]] <= _WARP_ROW


@fault("cumsum", project="PyTorch CUDA", overflows=_scan_wraps, dtypes=["int8"], present=["dtype"], **_HUGE_SHAPE)
def cumsum_offset_in_32_bits(bug: bool, input: Array, dim: int, dtype: Any) -> Array:
    """A thread whose offset wraps does an earlier one's work again, and leaves its own undone."""
    out = np.cumsum(np.atleast_1d(input), dim, dtype)
    if _is_outer_scan(input, dim):
        out.reshape(-1)[2 ** (32 if bug else 63) :] = 0x55
    return out.reshape(input.shape)


@fault("softmax", project="ONNX Runtime", overflows=_rows_wrap, dtypes=["float16"], **_HUGE_SHAPE)
def softmax_row_offset_in_32_bits(bug: bool, input: Array, dim: int) -> Array:
    x = np.atleast_1d(input)
    if x.size and (count := x.shape[dim]) <= _WARP_ROW:
        last_row = np.array([x.size // count - 1], np.int32 if bug else np.int64)
        if (last_row * count)[0] < 0:
            raise MemoryError("a warp reads before the start of its input")
    x = x.astype(np.float32)
    weights = np.exp(x - x.max(dim, keepdims=True, initial=-math.inf))
    return (weights / weights.sum(dim, keepdims=True)).astype(input.dtype).reshape(input.shape)
