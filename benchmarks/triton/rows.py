"""Kernels with a program for each row."""

import torch
import torch.nn.functional as F

import opsieve
import triton
import triton.language as tl
from benchmarks.triton.planted import BUG, DTYPES

DRIVER = triton.runtime.driver.active
MULTIPROCESSORS = DRIVER.utils.get_device_properties(DRIVER.get_active_torch_device().index)["multiprocessor_count"]

ROWS = {"arrays": "torch", "dtypes": DTYPES, "ranks": 2, "fixed": {"dim": -1}}


@triton.jit
def _softmax(x, out, down, across, rows, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        if BUG == "no_other":
            v = tl.load(x + row * down + j * across, mask=j < n)
        else:
            v = tl.load(x + row * down + j * across, mask=j < n, other=0 if BUG == "zero_other" else -float("inf"))
        e = tl.where(j < n, tl.exp(v.to(tl.float32) - tl.max(v, 0)), 0)
        tl.store(out + row * n + j, e / tl.sum(e, 0), mask=j < n)


@opsieve.implements("softmax", **ROWS)
def softmax(x):
    (rows, n), out = x.shape, x.new_empty(x.shape)
    strides = (min(n, x.stride(0)), x.stride(1)) if BUG == "row_stride_assumed" else x.stride()
    _softmax[(min(rows, 4 * MULTIPROCESSORS),)](x, out, *strides, rows, n, BUG, triton.next_power_of_2(max(n, 1)))
    return out


@triton.jit
def _least(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _amin(x, out, down, across, rows, n, BUG: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    least = tl.full((ROWS, BLOCK), float("inf"), tl.float32)
    for start in range(0, n, BLOCK):
        j = start + tl.arange(0, BLOCK)
        at, inside = x + i[:, None] * down + j[None, :] * across, (i[:, None] < rows) & (j[None, :] < n)
        v = tl.load(at, mask=inside) if BUG == "no_other_in_minimum" else tl.load(at, mask=inside, other=float("inf"))
        least = _least(least, v)
    tl.store(out + i, tl.reduce(least, 1, _least), mask=i < rows)


@opsieve.implements("amin", **ROWS)
def amin(x):
    out = x.new_empty(len(x))
    _amin[(triton.cdiv(len(x), 16),)](x, out, *x.stride(), *x.shape, BUG, ROWS=16, BLOCK=128)
    return out


@triton.jit
def _cumsum(x, out, down, across, rows, n, BUG: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    i, carry = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, n, BLOCK):
        j = start + tl.arange(0, BLOCK)[None, :]
        v = tl.load(x + i * down + j * across, mask=(i < rows) & (j < n), other=0).to(tl.float32)
        tl.store(out + i * n + j, carry + tl.cumsum(v, 1), mask=(i < rows) & (j < n))
        carry = tl.sum(v, 1, keep_dims=True) + (0 if BUG == "carry_dropped" else carry)


@opsieve.implements("cumsum", **ROWS)
def cumsum(x):
    out = x.new_empty(x.shape)
    _cumsum[(triton.cdiv(len(x), 8),)](x, out, *x.stride(), *x.shape, BUG, ROWS=8, BLOCK=64)
    return out


@triton.jit
def _token_losses(logits, targets, out, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    target, logits = tl.load(targets + row), logits + row * n
    if BUG != "ignored_target_loaded" and target == -100:
        tl.store(out + row, 0)
        return
    most, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        j = start + tl.arange(0, BLOCK)
        v = tl.load(logits + j, mask=j < n, other=-float("inf")).to(tl.float32)
        higher = tl.maximum(most, tl.max(v))
        shift = tl.where(higher == -float("inf"), 0, higher)
        most, total = higher, total * tl.exp(most - shift) + tl.sum(tl.exp(v - shift))
    tl.store(out + row, tl.where(target == -100, 0, most - tl.load(logits + target) + tl.log(total)))


def token_losses(logits, targets):
    return F.cross_entropy(logits.float(), targets, reduction="none")


@opsieve.implements(
    token_losses,
    example=(torch.randn(6, 50), torch.tensor([3, 49, 0, -100, 7, 7])),
    shapes={"logits": "n v", "targets": "n"},
    dtypes=DTYPES,
    contiguous=True,
)
def cross_entropy(logits, targets):
    out = torch.empty(len(logits), device=logits.device)
    _token_losses[(len(logits),)](logits, targets, out, logits.shape[1], BUG, BLOCK=1024)
    return out
