import mlx.core as mx
import torch

import opsieve


def eigenvalues(x):
    return torch.linalg.eigvalsh(x)


opsieve.implements(eigenvalues, example=(torch.randn(2, 4, 4),), arrays="mlx")(lambda x: mx.linalg.eigvalsh(x))
