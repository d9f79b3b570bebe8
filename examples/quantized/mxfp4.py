"""A linear layer with MXFP4 weights: blocks of 32 four-bit floats, two in a byte, that share a power of two.

opsieve fuzz --backend examples/quantized/mxfp4.py
"""

import torch

import opsieve

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def mxfp4_linear(x, blocks, exponents):
    codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(2)
    weight = E2M1[codes.long()] * 2.0 ** (exponents[..., None] - 127.0)
    return x @ weight.flatten(1).to(x.dtype).T


@opsieve.implements(
    mxfp4_linear,
    example=(
        torch.randn(4, 64),
        torch.randint(256, (8, 2, 16), dtype=torch.uint8),
        torch.randint(120, 130, (8, 2), dtype=torch.uint8),
    ),
    dtypes=["float32", "bfloat16"],
    shapes={"x": "m 32*b", "blocks": "n b 16", "exponents": "n b"},
    values={"exponents": opsieve.values.between(97, 157)},
)
def kernel(x, blocks, exponents):
    """It has no table. A code's bits are moved into a float16, whose bias is 14 more."""
    scales = (exponents.int() << 23).view(torch.float32)[..., None]

    def decoded(codes):
        codes = codes.short()
        return ((codes & 7) << 9 | (codes & 8) << 12).view(torch.float16).float() * 2**14 * scales

    even, odd = decoded(blocks & 15).flatten(1), decoded(blocks >> 4).flatten(1)
    return (x[:, ::2].float() @ even.T + x[:, 1::2].float() @ odd.T).to(x.dtype)
