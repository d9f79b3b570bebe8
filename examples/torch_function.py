"""A matrix product in whole tiles, on torch tensors. A CUDA extension is declared the same way.

opsieve fuzz --backend examples/torch_function.py
"""

import torch

import opsieve

TILE = 16


@opsieve.implements(
    "matmul",
    arrays="torch",
    device="cuda" if torch.cuda.is_available() else "cpu",
    dtypes=["float32", "float16"],
    ranks=2,
    multiple_of=(TILE, TILE),
    finite=True,
    tf32=True,
)
def matmul(a, b):
    total = torch.zeros(len(a), b.shape[1], device=a.device)
    for left, right in zip(a.unflatten(1, (-1, TILE)).unbind(1), b.unflatten(0, (-1, TILE)), strict=True):
        total += left.float() @ right.float()
    return total.to(a.dtype)
