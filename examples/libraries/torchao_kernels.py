"""The quantization primitives of torchao 0.18.0, and some of its Triton kernels. They need no GPU.

pip install --no-deps torchao
opsieve fuzz --backend examples/libraries/torchao_kernels.py
"""

import functools
import importlib.util
from pathlib import Path

import torch
import torch.nn.functional as F
import torch.utils._triton

import opsieve
from opsieve.values import between


def load(name):
    return importlib.import_module(f"torchao.{name}")


primitives, mx = load("quantization.quant_primitives"), load("prototype.mx_formats.mx_tensor")
torch.utils._triton.has_triton = lambda: True  # torch says no without a GPU, and torchao then defines no kernel
blockwise, training = load("kernel.blockwise_quantization"), load("prototype.blockwise_fp8_training.kernels")
int8, intmm = load("prototype.quantized_training.int8_mm"), load("kernel.intmm_triton")
# This file is run alone, since Triton 3.9 refuses the autotuning key of another kernel in its package.
path = Path(int8.__file__).parents[1] / "moe_training/kernels/jagged_float8_scales.py"
spec = importlib.util.spec_from_file_location("jagged", path)
spec.loader.exec_module(jagged := importlib.util.module_from_spec(spec))

E4M3, FLOATS = torch.float8_e4m3fn, ["float32", "bfloat16"]
implements = functools.partial(opsieve.implements, empty=False, finite=True, subnormals=False, contiguous=True)
GROUPS = {"example": (torch.randn(4, 64),), "shapes": {"x": "m 32*g"}, "dtypes": FLOATS}


def groups(x, size=32):
    return x.float().unflatten(-1, (-1, size))


def affine_parameters(x):
    low, high = groups(x).amin(-1).clamp(max=0), groups(x).amax(-1).clamp(min=0)
    scale = ((high - low) / 255).clamp(min=1e-6)
    return scale, (-128 - (low / scale).round()).clamp(-128, 127).int()


@implements(affine_parameters, **GROUPS | {"dtypes": ["float32"]})
def choose_qparams_affine(x):
    mapping = primitives.MappingType.ASYMMETRIC
    return primitives.choose_qparams_affine(x, mapping, (1, 32), torch.int8, eps=1e-6, keepdim=True)


def affine(x, scale, zero):
    """torchao's `quantize_affine` multiplies by the reciprocal, and stays in the dtype of `x`."""
    scaled = x.unflatten(-1, (-1, 32)) * (1 / scale[..., None])
    return (scaled.round() + zero[..., None]).clamp(-128, 127).to(torch.int8).flatten(1)


def from_affine(x, scale, zero):
    return ((groups(x) - zero[..., None]) * scale[..., None]).flatten(1).to(scale.dtype)


AFFINE = {
    "shapes": {"x": "m 32*g", "scale": "m g", "zero": "m g"},
    "values": {"scale": between(2**-10, 4), "zero": between(-128, 127)},
    "dtypes": FLOATS,
}
SCALE_AND_ZERO = torch.rand(4, 2) + 0.01, torch.randint(-128, 128, (4, 2), dtype=torch.int32)


@implements(affine, example=(torch.randn(4, 64), *SCALE_AND_ZERO), **AFFINE)
def quantize_affine(x, scale, zero):
    return primitives.quantize_affine(x, (1, 32), scale, zero, torch.int8)


@implements(from_affine, example=(torch.randint(-128, 128, (4, 64), dtype=torch.int8), *SCALE_AND_ZERO), **AFFINE)
def dequantize_affine(x, scale, zero):
    return primitives.dequantize_affine(x, (1, 32), scale, zero, torch.int8, output_dtype=scale.dtype)


def float8_groups(x):
    """A group of zeros may have any scale, but it must stay zero."""
    scale = groups(x).abs().amax(-1, keepdim=True) / 448
    return (groups(x) / scale.clamp(min=2**-126)).clamp(-448, 448).to(E4M3).flatten(1)


@implements(float8_groups, **GROUPS | {"dtypes": ["float32"]})
def quantize_affine_float8(x):
    return primitives._quantize_affine_float8(x, primitives._choose_scale_float8(x, [1, 32]))


implements(float8_groups, name="act_quant", **GROUPS)(lambda x: blockwise.fp8_blockwise_act_quant(x, 32)[0])


@implements(float8_groups, name="act_quant_lhs", between=(-1e6, 1e6), **GROUPS)
def act_quant_lhs(x):
    return training.triton_fp8_blockwise_act_quant_lhs(x, 32)[0]


