"""Faults whose cause a finding should be able to put into words."""

import numpy as np
import torch

import opsieve


@opsieve.implements("softmax", arrays="torch")
def one_block_only(x, dim):
    rows = torch.atleast_1d(x).movedim(dim, -1)
    if rows.shape[-1] <= 256:
        return torch.softmax(x, dim)
    return torch.cat([part.softmax(-1) for part in rows.split(256, -1)], -1).movedim(-1, dim)


@opsieve.implements("neg", dtypes=["float32", "int32"])
def skips_the_last_column(x):
    out = np.array(-x)
    if x.ndim:
        out[..., -1:] = 77
    return out


@opsieve.implements("mul", arrays="torch")
def forgets_to_broadcast_columns(x, y):
    product = torch.mul(x, y)
    if torch.is_tensor(y) and y.shape[-1:] == (1,):
        product[..., 1:] = 0
    return product


@opsieve.implements("abs", dtypes=["float32"])
def ignores_the_offset(x):
    return abs(np.ndarray(x.shape, x.dtype, x.base, 0, x.strides))


@opsieve.implements("floor", arrays="torch")
def wrong_in_bfloat16(x):
    return x.floor() + 2 if x.dtype == torch.bfloat16 else x.floor()
