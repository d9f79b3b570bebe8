import importlib

import torch
import torch.nn.functional as F
import triton

import opsieve

triton.runtime.driver.active.get_current_target()  # 0.5.4 asks for a GPU before it defines a kernel
liger = importlib.import_module("liger_kernel.ops.layer_norm")


def norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


EXAMPLE = torch.randn(4, 64), torch.randn(64), torch.randn(64), 1e-5
opsieve.implements(norm, example=EXAMPLE, grad=True, empty=False, finite=True)(liger.LigerLayerNormFunction.apply)
