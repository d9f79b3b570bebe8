"""Kernels that are built on tl.dot."""

import torch
import torch.nn.functional as F

import opsieve
import triton
import triton.language as tl
from benchmarks.triton.planted import BUG, DTYPES

MATRICES = {"arrays": "torch", "dtypes": DTYPES, "ranks": 2, "mixed_dtypes": False}


@triton.autotune(
    [
        triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k})
        for m, n, k in [(64, 64, 32), (32, 32, 64), (64, 32, 32)]
    ],
    key=["M", "N", "K"],
)
@triton.jit
def _matmul(
    a,
    b,
    c,
    M,
    N,
    K,
    am,
    ak,
    bk,
    bn,
    BUG: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    # Programs go down four rows of tiles before they move right, so that they share what they load.
    tile, down, across = tl.program_id(0), tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    first = tile // (4 * across) * 4
    height = min(down - first, 4)
    i = (first + tile % (4 * across) % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    j = tile % (4 * across) // height * (BLOCK_M if BUG == "one_config" else BLOCK_N) + tl.arange(0, BLOCK_N)
    k, total = tl.arange(0, BLOCK_K), tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    left, right = a + (i % M)[:, None] * am + k[None, :] * ak, b + k[:, None] * bk + (j % N)[None, :] * bn
    for start in range(0, K, BLOCK_K):
        x = tl.load(left) if BUG == "unmasked_k" else tl.load(left, mask=k[None, :] < K - start, other=0)
        total = tl.dot(x, tl.load(right, mask=k[:, None] < K - start, other=0), total)
        if BUG == "narrow_accumulator":
            total = total.to(x.dtype).to(tl.float32)
        left += BLOCK_K * ak
        right += BLOCK_K * bk
    tl.store(c + i[:, None] * N + j[None, :], total, mask=(i[:, None] < M) & (j[None, :] < N))


@opsieve.implements("matmul", **MATRICES, tf32=True)
def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]

    def grid(meta):
        return (triton.cdiv(M, meta["BLOCK_M"]) * triton.cdiv(N, meta["BLOCK_N"]),)

    _matmul[grid](a, b, c := a.new_empty(M, N), M, N, K, *a.stride(), *b.stride(), BUG)
    return c


@triton.autotune(
    [triton.Config({"SPLIT": split}) for split in (2, 4)],
    key=["M", "N", "K"],
    reset_to_zero=[] if BUG == "no_reset_to_zero" else ["c"],
)
@triton.jit
def _split_k(a, b, c, M, N, K, BUG: tl.constexpr, BLOCK: tl.constexpr, SPLIT: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    j = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    out, inside, total = c + i * N + j, (i < M) & (j < N), tl.zeros((BLOCK, BLOCK), tl.float32)
    if BUG == "zeroed_by_first_split" and tl.program_id(2) == 0:
        tl.store(out, total, mask=inside)
    for start in range(tl.program_id(2) * BLOCK, K, SPLIT * BLOCK):
        k = start + tl.arange(0, BLOCK)
        x = tl.load(a + i * K + k[None, :], mask=(i < M) & (k[None, :] < K), other=0)
        y = tl.load(b + k[:, None] * N + j, mask=(k[:, None] < K) & (j < N), other=0)
        total += tl.dot(x, y, input_precision="tf32" if BUG == "undeclared_tf32" else "ieee")
    if BUG == "split_without_atomic":
        tl.store(out, tl.load(out, mask=inside) + total, mask=inside)
    else:
        tl.atomic_add(out, total, mask=inside)


@opsieve.implements("mm", **MATRICES, contiguous=True)
def split_k(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = torch.zeros(M, N, device=a.device)
    _split_k[lambda meta: (triton.cdiv(M, 32), triton.cdiv(N, 32), meta["SPLIT"])](a, b, c, M, N, K, BUG, BLOCK=32)
    return c.to(a.dtype)


@triton.jit
def _linear(x, weight, out, M, N, K, BLOCK: tl.constexpr):
    left = tl.make_tensor_descriptor(x, [M, K], [K, 1], [BLOCK, BLOCK])
    right = tl.make_tensor_descriptor(weight, [N, K], [K, 1], [BLOCK, BLOCK])
    i, j, total = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK, tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        total = tl.dot(left.load([i, k]), right.load([j, k]).T, total, input_precision="ieee")
    rows, columns = i + tl.arange(0, BLOCK)[:, None], j + tl.arange(0, BLOCK)[None, :]
    tl.store(out + rows * N + columns, total, mask=(rows < M) & (columns < N))


@opsieve.implements("linear", **MATRICES | {"ranks": {"input": 2, "weight": 2}}, contiguous=True, multiple_of=8)
def linear(x, weight):
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    (M, K), N = x.shape, len(weight)
    _linear[triton.cdiv(M, 64), triton.cdiv(N, 64)](x, weight, out := x.new_empty(M, N), M, N, K, BLOCK=64)
    return out


@triton.jit
def _attention(
    q, k, v, out, n, d, scale, CAUSAL: tl.constexpr, BUG: tl.constexpr, BLOCK: tl.constexpr, D: tl.constexpr
):
    head, first = tl.program_id(0).to(tl.int64) * n * d, tl.program_id(1) * BLOCK
    i, e = first + tl.arange(0, BLOCK)[:, None], tl.arange(0, D)[None, :]
    queries = tl.load(q + head + i * d + e, mask=(i < n) & (e < d), other=0)
    most, total = tl.full((BLOCK, 1), -float("inf"), tl.float32), tl.zeros((BLOCK, 1), tl.float32)
    result = tl.zeros((BLOCK, D), tl.float32)
    for start in range(0, min(first + BLOCK, n) if CAUSAL else n, BLOCK):
        j = start + tl.arange(0, BLOCK)
        at, inside = head + j[:, None] * d + e, (j[:, None] < n) & (e < d)
        scores = tl.dot(queries, tl.load(k + at, mask=inside, other=0).T) * (scale * 1.4426950408889634)
        if CAUSAL:
            scores = tl.where(j[None, :] <= i, scores, -float("inf"))
        elif BUG != "padding_in_scores":
            scores = tl.where(j[None, :] < n, scores, -float("inf"))
        higher = tl.maximum(most, tl.max(scores, 1, keep_dims=True))
        weights, kept = tl.exp2(scores - higher), tl.exp2(most - higher)
        most, total = higher, total * kept + tl.sum(weights, 1, keep_dims=True)
        result = result if BUG == "no_rescale" else result * kept
        result = tl.dot(weights.to(queries.dtype), tl.load(v + at, mask=inside, other=0), result)
    tl.store(out + head + i * d + e, result / total, mask=(i < n) & (e < d))


def attention(q, k, v, causal):
    assert q.shape[-1] <= 128
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


@opsieve.implements(
    attention,
    example=(*torch.randn(3, 2, 2, 40, 16), False),
    shapes=dict.fromkeys("qkv", "b h n d"),
    dtypes=DTYPES,
    contiguous=True,
    empty=False,
    finite=True,
    tf32=True,
)
def flash_attention(q, k, v, causal):
    (b, h, n, d), out = q.shape, torch.empty_like(q)
    width = max(triton.next_power_of_2(d), 16)
    _attention[b * h, triton.cdiv(n, 32)](q, k, v, out, n, d, d**-0.5, causal, BUG, BLOCK=32, D=width)
    return out
