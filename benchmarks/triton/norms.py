"""Norms with their backward passes. One adds up the weight's gradient under locks, and the other with atomics."""

import torch
import torch.nn.functional as F

import opsieve
import triton
import triton.language as tl
from benchmarks.triton.planted import BUG, DTYPES

GROUPS = 4  # of rows that share a lock
NORM = {"dtypes": DTYPES, "contiguous": True, "empty": False, "grad": True}


@triton.jit
def _layer_norm(x, weight, bias, out, means, scales, n, eps, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    v = tl.load(x + row * n + j, mask=j < n, other=0).to(tl.float32)
    mean = tl.sum(v) / n
    centred = v - mean if BUG == "padding_in_variance" else tl.where(j < n, v - mean, 0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / n + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    y = centred * scale * tl.load(weight + j, mask=j < n) + tl.load(bias + j, mask=j < n)
    tl.store(out + row * n + j, y, mask=j < n)


@triton.jit
def _layer_norm_backward(
    grad, x, weight, means, scales, dx, sums, locks, n, BUG: tl.constexpr, GROUPS: tl.constexpr, BLOCK: tl.constexpr
):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    g, scale = tl.load(grad + row * n + j, mask=j < n, other=0).to(tl.float32), tl.load(scales + row)
    normal = tl.where(j < n, (tl.load(x + row * n + j, mask=j < n) - tl.load(means + row)) * scale, 0)
    weighted = g * tl.load(weight + j, mask=j < n, other=0)
    correction = normal * (tl.sum(normal * weighted) / n) + tl.sum(weighted) / n
    tl.store(dx + row * n + j, (weighted - correction) * scale, mask=j < n)

    lock, sums = locks + row % GROUPS, sums + row % GROUPS * 2 * n + j
    if BUG != "lock_not_taken":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    tl.store(sums, tl.load(sums, mask=j < n) + g * normal, mask=j < n)
    tl.store(sums + n, tl.load(sums + n, mask=j < n) + g, mask=j < n)
    tl.debug_barrier()
    if BUG != "lock_not_released":
        tl.atomic_xchg(lock, 0)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        n, out = len(weight), torch.empty_like(x)
        means, scales = torch.empty(2, x.numel() // n, device=x.device)
        _layer_norm[(len(means),)](x, weight, bias, out, means, scales, n, eps, BUG, triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, means, scales)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, weight, means, scales = ctx.saved_tensors
        n, dx, locks = len(weight), torch.empty_like(x), torch.zeros(GROUPS, dtype=torch.int32, device=x.device)
        sums, block = torch.zeros(GROUPS, 2, n, device=x.device), triton.next_power_of_2(n)
        launch = _layer_norm_backward[(len(means),)]
        launch(grad.contiguous(), x, weight, means, scales, dx, sums, locks, n, BUG, GROUPS, block)
        return dx, *sums.sum(0), None


def layer_norm_rows(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@opsieve.implements(
    layer_norm_rows,
    example=(torch.randn(6, 40), torch.randn(40), torch.randn(40), 1e-5),
    shapes={"x": "... n", "weight": "n", "bias": "n"},
    **NORM,
)
def layer_norm(x, weight, bias, eps):
    return LayerNorm.apply(x, weight, bias, eps)


@triton.jit
def _rms_norm(x, weight, out, scales, rows, n, eps, BUG: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    i, j = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    v = tl.load(x + i * n + j, mask=(i < rows) & (j < n), other=0).to(tl.float32)
    count = n.to(tl.float32) if BUG == "specialized_one" else n
    scale = tl.rsqrt(tl.sum(v * v, 1, keep_dims=True) / count + eps)
    tl.store(scales + i, scale, mask=i < rows)
    tl.store(out + i * n + j, v * scale * tl.load(weight + j, mask=j < n), mask=(i < rows) & (j < n))


@triton.jit
def _rms_norm_backward(grad, x, weight, scales, dx, dw, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    i, j = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    inside, scale = (i < rows) & (j < n), tl.load(scales + i, mask=i < rows, other=0)
    g = tl.load(grad + i * n + j, mask=inside, other=0).to(tl.float32)
    normal = tl.where(inside, tl.load(x + i * n + j, mask=inside) * scale, 0)
    weighted = tl.where(inside, g * tl.load(weight + j, mask=j < n), 0)
    tl.store(dx + i * n + j, scale * (weighted - normal * tl.sum(weighted * normal, 1, keep_dims=True) / n), inside)
    tl.atomic_add(dw + j, tl.sum(g * normal, 0, keep_dims=True), mask=j < n)


def _tiling(x):
    rows, n = x.numel() // x.shape[-1], x.shape[-1]
    block = triton.next_power_of_2(n)
    return (triton.cdiv(rows, 8 if block < 256 else 1),), rows, n, {"ROWS": 8 if block < 256 else 1, "BLOCK": block}


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        grid, rows, n, blocks = _tiling(x)
        out, scales = torch.empty_like(x), torch.empty(rows, device=x.device)
        _rms_norm[grid](x, weight, out, scales, rows, n, eps, BUG, **blocks)
        ctx.save_for_backward(x, weight, scales)
        return out

    @staticmethod
    def backward(ctx, grad):
        x, weight, scales = ctx.saved_tensors
        grid, rows, n, blocks = _tiling(x)
        dx, dw = torch.empty_like(x), (torch.empty if BUG == "empty_accumulator" else torch.zeros)(n, device=x.device)
        _rms_norm_backward[grid](grad.contiguous(), x, weight, scales, dx, dw, rows, n, **blocks)
        return dx, dw, None


def rms_norm_rows(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


@opsieve.implements(rms_norm_rows, example=(torch.randn(6, 40), torch.randn(40), 1e-5), **NORM)
def rms_norm(x, weight, eps):
    return RMSNorm.apply(x, weight, eps)
