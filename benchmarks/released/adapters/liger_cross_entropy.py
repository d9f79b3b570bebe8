import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

import opsieve


def loss(logits, target, reduction):
    return F.cross_entropy(logits, target, reduction=reduction)


@opsieve.implements(
    loss,
    example=(torch.randn(4, 32), torch.randint(32, (4,)), "mean"),
    shapes={"logits": "n v", "target": "n"},
    grad=True,
    empty=False,
    finite=True,
)
def kernel(logits, target, reduction):
    return LigerCrossEntropyFunction.apply(logits.clone(), target, None, -100, 0.0, 0.0, reduction, None, False)[0]
