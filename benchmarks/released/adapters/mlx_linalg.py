import mlx.core as mx
import torch

import opsieve


def norm(x, order, dim, keepdim):
    return torch.linalg.norm(x, order, dim, keepdim)


VECTORS, MATRICES = (torch.randn(4, 8), 2.0, -1, False), (torch.randn(3, 4, 8), 1.0, (-2, -1), False)
opsieve.implements(norm, example=[VECTORS, MATRICES], arrays="mlx", grad=True)(lambda *args: mx.linalg.norm(*args))
