"""Kernels with a program for each block of elements, or for each row that is moved."""

import torch

import opsieve
import triton
import triton.language as tl
from benchmarks.triton.planted import BUG, DTYPES
from triton.language.extra import libdevice

FLAT = {"arrays": "torch", "dtypes": DTYPES, "contiguous": True, "mixed_dtypes": False}


@triton.jit
def _add(x, y, out, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + at) if BUG == "unmasked_load" else tl.load(x + at, mask=at < n)
    total = left + tl.load(y + at, mask=at < n)
    if BUG == "unmasked_store":
        tl.store(out + at, total)
    else:
        tl.store(out + at, total, mask=at < n)


@opsieve.implements("add", **FLAT, broadcast=False)
def add(x, y):
    assert x.is_cuda and y.is_cuda
    out, n = torch.empty_like(x), x.numel()
    _add[(max(n // 1024, 1) if BUG == "grid_rounded_down" else triton.cdiv(n, 1024),)](x, y, out, n, BUG, BLOCK=1024)
    return out


@triton.jit
def _gelu(x, out, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=at <= n if BUG == "mask_off_by_one" else at < n).to(tl.float32)
    tl.store(out + at, 0.5 * v * (1 + libdevice.tanh(0.7978845608028654 * (v + 0.044715 * v * v * v))), mask=at < n)


@opsieve.implements("gelu", **FLAT, fixed={"approximate": "tanh"})
def gelu(x):
    out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    _gelu[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), BUG, BLOCK=512)
    return out


@triton.jit
def _scale(x, factor, n, STEP: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) * factor.to(tl.float32), mask=at < n)


def scale_in_place(x, factor):
    x *= factor


@opsieve.implements(scale_in_place, example=(torch.randn(300), 0.3), **FLAT)
def scale(x, factor):
    step = 255 if BUG == "overlapping_blocks" else 256
    _scale[(triton.cdiv(x.numel(), step),)](x, factor, x.numel(), step, BLOCK=256)


@triton.jit
def _stretch(x, out, n, count, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wide = at if BUG == "wrapped_offset" else at.to(tl.int64)
    tl.store(out + at, tl.load(x + wide * n // count, mask=at < count), mask=at < count)


def stretch(x):
    (n,) = x.shape
    return x[torch.arange(n + n // 2) * n // max(n + n // 2, 1)]


@opsieve.implements(stretch, example=(torch.randn(100),), **FLAT)
def stretched(x):
    out = x.new_empty(len(x) + len(x) // 2)
    _stretch[(triton.cdiv(len(out), 1024),)](x, out, len(x), len(out), BUG, BLOCK=1024)
    return out


@triton.jit
def _transpose(x, out, rows, columns, down, across, ALONG: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(ALONG) * ROWS + tl.arange(0, ROWS)
    j = tl.program_id(1 - ALONG) * COLUMNS + tl.arange(0, COLUMNS)
    inside = (i[:, None] < rows) & (j[None, :] < columns)
    tile = tl.load(x + i[:, None] * down + j[None, :] * across, mask=inside)
    tl.store(out + j[:, None] * rows + i[None, :], tl.trans(tile), mask=tl.trans(inside))


def t(x):
    assert x.ndim == 2
    return x.T.clone(memory_format=torch.contiguous_format)


@opsieve.implements(t, example=(torch.randn(40, 24),), dtypes=DTYPES)
def transposed(x):
    (rows, columns), out = x.shape, x.new_empty(x.shape[::-1])
    if BUG == "rows_along_y":
        _transpose[triton.cdiv(columns, 64), rows](x, out, rows, columns, *x.stride(), 1, 1, 64)
    else:
        _transpose[triton.cdiv(rows, 64), triton.cdiv(columns, 64)](x, out, rows, columns, *x.stride(), 0, 64, 64)
    return out


@triton.jit
def _add_rows(out, index, source, count, width, BUG: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    i, j = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = (i[:, None] < count) & (j[None, :] < width)
    targets = out + tl.load(index + i, mask=i < count)[:, None] * width + j[None, :]
    rows = tl.load(source + i[:, None] * width + j[None, :], mask=inside).to(tl.float32)
    if BUG == "scatter_without_atomic":
        tl.store(targets, tl.load(targets, mask=inside) + rows, mask=inside)
    else:
        tl.atomic_add(targets, rows, mask=inside, sem="relaxed")


@opsieve.implements("index_add", **FLAT, ranks={"input": 2, "index": 1}, fixed={"dim": 0})
def index_add(input, dim, index, source):
    out, rows = input.to(torch.float32, copy=True), 1 if BUG else 16
    grid = triton.cdiv(len(index), rows), triton.cdiv(out.shape[1], 128)
    _add_rows[grid](out, index, source, len(index), out.shape[1], BUG, rows, BLOCK=128)
    return out.to(input.dtype)
