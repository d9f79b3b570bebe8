"""The gradients of pools and convolutions."""

from collections.abc import Callable, Sequence

from opsieve.backends.opencl.ops import reductions
from opsieve.backends.opencl.ops.windows import Axis, Sizes, convolve, per_axis, pool_axes, slide
from opsieve.backends.opencl.plan import Kernels
from opsieve.backends.opencl.tensor import Tensor, empty

_KERNELS = Kernels("windows_backward.cl")


def _gathered(kernel: str, axes: Sequence[Axis], options: Sequence[int], like: Tensor, *inputs: Tensor) -> Tensor:
    return slide(kernel, axes, options, empty(like.shape, like.dtype), *inputs, of=_KERNELS)


def adaptive_avg_pool2d_backward(grad_output: Tensor, input: Tensor) -> Tensor:
    axes = [Axis(input.shape[axis], grad_output.shape[axis]) for axis in (-2, -1)]
    return _gathered("spread_average", axes, (0, False), input, grad_output)


def avg_pool2d_backward(
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    axes = pool_axes(2, input, kernel_size, stride, padding, 1, ceil_mode)
    return _gathered("spread_average", axes, (divisor_override or 0, count_include_pad), input, grad_output)


def max_pool2d_with_indices_backward(
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    axes = pool_axes(2, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _gathered("spread_maximum", axes, (), input, grad_output, indices)


def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor, ...]:
    def axes(read: Tensor, written: Tensor) -> list[Axis]:
        sizes = read.shape[2:], written.shape[2:], weight.shape[2:], stride, padding, dilation
        return [Axis(*each) for each in per_axis(input.ndim - 2, *sizes)]

    image, pooled = (grad_output, input) if transposed else (input, grad_output)
    gradients: Sequence[Callable[[], Tensor]] = (
        lambda: convolve(grad_output, weight, None, axes(grad_output, input), groups, not transposed),
        lambda: _gathered("correlate", axes(image, pooled), [weight.shape[0] // groups], weight, image, pooled),
        lambda: reductions.sum(grad_output, [0, *range(2, input.ndim)]),
    )
    return tuple(compute() for compute, is_wanted in zip(gradients, output_mask, strict=True) if is_wanted)
