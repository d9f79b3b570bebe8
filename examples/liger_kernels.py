"""Three of Liger's Triton kernels, forward and backward. They need no GPU.

pip install liger-kernel
opsieve fuzz --backend examples/liger_kernels.py
"""

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

import opsieve

TRAINING = {"dtypes": ["float32", "bfloat16"], "grad": True, "empty": False, "finite": True}


def llama_norm(x, weight, eps):
    assert len(weight) <= 65536  # Liger refuses longer rows
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


@opsieve.implements(
    llama_norm,
    example=(torch.randn(4, 64), torch.randn(64), 1e-6),
    shapes={"x": "... d", "weight": "d"},
    overwrites=["grad_outputs"],
    **TRAINING,
)
def rms_norm(x, weight, eps):
    return LigerRMSNormFunction.apply(x, weight, eps)


def swiglu(gate, up):
    assert gate.shape[-1] <= 65536
    return F.silu(gate) * up


@opsieve.implements(
    swiglu,
    example=(torch.randn(4, 64), torch.randn(4, 64)),
    shapes={"gate": "... d", "up": "... d"},
    overwrites=["gate", "up"],
    **TRAINING,
)
def silu_mul(gate, up):
    return LigerSiLUMulFunction.apply(gate, up)


def mean_loss(logits, target):
    assert (target != -100).any()  # or torch gives NaN, and Liger 0
    return F.cross_entropy(logits, target)


@opsieve.implements(
    mean_loss,
    example=(torch.randn(6, 50), torch.tensor([3, 49, 0, -100, 7, 7])),
    shapes={"logits": "n v", "target": "n"},
    overwrites=["logits"],
    contiguous=True,  # Liger 0.8.7 gives strided logits a wrong gradient
    **TRAINING,
)
def cross_entropy(logits, target):
    return LigerCrossEntropyFunction.apply(logits, target, None)[0]
