import torch.nn.functional as F
from fla.modules.fused_norm_gate import rms_norm_swish_gate_linear
from torch import randn

import opsieve


def gated(x, gate, scale, shift, weight, bias):
    return F.linear((F.rms_norm(x, scale.shape, scale, 1e-6) + shift) * F.silu(gate), weight, bias)


EXAMPLE = randn(4, 32), randn(4, 32), randn(32), randn(32), randn(8, 32), randn(8)
opsieve.implements(gated, example=EXAMPLE, grad=True, empty=False, finite=True)(
    lambda *args: rms_norm_swish_gate_linear(*args)
)
