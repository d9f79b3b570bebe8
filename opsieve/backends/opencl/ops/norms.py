import math
from collections.abc import Sequence

import numpy as np

from opsieve.backends.opencl.ops.arguments import optional, scalar
from opsieve.backends.opencl.ops.elementwise import copied
from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import Tensor, empty

_KERNELS = Kernels("norm.cl")


def _normalize(
    out: Tensor,
    x: Tensor,
    n: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    statistics: Sequence[Tensor | None] = (None, None),
    centred: bool = True,
) -> Tensor:
    """Normalizes each `n` consecutive elements of `x`."""
    if x.size:
        rows, width = x.size // n, team_width(n)
        tensors = *described(out, x), *optional(weight, x), *optional(bias, x), *statistics
        _KERNELS.run("normalize_rows", x.dtype, rows * width, rows, n, width, *tensors, centred, scalar(eps, x.dtype))
    return out


def leading(parameter: Tensor | None, rank: int) -> Tensor | None:
    """A vector, seen as the first of `rank` axes."""
    return parameter and along(parameter.expand((1,) * (rank - 1) + parameter.shape), range(rank - 1))


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    eps = float(np.finfo(working(input.dtype)).eps) if eps is None else eps
    out = empty(input.shape, input.dtype)
    return _normalize(out, input, math.prod(normalized_shape), weight, None, eps, centred=False)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _normalize(empty(input.shape, input.dtype), input, math.prod(normalized_shape), weight, bias, eps)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    weight, bias = leading(weight, input.ndim - 1), leading(bias, input.ndim - 1)
    n = math.prod(input.shape[1:]) // num_groups
    return _normalize(empty(input.shape, input.dtype), input, n, weight, bias, eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    out, over = empty(input.shape, input.dtype), [0, *range(2, input.ndim)]
    x, weight, bias = along(input, over), leading(weight, input.ndim), leading(bias, input.ndim)
    statistics = [given and copied(given, working(input.dtype)) for given in (running_mean, running_var)]
    _normalize(along(out, over), x, math.prod(x.shape[1:]), weight, bias, eps, statistics)
    return out


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if use_input_stats:
        return group_norm(input, input.shape[1], weight, bias, eps)
    return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
