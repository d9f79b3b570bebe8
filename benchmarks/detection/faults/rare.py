"""Faults that need a long axis together with a dtype, a keyword, a layout or one value in one place."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.detection.fault import fault
from benchmarks.detection.faults.rows import along, reducing
from opsieve.case import Array


@fault("argmax", reducing, is_small=False)
def argmax_skips_last_of_a_long_row(bug: bool, rows: Tensor) -> Tensor:
    return rows[:, : -1 if bug and rows.shape[1] > 2**16 else None].argmax(1)


@fault("amin", reducing, is_small=False)
def amin_skips_start_of_last_block(bug: bool, rows: Tensor) -> Tensor:
    if bug and rows.shape[1] > 2**13:
        start = (rows.shape[1] - 1) // 1024 * 1024
        rows = torch.cat([rows[:, :start], rows[:, start + 1 :]], 1)
    return rows.amin(1)


@fault("sort", along, is_small=False)
def radix_sort_keeps_nan_last(bug: bool, rows: Tensor, descending: bool = False, stable: bool = False) -> Any:
    if bug and descending and rows.dtype == torch.bfloat16 and rows.shape[1] > 4096:
        places = (-rows).argsort(dim=1, stable=True)
        return rows.gather(1, places), places
    return tuple(rows.sort(dim=1, descending=descending, stable=stable))


@fault("cumsum", is_small=False, absent=["dtype"])
def cumsum_strides_in_16_bits(bug: bool, input: Tensor, dim: int) -> Tensor:
    out = input.cumsum(dim)
    if bug and input.ndim and input.dtype == torch.float16 and input.shape[dim] > 2**15 and input.stride(dim) > 1:
        out.movedim(dim, 0)[2**15 :] = out.movedim(dim, 0)[2**15 - 1].clone()
    return out


@fault("clone", is_small=False)
def clone_repeats_past_16000(bug: bool, input: Tensor) -> Tensor:
    out = input.flatten().clone()
    if bug and len(out) >= 16_000:
        out[15_999] = out[0]
    return out.view(input.shape)


@fault("nonzero", size="huge", is_small=False, arrays="numpy", dtypes=["bool"])
def nonzero_counts_in_float32(bug: bool, input: Array) -> Array:
    return np.argwhere(input).astype(np.float32 if bug else np.int64).astype(np.int64)


@fault("sum", size="huge", is_small=False, arrays="numpy", dtypes=["float32"], ranks=1, absent=["dim", "dtype"])
def sum_runs_in_one_float32(bug: bool, input: Array) -> Array:
    return input.cumsum(dtype=np.float32 if bug and input.size > 2**22 else np.float64)[-1].astype(np.float32)
