"""A linear layer with 4-bit weights. Each group of 32 has a scale and a zero point.

opsieve fuzz --backend examples/quantized/int4_weights.py
"""

import torch

import opsieve

GROUP = 32


def int4_linear(x, packed, scales, zeros):
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(1).unflatten(1, (-1, GROUP))
    weight = (nibbles.to(x.dtype) - zeros[..., None]) * scales[..., None]
    return x @ weight.flatten(1).T


@opsieve.implements(
    int4_linear,
    example=(
        torch.randn(4, 64),
        torch.randint(256, (8, 32), dtype=torch.uint8),
        torch.rand(8, 2),
        torch.randint(16, (8, 2), dtype=torch.uint8),
    ),
    dtypes=["float32", "bfloat16"],
    shapes={"x": "m 32*g", "packed": "n 16*g", "scales": "n g", "zeros": "n g"},
    values={"zeros": opsieve.values.between(0, 15), "scales": opsieve.values.between(0, 4)},
)
def kernel(x, packed, scales, zeros):
    """It never makes the weight: it multiplies by whole numbers, and scales each group's sum."""
    total = torch.zeros(len(x), len(packed))
    for group in range(scales.shape[1]):
        part = x[:, group * GROUP :][:, :GROUP].float()
        pairs, zero = packed[:, group * GROUP // 2 :][:, : GROUP // 2], zeros[:, group, None].float()
        even, odd = (pairs & 15) - zero, (pairs >> 4) - zero
        total += (part[:, ::2] @ even.T + part[:, 1::2] @ odd.T) * scales[:, group].float()
    return total.to(x.dtype)
