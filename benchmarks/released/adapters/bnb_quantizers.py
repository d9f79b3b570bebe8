import bitsandbytes.functional as B
import torch
import torch.nn.functional as F

import opsieve

torch.compiler.set_stance("force_eager")  # or its fallbacks are compiled anew for each shape

BLOCK = 64
DYNAMIC, NF4 = B.create_dynamic_map(), B.get_4bit_type("nf4", "cpu")
ROWS = {"example": (torch.randn(4, 128),), "dtypes": ["float32", "bfloat16", "float16"], "empty": False, "finite": True}


def scales(x):
    """The greatest magnitude of each block, and that again for each element."""
    absmax = F.pad(x.float().flatten(), (0, -x.numel() % BLOCK)).view(-1, BLOCK).abs().amax(1)
    return absmax, absmax.repeat_interleave(BLOCK)[: x.numel()].view(x.shape)


def above(x, code):
    """For each element, whether it is past each midpoint between two codes."""
    return (x.float() / scales(x)[1].clamp(min=1e-38))[..., None] > (code[1:] + code[:-1]) / 2


def blockwise(x):
    return above(x, DYNAMIC).sum(-1).to(torch.uint8), scales(x)[0]


@opsieve.implements(blockwise, **ROWS)
def quantize_blockwise(x):
    codes, state = B.quantize_blockwise(x, blocksize=BLOCK)
    return codes, state.absmax


def through_nf4(x):
    return ((NF4[0] + (above(x, NF4) * NF4.diff()).sum(-1)) * scales(x)[1]).to(x.dtype)


@opsieve.implements(through_nf4, **ROWS)
def dequantize_4bit(x):
    return B.dequantize_4bit(*B.quantize_4bit(x, blocksize=BLOCK, quant_type="nf4"))
