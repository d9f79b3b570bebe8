"""The dialect of the compilers that start from torch code."""

from functools import partial  # noqa: F401 - these are for programs

import torch  # noqa: F401
import torch.nn.functional as F  # noqa: F401

from opsieve.backends.compilers.program import Dialect
from opsieve.reference.op import Op
from opsieve.reference.ops import BACKWARD, every_op
from opsieve.reference.ops.convolution_backward import torch_convolution_backward  # noqa: F401
from opsieve.reference.ops.copies import torch_copy  # noqa: F401
from opsieve.reference.ops.indexing import torch_index  # noqa: F401
from opsieve.reference.ops.norms_backward import torch_group_norm_backward, torch_layer_norm_backward  # noqa: F401
from opsieve.reference.ops.searching import torch_multinomial  # noqa: F401
from opsieve.reference.ops.views import torch_slice  # noqa: F401


def _spelling(op: Op) -> str:
    return f"partial({op.composed.__name__}, torch)" if op.composed else op.spelling


_BUILT_IN = [op for op in every_op() if op.is_built_in]
_EXPORTED = [op for op in _BUILT_IN if not op.in_place_of and op.name not in BACKWARD]  # models are for inference
TORCH = Dialect(__name__, {op.name: _spelling(op) for op in _EXPORTED}, "torch.{}")
TORCH_IN_PLACE = Dialect(__name__, {op.name: _spelling(op) for op in _BUILT_IN}, TORCH.dtype)
