"""The gradients of softmax and of normalization."""

from collections.abc import Sequence

from opsieve.backends.opencl.ops import reductions
from opsieve.backends.opencl.ops.arguments import optional
from opsieve.backends.opencl.ops.indexing import converted
from opsieve.backends.opencl.ops.norms import leading
from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case import DType

_KERNELS = Kernels("rows_backward.cl")


def _softmax_gradient(is_log: bool, grad: Tensor, output: Tensor, dim: int, dtype: DType) -> Tensor:
    out = empty(output.shape, dtype)
    if out.size:
        views = [along(each, [dim]) for each in (out, grad, output)]
        n = views[0].shape[-1]
        rows, width = out.size // n, team_width(n)
        _KERNELS.run("softmax_gradient", dtype, rows * width, rows, n, width, is_log, *described(*views))
    return out


def softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return _softmax_gradient(False, grad_output, output, dim, input_dtype)


def log_softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return _softmax_gradient(True, grad_output, output, dim, input_dtype)


def _norm_gradients(
    grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, over: list[int], mask: Sequence[bool]
) -> tuple[Tensor, ...]:
    """`weight` broadcasts to `x`, and the parameters' gradients are sums `over` these axes."""
    work = working(x.dtype)
    out, terms = (empty(x.shape, dtype) if mask[place] else None for place, dtype in enumerate((x.dtype, work)))
    if x.size and (out or terms):
        rows, n = mean.size, x.size // mean.size
        tensors = *optional(out, x), terms, *described(grad, x, mean, rstd), *optional(weight, x)
        _KERNELS.run("norm_gradient", work, rows * team_width(n), rows, n, team_width(n), *tensors)

    def total(each: Tensor) -> Tensor:  # a sum over no axes would be one over all
        sums = reductions.sum(each.expand((1, *x.shape)), [0, *(axis + 1 for axis in over)], dtype=work)
        return converted(sums, mean.dtype)

    return tuple(filter(None, (out, terms and total(terms), total(grad) if mask[2] else None)))


def native_layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> tuple[Tensor, ...]:
    over = list(range(input.ndim - len(normalized_shape)))
    return _norm_gradients(grad_out, input, mean, rstd, weight, over, output_mask)


def native_group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor, ...]:
    over = [0, *range(2, input.ndim)]
    return _norm_gradients(grad_out, input, mean, rstd, leading(weight, input.ndim - 1), over, output_mask)
