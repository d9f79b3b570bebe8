import numpy as np
import torch
from torch.nn import functional

from tests.oracle.variants import correct, faulty
from tests.oracle.variants.linalg import FLOAT_NAMES, tf32


def pair(size):
    return (size, size) if isinstance(size, int) else tuple(size)


def working(x):
    return x.float() if x.dtype.itemsize == 2 else x


@correct("conv2d", arrays="torch", dtypes=FLOAT_NAMES)
def im2col(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel = weight.shape[2:]
    down, across = (d * (k - 1) for k, d in zip(kernel, pair(dilation), strict=True))
    if padding == "same":
        sides = across // 2, across - across // 2, down // 2, down - down // 2
    else:
        top, left = pair(0 if padding == "valid" else padding)
        sides = left, left, top, top
    x = functional.pad(working(input if input.ndim == 4 else input[None]), sides)
    columns = functional.unfold(x, kernel, dilation, 0, stride).unflatten(1, (groups, -1))
    out = (working(weight).flatten(1).unflatten(0, (groups, -1)) @ columns).flatten(1, 2).to(input.dtype)
    out = out.unflatten(2, (len(range(0, x.shape[2] - down, pair(stride)[0])), -1))
    out = out if bias is None else out + bias[:, None, None]
    return out if input.ndim == 4 else out[0]


@correct("conv2d", arrays="torch", dtypes=["float32"], tf32=True)
def im2col_in_tf32(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    x, w = (torch.from_numpy(tf32(t.numpy(), 0x1000)) for t in (input, weight))
    return im2col(x, w, bias, stride, padding, dilation, groups)


@faulty("conv2d", arrays="torch", dtypes=["float32"])
def dilates_rows_only(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    width = functional.conv2d(input, weight, bias, stride, padding, dilation, groups).shape[-1]
    return functional.conv2d(input, weight, bias, stride, padding, (pair(dilation)[0], 1), groups)[..., :width]


@correct("conv_transpose1d", arrays="torch", dtypes=FLOAT_NAMES)
def convolves_with_zeros_inserted(
    input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    s, p, extra, d = (pair(size)[0] for size in (stride, padding, output_padding, dilation))
    reach = d * (weight.shape[2] - 1)
    spread = working(input).new_zeros(*input.shape[:-1], (input.shape[-1] - 1) * s + 1)
    spread[..., ::s] = input
    flipped = working(weight).flip(2).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    bias = None if bias is None else working(bias)
    out = functional.conv1d(functional.pad(spread, (reach, reach + extra)), flipped, bias, 1, 0, d, groups)
    return out[..., p : out.shape[-1] - p].to(input.dtype)


@faulty("conv_transpose1d", arrays="torch", dtypes=["float16"])
def adds_channels_in_float16(input, weight, stride=1, padding=0):
    channels = zip(input.split(1, -2), weight.split(1), strict=True)
    return sum(functional.conv_transpose1d(x, w, None, stride, padding) for x, w in channels)


def sums_and_counts(input, kernel_size, stride, padding, ceil_mode, count_include_pad):
    top, left = pair(padding)
    ones = functional.pad(torch.ones(1, *input.shape[-2:]), (left, left, top, top), value=int(count_include_pad))
    sums = functional.avg_pool2d(working(input), kernel_size, stride, padding, ceil_mode, divisor_override=1)
    counts = functional.avg_pool2d(ones, kernel_size, stride, 0, ceil_mode, divisor_override=1)
    return sums, counts[0, : sums.shape[-2], : sums.shape[-1]].to(sums.dtype)


@correct("avg_pool2d", arrays="torch", dtypes=FLOAT_NAMES)
def times_a_reciprocal(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    sums, counts = sums_and_counts(input, kernel_size, stride, padding, ceil_mode, count_include_pad)
    return (sums * (1 / counts)).to(input.dtype)


@correct("avg_pool2d", arrays="torch", dtypes=FLOAT_NAMES)
def scales_before_the_sum(input, kernel_size, stride=None, padding=0):
    scaled = working(input) * (1 / np.prod(pair(kernel_size)))
    return functional.avg_pool2d(scaled, kernel_size, stride, padding, divisor_override=1).to(input.dtype)


@faulty("avg_pool2d", arrays="torch", dtypes=["float32"])
def counts_what_ceil_mode_adds(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    sums, counts = sums_and_counts(input, kernel_size, stride, padding, ceil_mode, count_include_pad)
    return sums / (np.prod(pair(kernel_size)) if count_include_pad else counts)


@correct("max_pool1d", arrays="torch", dtypes=FLOAT_NAMES)
def last_of_the_ties(input, kernel_size, stride=None, return_indices=False):
    k, s = pair(kernel_size)[0], pair(stride or kernel_size)[0]
    values, from_end = input.unfold(-1, k, s).flip(-1).max(-1)
    return (values, torch.arange(values.shape[-1]) * s + k - 1 - from_end) if return_indices else values


@faulty("max_pool2d", arrays="torch", dtypes=["float32"])
def pads_with_zero(input, kernel_size, stride=None, padding=0):
    top, left = pair(padding)
    return functional.max_pool2d(functional.pad(input, (left, left, top, top)), kernel_size, stride)
