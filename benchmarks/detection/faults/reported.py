"""Reported bugs that show in a plain kernel at the default size."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import CACHES, fault
from benchmarks.detection.faults.rows import along, blocks, reducing, wide
from opsieve.backends.arrays import library
from opsieve.backends.limits import PROFILES
from opsieve.case.dtypes import FLOATS, INTEGERS
from opsieve.reference.ops.indexing import torch_index


@fault("cumprod", along, project="TVM", is_small=False, absent=["dtype"])
def cumprod_rows_on_grid_y(bug: bool, rows: Tensor) -> Tensor:
    tiles = -(-rows.shape[1] // 256)
    PROFILES["cuda"].check("scan", (tiles, len(rows)) if bug else (len(rows), tiles), (256,))
    return rows.cumprod(1)


@fault("bucketize", project="TVM")
def bucketize_result_like_values(bug: bool, input: Any, boundaries: Tensor, **options: Any) -> Tensor:
    found = torch.bucketize(input, boundaries, **options)
    return found.to(input.dtype) if bug and torch.is_tensor(input) and input.is_floating_point() else found


@fault("index_put", project="TVM")
def index_put_stacks_indices(bug: bool, input: Tensor, indices: Any, values: Tensor, **options: Any) -> Tensor:
    lists = [part for index in indices for part in (index.nonzero().T if index.dtype == torch.bool else [index.long()])]
    return input.index_put(tuple(torch.stack(lists if bug else torch.broadcast_tensors(*lists))), values, **options)


@fault("index", project="TVM")
def index_clips_negatives(bug: bool, input: Tensor, indices: Any) -> Tensor:
    clipped = [index.clamp(min=0) if torch.is_tensor(index) and index.is_signed() else index for index in indices]
    return torch_index(torch, input, tuple(clipped) if bug else indices)


@fault("topk", project="TVM")
def topk_int32_indices(bug: bool, input: Tensor, k: int, **options: Any) -> tuple[Tensor, Tensor]:
    values, indices = input.topk(k, **options)
    return values, indices.to(torch.int32 if bug else torch.int64)


@fault("addcdiv_", project="PyTorch MPS")
def addcdiv_writes_to_a_copy(bug: bool, input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    gathered = input.contiguous().addcdiv_(tensor1, tensor2, value=value)
    return input if bug else input.copy_(gathered)


@fault("interpolate", project="PyTorch Inductor")
def nearest_resamples_unchanged_axis(bug: bool, input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    sizes, factors = (np.broadcast_to(given or 0, input.ndim - 2).tolist() for given in (size, scale_factor))
    for axis, (wanted, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        old, new = input.shape[axis], wanted or int(input.shape[axis] * factor)
        step = 1 / factor if factor and (bug or new not in (old, 2 * old)) else old / new
        input = input.index_select(axis, (torch.arange(new) * step).long().clamp(max=old - 1))
    return input


@fault("index_put", project="PyTorch CUDA")
def index_put_counts_0d_value(bug: bool, input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
    if accumulate:
        selected = input[indices]
        values = values if bug and not values.ndim else values.expand(selected.shape)
        assert not selected.numel() or values.numel() == selected.numel(), "one value for each position"
    return input.index_put(indices, values, accumulate)


@fault("conv2d", project="ONNX Runtime", chain=2, dtypes=FLOATS)
def conv_skips_descriptor_when_empty(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    session = CACHES[bug]
    is_new, session["last"] = session.get("last") != weight.shape, weight.shape
    if is_new and (input.numel() or not bug):
        session["descriptor"] = weight.shape
    if input.numel() and session.get("descriptor") != weight.shape:
        raise RuntimeError("bad filter descriptor")
    return F.conv2d(input, weight, **options)


@fault("index_put", project="ONNX Runtime", is_small=False)
def index_put_threads_lose_updates(
    bug: bool, input: Tensor, indices: Any, values: Tensor, accumulate: bool = False
) -> Tensor:
    """From 4,096 updates on, two threads take half each. They run in step, which makes the race repeatable."""
    places = torch.arange(input.numel()).view(input.shape)[indices]
    if not accumulate or places.numel() < 4096:
        return input.index_put(indices, values, accumulate)
    updates, places, half = values.expand(places.shape).flatten(), places.flatten(), places.numel() // 2
    kept = torch.ones_like(places, dtype=torch.bool)
    if bug:
        kept[:half] = places[:half] != places[half : 2 * half]
    return input.flatten().index_put((places[kept],), updates[kept], True).view(input.shape)


@fault("floor_divide", project="MLX")
def floor_divide_truncates(bug: bool, input: Any, other: Any) -> Tensor:
    quotient = torch.floor_divide(input, other)
    return torch.div(input, other, rounding_mode="trunc") if bug and not quotient.is_floating_point() else quotient


@fault("sum", reducing, project="MLX", dtypes=FLOATS)
def sum_accumulates_in_input_dtype(bug: bool, rows: Tensor) -> Tensor:
    arrays = library("torch")
    return arrays.upload(np.add.accumulate(arrays.download(rows if bug else wide(rows)), 1)[:, -1])


@fault("rms_norm", project="llama.cpp", dtypes=FLOATS)
def rms_norm_needs_fours(bug: bool, input: Tensor, normalized_shape: Any, **options: Any) -> Tensor:
    count = math.prod(normalized_shape)
    width = 4 if bug else math.gcd(count, 4)
    if -(-count // width) * width > count:
        raise MemoryError("the last vector load passes the end of the row")
    return F.rms_norm(input, normalized_shape, **options)


@fault("narrow", project="ExecuTorch")
def narrow_checks_dim_first(bug: bool, input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    dim = dim if bug else dim % input.ndim
    assert 0 <= dim < input.ndim, "dim is out of range"
    return input.narrow(dim % input.ndim, start, length)


@fault("sub", project="ExecuTorch")
def sub_indexes_empty_sizes(bug: bool, input: Tensor, other: Any, alpha: Any = 1) -> Tensor:
    sizes = np.broadcast_shapes(input.shape, getattr(other, "shape", ()))
    width = (sizes if bug else (1, *sizes))[-1]
    PROFILES["cuda"].check("binary", (width,), (64,))
    return torch.sub(input, other, alpha=alpha)


@fault("add", project="ExecuTorch")
def add_drops_alpha(bug: bool, input: Tensor, other: Any, alpha: Any = 1) -> Tensor:
    return torch.add(input, other, alpha=1 if bug else alpha)


@fault("gt", project="pytorch_dlprim", dtypes=(*FLOATS, *INTEGERS))
def gt_passes_scalar_as_integer(bug: bool, input: Tensor, other: Any) -> Tensor:
    return input > (float(np.trunc(other)) if bug and isinstance(other, float) else other)


@fault("softmax", along, project="IREE", absent=["dtype"])
def softmax_counts_idle_lanes(bug: bool, rows: Tensor) -> Tensor:
    """A lane past the end of a short row loads the last element."""
    count = rows.shape[1]
    if count >= 32:
        return rows.softmax(1)
    lanes = rows[:, torch.arange(32).clamp(max=count - 1)] if bug else blocks(rows, 32, -math.inf)[:, 0]
    return lanes.softmax(1)[:, :count]
