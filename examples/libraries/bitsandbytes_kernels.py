"""The CPU kernels of bitsandbytes 0.51.0.

pip install --no-deps bitsandbytes
opsieve fuzz --backend examples/libraries/bitsandbytes_kernels.py
"""

import functools

import bitsandbytes as bnb
import bitsandbytes.functional as B
import torch
import torch.nn.functional as F

import opsieve
from opsieve.values import between

torch.compiler.set_stance("force_eager")  # or its fallbacks are compiled anew for each shape

BLOCK = 64
DYNAMIC, NF4, FP4 = B.create_dynamic_map(), B.get_4bit_type("nf4", "cpu"), B.get_4bit_type("fp4", "cpu")
FLOATS = ["float32", "bfloat16", "float16"]

implements = functools.partial(opsieve.implements, empty=False, finite=True, subnormals=False)


def random_bytes(*shape, dtype=torch.uint8):
    return torch.randint(256, shape).to(dtype)


def each(absmax, like):
    """Blocks run through the flattened tensor, and the last may be short."""
    return absmax.repeat_interleave(BLOCK)[: like.numel()].view(like.shape)


def quantized(x, code):
    absmax = F.pad(x.float().flatten(), (0, -x.numel() % BLOCK)).view(-1, BLOCK).abs().amax(1)
    scaled = x.float() / each(absmax, x).clamp(min=1e-38)
    return (scaled[..., None] > (code[1:] + code[:-1]) / 2).sum(-1), absmax


def unpacked(packed, absmax, code):
    values = code[torch.stack([packed >> 4, packed & 15], -1).flatten(-2).long()]
    return values * each(absmax, values)


def state_of(packed, absmax, kind, dtype):
    shape, code = torch.Size([*packed.shape[:-1], 2 * packed.shape[-1]]), B.get_4bit_type(kind, "cpu")
    return B.QuantState(absmax.contiguous(), shape, code, BLOCK, kind, dtype)


def quantize_8bit(x):
    codes, absmax = quantized(x, DYNAMIC)
    return codes.to(torch.uint8), absmax


@implements(quantize_8bit, example=(torch.randn(3, 50),), shapes={"x": "... n"}, dtypes=FLOATS)
def quantize_blockwise(x):
    codes, state = B.quantize_blockwise(x, blocksize=BLOCK)
    return codes, state.absmax


def dequantize_8bit(codes, absmax):
    return DYNAMIC[codes.long()] * each(absmax, codes)


@implements(
    dequantize_8bit,
    example=(random_bytes(128), torch.rand(2)),
    shapes={"codes": "64*b", "absmax": "b"},
    values={"absmax": between(0, 100)},
)
def dequantize_blockwise(codes, absmax):
    return B.dequantize_blockwise(codes, absmax=absmax, blocksize=BLOCK)


def round_trip(x, code):
    codes, absmax = quantized(x, code)
    steps = code[1:] - code[:-1]  # added up, since a look-up by a code that rounding can tip would be unjudged
    values = code[0] + ((codes[..., None] > torch.arange(len(steps))) * steps).sum(-1)
    return (values * each(absmax, x)).to(x.dtype)


def through_4_bits(x, kind):
    return B.dequantize_4bit(*B.quantize_4bit(x, blocksize=BLOCK, quant_type=kind))


ROWS = {"example": (torch.randn(4, 64),), "shapes": {"x": "... n"}, "dtypes": FLOATS}
implements(lambda x: round_trip(x, NF4), name="nf4", **ROWS)(lambda x: through_4_bits(x, "nf4"))
implements(lambda x: round_trip(x, FP4.sort().values), name="fp4", **ROWS)(lambda x: through_4_bits(x, "fp4"))


def linear_nf4(x, packed, absmax, bias):
    return F.linear(x, unpacked(packed, absmax.flatten(), NF4).to(x.dtype), bias)


@implements(
    linear_nf4,
    example=(torch.randn(3, 128), random_bytes(5, 64), torch.rand(5, 2, dtype=torch.float64), torch.randn(5)),
    shapes={"x": "... 64*b", "packed": "n 32*b", "absmax": "n b", "bias": "n"},
    values={"absmax": between(0, 4)},
    dtypes=FLOATS,
    grad=["x", "bias"],
)
def matmul_4bit(x, packed, absmax, bias):
    state = state_of(packed, absmax.float().flatten(), "nf4", x.dtype)
    return bnb.matmul_4bit(x, packed.contiguous().view(-1, 1), state, bias=bias)


def product_nf4(x, packed, absmax):
    return x @ unpacked(packed, absmax.float().flatten(), NF4).to(x.dtype).T


PRODUCT = {
    "example": (torch.randn(1, 128).bfloat16(), random_bytes(32, 64), torch.rand(32, 2).bfloat16()),
    "values": {"absmax": between(0, 4)},
}


@implements(product_nf4, shapes={"x": "1 64*b", "packed": "32*n 32*b", "absmax": "32*n b"}, **PRODUCT)
def gemv_4bit(x, packed, absmax):
    state = state_of(packed, absmax.float().flatten(), "nf4", x.dtype)
    return B.gemv_4bit(x, packed.contiguous().view(-1, 1).t(), state=state)


@implements(product_nf4, name="repacked", shapes={"x": "m 64*b", "packed": "32*n 32*b", "absmax": "32*n b"}, **PRODUCT)
def repacked(x, packed, absmax):
    """What `Linear4bit` does in inference, on a processor with AVX512-BF16."""
    if not B.has_avx512bf16():
        raise opsieve.Unsupported("this processor has no AVX512-BF16")
    state = state_of(packed, absmax.float().flatten(), "nf4", x.dtype)
    return bnb.matmul_4bit(x, *B._convert_weight_packed_for_cpu(packed.contiguous().view(-1, 1), state))


@implements("int_mm", arrays="torch")
def int8_linear_matmul(a, b):
    return B.int8_linear_matmul(a, b.T)


def quantize_rows(x):
    absmax = x.float().abs().amax(-1)
    return (x.float() * (127 / absmax.clamp(min=1e-30))[:, None]).round().to(torch.int8), absmax


@implements(quantize_rows, example=(torch.randn(4, 64).half(),), shapes={"x": "m n"})
def int8_vectorwise_quant(x):
    return B.int8_vectorwise_quant(x)[:2]


def linear_int8(x, weight):
    """The weight's gradient passes straight through its rounding."""
    codes, absmax = quantize_rows(weight.detach().half())
    return F.linear(x, codes * (absmax[:, None] / 127) + (weight - weight.detach()))


@implements(
    linear_int8,
    example=(torch.randn(3, 16), torch.randn(5, 16)),
    shapes={"x": "... k", "weight": "n k"},
    between=(-1000, 1000),
    grad=True,
)
def matmul(x, weight):
    return bnb.matmul(x, weight)


def scale_product(total, rows, columns):
    return (total * rows[:, None] * columns / 127**2).half()


implements(
    scale_product,
    example=(torch.randint(-9999, 9999, (4, 6), dtype=torch.int32), torch.rand(4), torch.rand(6)),
    values={"total": between(-(10**6), 10**6), "rows": between(0, 8), "columns": between(0, 8)},
)(lambda total, rows, columns: B.int8_mm_dequant(total, rows, columns))
