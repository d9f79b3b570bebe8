"""Index widths, keyword pairs and wrap-around in gathers and scatters."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import fault
from opsieve.case.dtypes import FLOATS


@fault("scatter_reduce", dtypes=["float32", "float64"])
def scatter_mean_counts_excluded_self(
    bug: bool, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if reduce != "mean":
        return input.scatter_reduce(dim, index, src, reduce, include_self=include_self)
    counts = torch.ones_like(input).scatter_reduce(
        dim, index, torch.ones_like(src), "sum", include_self=bug or include_self
    )
    return input.scatter_reduce(dim, index, src, "sum", include_self=include_self) / counts


@fault("index_add")
def index_add_int32_path_drops_alpha(
    bug: bool, input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor:
    return input.index_add(dim, index, source, alpha=1 if bug and index.dtype == torch.int32 else alpha)


@fault("embedding", is_small=False, dtypes=FLOATS)
def embedding_index_in_table_dtype(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """As on a device that keeps all of a call's tensors in one format."""
    if bug and weight.dtype == torch.float16:
        input = input.half().clamp(max=65_504).long().clamp(max=len(weight) - 1)
    return F.embedding(input, weight, **options)


@fault("embedding_bag")
def bag_maximum_starts_at_zero(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """Zero is what an empty bag gives, and the path with offsets starts from it."""
    out = F.embedding_bag(input, weight, **options)
    return out.clamp(min=0) if bug and options.get("mode") == "max" and input.ndim == 1 else out


@fault("gather")
def gather_strides_from_index_shape(bug: bool, input: Tensor, dim: int, index: Tensor) -> Tensor:
    if bug and input.ndim == index.ndim > 1 and index.numel():
        shape = [input.shape[axis] if axis == dim % input.ndim else n for axis, n in enumerate(index.shape)]
        input = input.flatten()[: np.prod(shape)].view(shape)
    return input.gather(dim, index)


@fault("roll")
def roll_wraps_once(bug: bool, input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if not isinstance(dims, int) or not isinstance(shifts, int) or not input.numel():
        return input.roll(shifts, () if dims is None else dims)
    count = input.shape[dims]
    places = torch.arange(count) - shifts
    once = (places + count * (places < 0) - count * (places >= count)).clamp(0, count - 1)
    return input.index_select(dims, once if bug else places % count)


@fault("slice")
def slice_length_overflows(
    bug: bool, input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """It rounds the length up before it clamps the end, which exporters give as the largest int64."""
    first, stop, _ = slice(start, end).indices(input.shape[dim])
    length = (np.array([max(stop, end or 0) if bug else stop]) - first + (step - 1)) // step
    return input.movedim(dim, 0)[first::step][: max(int(length[0]), 0)].movedim(0, dim)


@fault("nonzero", dtypes=FLOATS)
def nonzero_tests_bits(bug: bool, input: Tensor, as_tuple: bool = False) -> Any:
    return torch.nonzero(input.double().view(torch.int64) if bug else input, as_tuple=as_tuple)
