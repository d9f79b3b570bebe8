"""A kernel with a backward pass of its own, whose gradients are tested too."""

import torch
import torch.nn.functional as F

import opsieve


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
        ctx.save_for_backward(x, weight, scale)
        return x * scale * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight, scale = ctx.saved_tensors
        normal, weighted = x * scale, grad * weight
        rows = (grad * normal)[None].flatten(0, -2)
        return scale * (weighted - normal * (weighted * normal).mean(-1, keepdim=True)), rows.sum(0), None


def norm(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


@opsieve.implements(norm, example=(torch.randn(4, 64), torch.randn(64), 1e-6), grad=True)
def kernel(x, weight, eps):
    return RMSNorm.apply(x, weight, eps)