def mx_scale(x, most):
    """By section 6.3 of the OCP's MX specification."""
    power = (groups(x).abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - 127
    return 2.0 ** (power - most).clamp(min=-127)


def mxfp8(x):
    return ((groups(x) / mx_scale(x, 8)).clamp(-448, 448).to(E4M3).float() * mx_scale(x, 8)).flatten(1)


def mxfp4(x):
    scaled = (groups(x) / mx_scale(x, 2)).clamp(-6, 6)
    step = torch.where(scaled.abs() < 2, 0.5, torch.where(scaled.abs() < 4, 1.0, 2.0))
    return ((scaled / step).round() * step * mx_scale(x, 2)).flatten(1)


def mx_round_trip(dtype, x):
    scale, data = mx.to_mx(x, dtype, 32)
    return mx.to_dtype(data, scale, dtype, 32, torch.float32)


implements(mxfp8, **GROUPS)(lambda x: mx_round_trip(E4M3, x))
implements(mxfp4, **GROUPS)(lambda x: mx_round_trip(torch.float4_e2m1fn_x2, x))


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2), packed.clone()


@implements(nibbles, example=(torch.randint(256, (4, 6), dtype=torch.uint8),))
def unpack_and_pack(packed):
    return mx.unpack_uint4(packed), mx.pack_uint4(mx.unpack_uint4(packed))


def scaled_int8(a, b, rows, columns):
    return ((a.float() @ b.float()) * rows[:, None] * columns).to(rows.dtype)


INT8 = [torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(4, 32), (32, 6)]]
implements(scaled_int8, example=(*INT8, torch.rand(4), torch.rand(6)), dtypes=FLOATS)(
    lambda a, b, rows, columns: int8.scaled_int8_mm_cuda(a, b, rows, columns)
)


def scaled_by_rows(a, b, rows):
    return (a.float() @ b.float()) * rows


@implements(scaled_by_rows, example=(*INT8, torch.rand(4, 1)), shapes={"rows": "m 1", "a": "m k", "b": "k n"})
def int_scaled_matmul(a, b, rows):
    """torchao would time its configs on the GPU, so this takes the first."""
    out = rows.new_empty(len(a), b.shape[1])
    return intmm.int_scaled_matmul_kernel(a, b, rows.expand_as(out), out, intmm.int8_mm_kernel_configs[0])


def by_blocks(a, b, a_scale, b_scale):
    """`a` has a scale for each 1 by 32 block, and `b` for each 32 by 32 block."""
    wide = b_scale.repeat_interleave(32, 0).repeat_interleave(32, 1)
    return (a.float() * a_scale.repeat_interleave(32, 1)) @ (b.float() * wide).T


BLOCKS = {
    "example": (torch.randn(4, 64).to(E4M3), torch.randn(96, 64).to(E4M3), torch.rand(4, 2), torch.rand(3, 2)),
    "shapes": {"a": "m 32*k", "b": "32*n 32*k", "a_scale": "m k", "b_scale": "n k"},
    "values": {"a_scale": between(2**-10, 4), "b_scale": between(2**-10, 4)},
    "accumulate": 13,
}


@implements(lambda a, b, a_scale, b_scale: by_blocks(a, b, a_scale, b_scale).bfloat16(), name="fp8_gemm", **BLOCKS)
def blockwise_fp8_gemm(a, b, a_scale, b_scale):
    return blockwise.blockwise_fp8_gemm(a, a_scale, b, b_scale, 32)


@implements(by_blocks, **BLOCKS)
def fp8_gemm_1x128_128x128(a, b, a_scale, b_scale):
    by_columns = a_scale.new_empty_strided(a_scale.shape, (1, len(a_scale))).copy_(a_scale)
    return training.triton_fp8_gemm_1x128_128x128(a, b.T, by_columns, b_scale.T, 32)


def jagged_rows(x, offsets):
    parts = [x[:, start:end].float() for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)]
    scales = [448 / F.pad(part.abs(), (0, 1)).amax(1).clamp(min=1e-12) for part in parts]
    scaled = torch.cat([part * scale[:, None] for part, scale in zip(parts, scales, strict=True)], 1)
    return scaled.clamp(-448, 448).to(E4M3), torch.cat(scales)


@implements(
    jagged_rows,
    example=(torch.randn(32, 48), torch.tensor([0, 16, 48], dtype=torch.int32)),
    shapes={"x": "m k", "offsets": "g+1"},
    values={"offsets": opsieve.values.offsets("k")},
    dtypes=FLOATS,
)
def per_group_rowwise_scales(x, offsets):
    return jagged.triton_fp8_per_group_rowwise_scales(x, offsets[1:])


def jagged_columns(x, offsets):
    data, scales = jagged_rows(x.T, offsets)
    return data.T, scales


@implements(
    jagged_columns,
    example=(torch.randn(400, 3), torch.tensor([0, 192, 400], dtype=torch.int32)),
    shapes={"x": "k n", "offsets": "g+1"},
    values={"offsets": opsieve.values.offsets("k")},
    dtypes=FLOATS,
)
def per_group_colwise_scales(x, offsets):
    return jagged.triton_fp8_per_group_colwise_scales(x, offsets[1:])
