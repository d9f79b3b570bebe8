"""Rotary embedding, which the catalogue lacks: the op's declaration, then a kernel for it.

opsieve fuzz --backend examples/own_op.py
"""

import numpy as np
import torch

import opsieve
from opsieve.ops import FLOATS, Domain, joined, op, real, require


def sample_rotary(g):
    *batch, positions, pairs = g.shape(2, 4, beside=2)
    dtype = g.dtype()
    cos, sin = (g.tensor((positions, pairs), dtype, Domain((-1, 1))) for _ in range(2))
    return {"input": g.tensor((*batch, positions, 2 * pairs), dtype), "cos": cos, "sin": sin}


@op(sample_rotary, dtypes=FLOATS)
def rotary(input, cos, sin):
    require(input.dtype == cos.dtype == sin.dtype and input.dtype in FLOATS, "all three need one float dtype")
    require(input.ndim >= 2 and input.shape[-1] % 2 == 0, "the input needs positions, and pairs of features")
    half = input.shape[-1] // 2
    require(cos.shape == sin.shape == (input.shape[-2], half), "each pair at each position needs an angle")
    x, c, s = (real(tensor, input.dtype) for tensor in (input, cos, sin))
    a, b = x[..., :half], x[..., half:]
    return joined(lambda halves: np.concatenate(halves, -1), a * c - b * s, b * c + a * s)


@opsieve.implements("rotary", arrays="torch", dtypes=["float32", "bfloat16"])
def rotary_kernel(x, cos, sin):
    a, b = x.float().tensor_split(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
