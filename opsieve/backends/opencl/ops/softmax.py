import math

import numpy as np

from opsieve.backends.opencl.ops.arguments import optional
from opsieve.backends.opencl.ops.linalg import multiply_into, transposed
from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case import DType, Shape

_KERNELS = Kernels("softmax.cl")


def _softmax(form: str, out: Tensor, input: Tensor, dim: int) -> Tensor:
    x = along(input, [dim])
    if n := x.shape[-1]:
        rows, width, tensors = x.size // n, team_width(n), described(along(out, [dim]), x)
        _KERNELS.run("softmax", out.dtype, rows * width, rows, n, width, _KERNELS.codes[form], *tensors)
    return out


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _softmax("softmax", empty(input.shape, input.dtype if dtype is None else dtype), input, dim)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _softmax("log_softmax", empty(input.shape, input.dtype if dtype is None else dtype), input, dim)


def _for_each(batch: Shape, matrices: Tensor, grouped: bool) -> Tensor:
    """A matrix for each entry of the batch. If `grouped`, a further axis repeats each for consecutive heads."""
    if not grouped:
        return matrices.expand(batch + matrices.shape[-2:])
    repeated = matrices.expand((batch[-1] // matrices.shape[-3], *batch[:-1], *matrices.shape[-3:]))
    return along(repeated, [0, -2, -1])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    (queries, width), (keys, depth) = query.shape[-2:], value.shape[-2:]
    shared = [(*x.shape[:-3], 1) if enable_gqa else x.shape[:-2] for x in (key, value)]
    batch = np.broadcast_shapes(query.shape[:-2], *shared)
    query, key, value = _for_each(batch, query, False), *(_for_each(batch, x, enable_gqa) for x in (key, value))
    scores, out = empty((*batch, queries, keys), working(query.dtype)), empty((*batch, queries, depth), query.dtype)
    multiply_into(scores, query, transposed(key), alpha=1 / math.sqrt(width or 1) if scale is None else scale)
    if is_causal or attn_mask is not None:
        args = scores.size, queries, keys, scores, *optional(attn_mask, scores), is_causal
        _KERNELS.run("mask_scores", scores.dtype, scores.size, *args)
    return multiply_into(out, _softmax("attention", scores, scores, -1), value)
