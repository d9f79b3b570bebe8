"""Convolution, pooling and fold. Windows over one or two axes are planned as windows over three."""

import math
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opsieve.backends.opencl.ops import reductions
from opsieve.backends.opencl.ops.elementwise import copied, div
from opsieve.backends.opencl.ops.indexing import Selection, converted, filled, write
from opsieve.backends.opencl.plan import Kernels, described, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case import Shape
from opsieve.case.dtypes import INT64, is_float

_KERNELS = Kernels("windows.cl")

Sizes = int | Sequence[int]  # one for every spatial axis, or one each


class Axis(NamedTuple):
    """`Axis` in kernels/windows.h."""

    extent: int
    windows: int
    taps: int = 0
    stride: int = 1
    padding: int = 0
    dilation: int = 1


def per_axis(rank: int, *sizes: Sizes) -> list[Shape]:
    """For each axis, its share of each of `sizes`."""
    return list(zip(*(np.broadcast_to(size, rank).tolist() for size in sizes), strict=True))


def _sliding(extent: int, taps: int, stride: int, padding: int, dilation: int, ceil_mode: bool = False) -> Axis:
    last = (extent + 2 * padding - (taps - 1) * dilation - 1 + (stride - 1) * ceil_mode) // stride
    if ceil_mode and last * stride >= extent + padding:  # no window starts in the padding at the end
        last -= 1
    return Axis(extent, last + 1, taps, stride, padding, dilation)


def volumes(tensor: Tensor, rank: int) -> Tensor:
    """The view with the five axes of kernels/volume.h, of a tensor with `rank` spatial axes and perhaps no batch."""

    def padded(sizes: Shape, fill: int) -> Shape:
        return (fill, *sizes[:-rank])[-2:] + (fill, fill, *sizes[-rank:])[-3:]

    return tensor.view(padded(tensor.shape, 1), padded(tensor.strides, 0), tensor.offset)


def slide(
    kernel: str, axes: Sequence[Axis], options: Sequence[Any], out: Tensor, *inputs: Tensor, of: Kernels = _KERNELS
) -> Tensor:
    """Launches a kernel that takes three axes, then its options, and then `out` and `inputs` as volumes."""
    packed = [struct.pack("=6q", *axis) for axis in (Axis(1, 1, 1), Axis(1, 1, 1), *axes)[-3:]]
    tensors = described(*(volumes(tensor, len(axes)) for tensor in (out, *inputs)))
    of.run(kernel, out.dtype, out.size, out.size, *packed, *options, *tensors)
    return out


def convolve(
    input: Tensor, weight: Tensor, bias: Tensor | None, axes: Sequence[Axis], groups: int, transposed: bool
) -> Tensor:
    *batch, channels = input.shape[: -len(axes)]
    outputs = weight.shape[1] if transposed else weight.shape[0] // groups
    out = empty([*batch, groups * outputs, *(axis.windows for axis in axes)], input.dtype)
    options = channels // groups, outputs, transposed, *described(bias or filled((), 0, out.dtype))
    return slide("convolve", axes, options, out, input, weight)


def _conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    amounts = 0 if isinstance(padding, str) else padding
    sizes = per_axis(rank, input.shape[-rank:], weight.shape[2:], stride, amounts, dilation)
    axes = [
        Axis(n, n, k, 1, (k - 1) * d // 2, d) if padding == "same" else _sliding(n, k, s, p, d)
        for n, k, s, p, d in sizes
    ]
    return convolve(input, weight, bias, axes, groups, transposed=False)


def _conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    sizes = per_axis(rank, input.shape[-rank:], weight.shape[2:], stride, padding, dilation, output_padding)
    axes = [Axis(n, (n - 1) * s + (k - 1) * d + 1 + extra - 2 * p, k, s, p, d) for n, k, s, p, d, extra in sizes]
    return convolve(input, weight, bias, axes, groups, transposed=True)


def pool_axes(
    rank: int, input: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Axis]:
    sizes = per_axis(rank, input.shape[-rank:], kernel_size, stride or kernel_size, padding, dilation)
    return [_sliding(n, k, s, p, d, ceil_mode) for n, k, s, p, d in sizes]


def _pooled(input: Tensor, axes: Sequence[Axis]) -> Tensor:
    return empty([*input.shape[: -len(axes)], *(axis.windows for axis in axes)], input.dtype)


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    axes = pool_axes(rank, input, kernel_size, stride, padding, 1, ceil_mode)
    return slide("average_pool", axes, (divisor_override or 0, count_include_pad), _pooled(input, axes), input)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def adaptive_avg_pool(rank: int, input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    extents, sizes = input.shape[-rank:], [output_size] * rank if isinstance(output_size, int) else output_size
    axes = [Axis(n, n if size is None else size) for n, size in zip(extents, sizes, strict=True)]
    if all(axis.windows == 1 for axis in axes):  # a whole volume is too much for one lane
        total = reductions.sum(input, range(-rank, 0), keepdim=True, dtype=working(input.dtype))
        return converted(div(total, math.prod(extents)), input.dtype)
    return slide("average_pool", axes, (0, False), _pooled(input, axes), input)


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    axes = pool_axes(rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    out, least = _pooled(input, axes), -math.inf if is_float(input.dtype) else np.iinfo(input.dtype).min
    places = empty(out.shape if return_indices else (0,), INT64)
    slide("max_pool", axes, (working(out.dtype).type(least), return_indices, places), out, input)
    return (out, places) if return_indices else out


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Adds the input into overlapping windows of a padded image, and cuts the padding off."""
    y, x = (
        _sliding(n, k, s, p, d) for n, k, s, p, d in per_axis(2, output_size, kernel_size, stride, padding, dilation)
    )
    planes, work = (*input.shape[:-2], input.shape[-2] // (y.taps * x.taps)), working(input.dtype)
    image = copied(filled((*planes, y.extent + 2 * y.padding, x.extent + 2 * x.padding), 0, work), work)
    *outer, row, _ = image.strides
    strides = *outer, y.dilation * row, x.dilation, y.stride * row, x.stride
    windows = image.view((*planes, y.taps, x.taps, y.windows, x.windows), strides, 0)
    write(Selection(windows, filled((), 0, INT64)), input, "sum")
    return copied(image.view((*planes, y.extent, x.extent), image.strides, y.padding * row + x.padding), input.dtype)


conv1d, conv2d, conv3d = (partial(_conv, rank) for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (partial(_conv_transpose, rank) for rank in (1, 2, 3))
avg_pool2d, avg_pool3d = (partial(_avg_pool, rank) for rank in (2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (partial(adaptive_avg_pool, rank) for rank in (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = (partial(_max_pool, rank) for rank in (1, 2, 3))
