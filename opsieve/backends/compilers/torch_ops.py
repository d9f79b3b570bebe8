"""The dialect of the compilers that start from torch code."""

from functools import partial  # noqa: F401 - these are for programs

import torch
import torch.nn.functional as F

from opsieve.backends.compilers.program import Dialect
from opsieve.reference.op import CATALOGUE, OPS
from opsieve.reference.ops.copies import torch_copy  # noqa: F401
from opsieve.reference.ops.indexing import torch_index  # noqa: F401
from opsieve.reference.ops.searching import torch_multinomial  # noqa: F401
from opsieve.reference.ops.views import torch_slice  # noqa: F401


def _spelling(op: str) -> str:
    if composed := OPS[op].composed:
        return f"partial({composed.__name__}, torch)"
    homes = {"F": F, "torch": torch, "torch.Tensor": torch.Tensor}
    return next(f"{name}.{op}" for name, home in homes.items() if hasattr(home, op))


TORCH = Dialect(__name__, {op: _spelling(op) for op in OPS if op in CATALOGUE}, "torch.{}")
