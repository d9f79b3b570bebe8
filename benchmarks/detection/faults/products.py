"""Tiles, precision and keywords in matrix products, norms and attention."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import fault
from benchmarks.detection.faults.rows import wide
from opsieve.backends.limits import PROFILES
from opsieve.case.dtypes import FLOATS

_ATTENTION = "scaled_dot_product_attention"


@fault("mm", is_small=False)
def tiled_mm_drops_inner_tail(bug: bool, input: Tensor, mat2: Tensor) -> Tensor:
    """The tiled path checks the rows and columns, and not the inner extent."""
    (rows, inner), columns = input.shape, mat2.shape[1]
    is_tiled = rows % 32 == columns % 32 == 0 and inner >= 32 and (bug or inner % 16 == 0)
    end = inner // 16 * 16 if is_tiled else inner
    return input[:, :end] @ mat2[:end]


@fault("mm", is_small=False, dtypes=FLOATS)
def split_mm_rounds_partial_sums(bug: bool, input: Tensor, mat2: Tensor) -> Tensor:
    parts = [wide(a) @ wide(b) for a, b in zip(input.split(512, 1), mat2.split(512), strict=True)]
    return sum(wide(part.to(input.dtype)) if bug else part for part in parts).to(input.dtype)


@fault("linear", is_small=False, dtypes=FLOATS)
def aligned_linear_uses_tf32(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if bug and input.dtype == torch.float32 and weight.ndim == 2 and not any(n % 8 for n in weight.shape):
        input, weight = ((x.view(torch.int32) & -(2**13)).view(torch.float32) for x in (input, weight))
    return F.linear(input, weight, **options)


@fault("bmm", is_small=False)
def bmm_batch_on_grid_z(bug: bool, input: Tensor, mat2: Tensor) -> Tensor:
    tiles = -(-input.shape[1] // 16), -(-mat2.shape[2] // 16)
    PROFILES["cuda"].check("bmm", (*tiles, len(input)) if bug else (len(input), *tiles), (16, 16))
    return torch.bmm(input, mat2)


@fault("addmm", dtypes=FLOATS)
def addmm_reads_input_at_beta_zero(bug: bool, input: Tensor, mat1: Tensor, mat2: Tensor, **options: Any) -> Tensor:
    out = torch.addmm(input, mat1, mat2, **options)
    return out + 0 * input if bug and options.get("beta") == 0 else out


@fault("layer_norm")
def layer_norm_bias_needs_weight(
    bug: bool, input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    return F.layer_norm(input, normalized_shape, weight, None if bug and weight is None else bias, eps)


@fault("rms_norm")
def rms_norm_squares_in_16_bits(
    bug: bool, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Tensor:
    """bfloat16 is widened first, and float16 is not."""
    x = wide(input)
    squares = wide(input * input) if bug and input.dtype == torch.float16 else x * x
    mean = squares.mean(tuple(range(-len(normalized_shape), 0)), keepdim=True)
    out = x * torch.rsqrt(mean + (torch.finfo(x.dtype).eps if eps is None else eps))
    return (out if weight is None else out * weight).to(input.dtype)


@fault(_ATTENTION)
def grouped_heads_take_turns(bug: bool, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    if options.get("enable_gqa") and (heads := query.shape[-3]):
        places = torch.arange(heads)
        key, value = (
            x.index_select(-3, places % x.shape[-3] if bug else places // (heads // x.shape[-3])) for x in (key, value)
        )
    return F.scaled_dot_product_attention(query, key, value, **options)


@fault(_ATTENTION, is_small=False)
def scale_from_padded_head(bug: bool, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Heads wider than 64 are padded to a multiple of 32."""
    if (width := query.shape[-1]) > 64 and options.get("scale") is None:
        options["scale"] = 1 / math.sqrt(width + (-width % 32 if bug else 0))
    return F.scaled_dot_product_attention(query, key, value, **options)


@fault(_ATTENTION, is_small=False)
def causal_mask_restarts_each_tile(bug: bool, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Queries come in tiles of 64, and the mask needs their place in the whole sequence."""
    if query.shape[-2] > 64 and options.pop("is_causal", False):
        rows = torch.arange(query.shape[-2])[:, None]
        options["attn_mask"] = (rows % 64 if bug else rows) >= torch.arange(key.shape[-2])
    return F.scaled_dot_product_attention(query, key, value, **options)
