"""Right low-precision kernels in NumPy, which work on the bits as a kernel for a device without float8 would."""

import ml_dtypes
import numpy as np
import torch

import opsieve

E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
FORMATS = {E4M3: (3, 7, 0x7E), E5M2: (2, 15, 0x7C)}  # fraction bits, bias, and the code of what is too large
BLOCK = 128


def decoded(x):
    digits, bias, _ = FORMATS[x.dtype]
    bits = x.view(np.uint8).astype(np.int32)
    field, fraction = (bits & 0x7F) >> digits, bits & (1 << digits) - 1
    size = np.ldexp(np.where(field, fraction + (1 << digits), fraction), np.maximum(field, 1) - bias - digits)
    if x.dtype == E5M2:
        size = np.where(field == 31, np.where(fraction, np.nan, np.inf), size)
    return np.where(bits & 0x7F == 0x7F, np.nan, np.where(bits & 0x80, -size, size)).astype(np.float32)


def encoded(x, dtype):
    digits, bias, most = FORMATS[dtype]
    size = np.fmin(abs(x.astype(np.float32)), 2.0**20).astype(np.float64)
    exponent = np.where(size, np.maximum(np.frexp(size)[1] - 1, 1 - bias), 1 - bias)
    code = ((exponent + bias - 1) << digits) + np.rint(np.ldexp(size, digits - exponent))
    return (np.where(x != x, 0x7F, np.minimum(code, most)) + 0x80 * np.signbit(x)).astype(np.uint8).view(dtype)


@opsieve.implements("to", dtypes=["float32", "float8_e4m3fn", "float8_e5m2"])
def to(x, dtype):
    wide = decoded(x) if x.dtype in FORMATS else x.copy()
    return encoded(wide, dtype) if dtype in FORMATS else wide


def spread(scales, extent, axis):
    return scales if scales.shape[axis] in (1, extent) else scales.take(np.arange(extent) // BLOCK, axis)


@opsieve.implements("scaled_mm", fixed={"out_dtype": np.float32}, empty=False)
def scaled_mm(a, b, scale_a, scale_b):
    left, right = spread(np.atleast_2d(scale_a), len(a), 0), spread(np.atleast_2d(scale_b), b.shape[1], 1)
    depth = BLOCK if len(right) > 1 else len(b)
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for block, start in enumerate(range(0, len(b), depth)):
        x, y = decoded(a[:, start : start + depth]), decoded(b[start : start + depth])
        sums = np.zeros_like(total)
        for k in range(0, len(y), 32):
            sums = sums + x[:, k : k + 32] @ y[k : k + 32]
        total += sums * left[:, block, None] * right[block]
    return total


@opsieve.implements("int_mm")
def int_mm(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def packed_int4(x, scale):
    codes = ((x / scale).round().clamp(-8, 7) + 8).to(torch.uint8)
    codes = torch.nn.functional.pad(codes, (0, x.shape[-1] % 2))
    return codes[..., ::2] + 16 * codes[..., 1::2]


@opsieve.implements(packed_int4, example=(torch.randn(4, 64), 0.3), finite=True)
def pack(x, scale):
    codes, pairs = (x * (1 / scale)).clamp(-8, 7).round().add(8).to(torch.uint8), x.shape[-1] // 2
    out = codes.new_zeros(*x.shape[:-1], (x.shape[-1] + 1) // 2)
    out[..., :pairs] = codes[..., : 2 * pairs : 2] | codes[..., 1::2] << 4
    out[..., pairs:] = codes[..., 2 * pairs :]
    return out
