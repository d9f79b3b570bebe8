"""Quantizes each row by its own greatest magnitude, to int8 and to float8, in Triton. It needs no GPU.

opsieve fuzz --backend examples/quantized/dynamic_rows.py

The kernel multiplies by a reciprocal where the reference divides. So a value within rounding of a tie may go either
way, and opsieve allows that there and nowhere else.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import opsieve


def to_int8(x):
    scales = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
    return (x.float() / scales).round().to(torch.int8), scales


def to_float8(x):
    scales = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x.float() / scales).to(torch.float8_e4m3fn), scales


@triton.jit
def quantize_rows(x, out, scales, n, MOST: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, mask=columns < n, other=0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(row)), 1e-12) / MOST
    scaled = row * (1 / scale)
    if out.dtype.element_ty == tl.int8:
        scaled = libdevice.rint(scaled)
    tl.store(out + at, scaled.to(out.dtype.element_ty), mask=columns < n)
    tl.store(scales + tl.program_id(0), scale)


def quantize(x, dtype, most):
    rows, n = x.shape
    out, scales = x.new_empty(x.shape, dtype=dtype), x.new_empty((rows, 1), dtype=torch.float32)
    quantize_rows[(rows,)](x, out, scales, n, MOST=most, BLOCK=triton.next_power_of_2(n))
    return out, scales


TAKES = {"example": (torch.randn(4, 64),), "dtypes": ["float32", "bfloat16"], "ranks": 2, "contiguous": True}
opsieve.implements(to_int8, finite=True, **TAKES)(lambda x: quantize(x, torch.int8, 127))
opsieve.implements(to_float8, finite=True, **TAKES)(lambda x: quantize(x, torch.float8_e4m3fn, 448))
