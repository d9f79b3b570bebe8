"""A fused kernel, tested against the few lines of torch that it replaces."""

import torch
import torch.nn.functional as F

import opsieve


def add_norm(x, residual, weight, eps):
    return F.rms_norm(x + residual, weight.shape, weight, eps)


@opsieve.implements(add_norm, example=(torch.randn(4, 64), torch.randn(4, 64), torch.randn(64), 1e-6))
def kernel(x, residual, weight, eps):
    h = x + residual
    squares = sum(block.square().sum(-1, keepdim=True) for block in h.split(32, -1))
    return h * torch.rsqrt(squares / h.shape[-1] + eps) * weight
