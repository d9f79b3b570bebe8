import torch
import torch.nn.functional as F
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction as Fused

import opsieve


def loss(x, weight, target, bias, reduction):
    return F.cross_entropy(F.linear(x, weight, bias), target, reduction=reduction)


@opsieve.implements(
    loss,
    example=(torch.randn(4, 16), torch.randn(32, 16), torch.randint(32, (4,)), torch.randn(32), "mean"),
    shapes={"x": "n d", "weight": "v d", "target": "n", "bias": "v"},
    grad=True,
    empty=False,
    finite=True,
)
def kernel(x, weight, target, bias, reduction):
    return Fused.apply(x, weight, target, bias, None, -100, 0.0, 0.0, reduction)[0]
