"""Fast paths that take a layout for granted, and copies that lose their place."""

from typing import Any

import torch
from torch import Tensor

from benchmarks.detection.fault import CACHES, fault


@fault("add")
def add_channels_last_into_row_major(bug: bool, input: Tensor, other: Any, alpha: Any = 1) -> Tensor:
    """Operands that lie alike are added as flat arrays, and the result needs their strides."""
    result = torch.add(input, other, alpha=alpha)
    alike = torch.is_tensor(other) and (input.shape, input.stride()) == (other.shape, other.stride())
    if alike and input.ndim == 4 and input.is_contiguous(memory_format=torch.channels_last):
        flat = result.permute(0, 2, 3, 1).flatten()
        return flat.view(input.shape) if bug else flat.as_strided(input.shape, input.stride())
    return result


@fault("neg", is_small=False)
def neg_aligns_its_pointer_down(bug: bool, input: Tensor) -> Tensor:
    if input.is_contiguous() and input.numel() >= 1024 and input.numel() % 4 == 0:
        start = input.storage_offset()
        input = input.as_strided(input.shape, input.stride(), start & ~3 if bug else start)
    return -input


@fault("mm")
def mm_raises_leading_dimension(bug: bool, input: Tensor, mat2: Tensor) -> Tensor:
    """BLAS wants a row stride of at least the row's length. Overlapping rows need a copy, not a larger stride."""
    if input.stride(1) == 1 and 0 < input.stride(0) < input.shape[1]:
        input = input.as_strided(input.shape, (input.shape[1], 1)) if bug else input.contiguous()
    return input @ mat2


@fault("mul", mixed_dtypes=False)
def mul_copies_into_out_first(bug: bool, input: Tensor, other: Any, out: Tensor | None = None) -> Tensor:
    if out is None or not torch.is_tensor(other):
        return torch.mul(input, other, out=out)
    other = other if bug else other.clone()
    return out.copy_(input).mul_(other)


@fault("clone", is_small=False)
def transpose_skips_corner_tile(bug: bool, input: Tensor) -> Tensor:
    if input.ndim < 2 or input.stride(-2) != 1 or min(input.shape[-2:]) < 32:
        return input.clone()
    out, (rows, columns) = input.new_zeros(input.shape), (n // 32 * 32 for n in input.shape[-2:])
    out[..., :rows, :] = input[..., :rows, :]
    out[..., rows:, : columns if bug else None] = input[..., rows:, : columns if bug else None]
    return out


@fault("where")
def where_merges_axes_past_four(bug: bool, condition: Tensor, input: Any, other: Any) -> Tensor:
    """The kernel has four axes, so the leading ones become one, along which a shorter mask just repeats."""
    shape = torch.where(condition, input, other).shape
    if bug and condition.ndim == len(shape) > 4 and shape.numel():
        merged = condition.flatten(0, -4)
        condition = merged[torch.arange(shape[:-3].numel()) % len(merged)].unflatten(0, shape[:-3])
    return torch.where(condition, input, other)


@fault("stack", is_small=False)
def stack_restarts_each_launch(bug: bool, tensors: tuple[Tensor, ...], dim: int = 0) -> Tensor:
    """A launch takes 64 tensors."""
    whole = torch.stack(tensors, dim).movedim(dim, 0)
    out = torch.zeros_like(whole)
    for start in range(0, len(tensors), 64):
        batch = whole[start : start + 64]
        out[0 if bug else start :][: len(batch)] = batch
    return out.movedim(0, dim)


@fault("cat")
def cat_wraps_dim_by_first_tensor(bug: bool, tensors: tuple[Tensor, ...], dim: int = 0) -> Tensor:
    """A tensor of shape (0,) may stand among those of any rank."""
    return torch.cat(tensors, dim % (tensors[0].ndim if bug else max(tensor.ndim for tensor in tensors)))


@fault("flip", chain=2)
def flip_plan_keyed_without_strides(bug: bool, input: Tensor, dims: Any) -> Tensor:
    key = (input.shape, dims) if bug else (input.shape, dims, input.stride())
    return input.as_strided(input.shape, CACHES[bug].setdefault(key, input.stride())).flip(dims)
