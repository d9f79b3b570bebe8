import torch
import torch.nn.functional as F
from liger_kernel.ops.layer_norm import LigerLayerNormFunction

import opsieve


def norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


EXAMPLE = torch.randn(4, 64), torch.randn(64), torch.randn(64), 1e-5
opsieve.implements(norm, example=EXAMPLE, grad=True, empty=False, finite=True)(LigerLayerNormFunction.apply)
