"""torch's own functions, each with one mistake."""

import torch

import opsieve


def on_torch(op):
    return opsieve.implements(op, arrays="torch")


@on_torch("add")
def alpha_ignored(input, other, alpha=1):
    return torch.add(input, other)


@on_torch("mul")
def strides_ignored(input, other):
    if input.numel() and 0 not in input.stride():
        input = input.as_strided((input.numel(),), (1,)).reshape(input.shape)
    return torch.mul(input, other)


@on_torch("div")
def floor_truncates(input, other, rounding_mode=None):
    if rounding_mode != "floor" or torch.result_type(input, other).is_floating_point:
        return torch.div(input, other, rounding_mode=rounding_mode)
    floor = torch.div(input, other, rounding_mode="floor")
    return floor + ((torch.remainder(input, other) != 0) & (floor < 0))


@on_torch("amax")
def nan_skipped(input, dim=(), keepdim=False):
    return torch.amax(input.nan_to_num(-torch.inf, torch.inf, -torch.inf), dim, keepdim)


@on_torch("sum")
def tail_dropped(input, dim=None, keepdim=False, dtype=None):
    if input.numel() > 32 and input.numel() % 32:
        input = input.clone(memory_format=torch.contiguous_format)
        input.view(-1)[-1] = 0
    return torch.sum(input, dim, keepdim, dtype=dtype)


@on_torch("cumsum")
def integers_through_float32(input, dim):
    return torch.cumsum(input if input.is_floating_point() else input.float().long(), dim)


@on_torch("softmax")
def masked_elements_leak(input, dim):
    return torch.softmax(input, dim).masked_fill(input == -torch.inf, 0.25)


@on_torch("argsort")
def descending_by_reversing(input, dim=-1, descending=False, stable=False):
    order = torch.argsort(input, dim=dim, stable=True)
    return order.flip(dim) if descending and input.ndim else order


@on_torch("bucketize")
def right_ignored(input, boundaries, out_int32=False, right=False):
    return torch.bucketize(input, boundaries, out_int32=out_int32)


@on_torch("matmul")
def nothing_for_empty(input, other):
    return torch.matmul(input, other) + (input.shape[-1] == 0)
