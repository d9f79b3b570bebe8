"""Convolutions, plain and transposed, over any number of spatial axes."""

import math
from functools import partial
from typing import Literal

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import FLOATS, INT64, NUMBERS, Array, DType
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import dot
from opsieve.reference.op import op
from opsieve.reference.ops.linalg import affordable, products
from opsieve.reference.ops.windows import (
    MAX_DRAWN_TAPS,
    Sizes,
    Windows,
    draw_image,
    draw_sizes,
    grid,
    per_axis,
    slide,
    span,
    split_shape,
)
from opsieve.reference.sampler import Args, Sampler

WIDE = (*FLOATS, INT64)  # the dtypes that torch dilates and transposes


def convolve(input: Array, weight: Array, bias: Array | None, windows: Windows) -> Array | Real:
    """`weight` has the axes (groups, outputs of a group, inputs of a group, taps)."""
    groups, outputs, inputs, taps = weight.shape
    batch, channels, extents = split_shape(input, len(windows.shape))
    require(channels == groups * inputs, "the weight does not match the input's channels")
    require(all(extents) or not all(batch) or not channels, "a spatial axis is empty")
    shape = affordable((*batch, groups * outputs, *windows.shape), inputs * taps)
    if bias is not None:
        require(bias.shape == (groups * outputs,), "the bias must have one element for each output channel")
        bias = bias.reshape(-1, *(1 for _ in extents))

    def contract(x: Array, w: Array) -> Array:
        columns = windows.read(x).reshape(*batch, groups, inputs * taps, math.prod(windows.shape))
        return np.asarray(w.reshape(groups, outputs, inputs * taps) @ columns).reshape(shape)

    def on_padding(zero: Array, w: Array) -> Array:
        return windows.arranged(w.sum(2).reshape(groups * outputs, taps) @ (zero * ~windows.inside))

    result = products(contract, input, weight, inputs * int(windows.inside.sum(0).max(initial=0)), bias)
    if isinstance(result, Real) and not windows.inside.all():
        # Some kernels skip the padding and others multiply by its zeros, which a weight that is not finite makes NaN.
        result.nan = result.nan | dot(on_padding, real(0, weight.dtype), real(weight, weight.dtype), 0).nan
    return result


def kernel_of(weight: Array, groups: int, rank: int) -> Shape:
    require(weight.ndim == rank + 2, f"the weight must have {rank + 2} axes")
    require(weight.shape[0] and all(weight.shape[2:]), "the kernel, or the weight's first axis, is empty")
    require(type(groups) is int and groups > 0 and weight.shape[0] % groups == 0, "groups must divide the channels")
    return weight.shape[2:]


def _conv(
    rank: int,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes | Literal["valid", "same"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array | Real:
    extents, kernel = split_shape(input, rank)[2], kernel_of(weight, groups, rank)
    stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
    require(input.dtype in WIDE or max(dilation) == 1, f"{input.dtype} cannot be dilated")
    if padding == "same":  # an odd amount puts the extra element at the end
        require(max(stride) == 1, "padding='same' needs a stride of 1")
        require(all(extents), "a spatial axis is empty")
        positions = [grid(n, 1, k, d) - (k - 1) * d // 2 for n, k, d in zip(extents, kernel, dilation, strict=True)]
    else:
        amounts = per_axis(0 if padding == "valid" else padding, rank, "padding")
        positions = list(map(slide, extents, kernel, stride, amounts, dilation))
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], math.prod(kernel))
    return convolve(input, grouped, bias, Windows(extents, positions))


def _conv_transpose(
    rank: int,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array | Real:
    (batch, _, extents), kernel = split_shape(input, rank), kernel_of(weight, groups, rank)
    require(input.dtype in WIDE, f"{input.dtype} has no transposed convolution")
    require(weight.shape[1], "there is no output channel")
    windows = transposed_windows(extents, kernel, stride, padding, output_padding, dilation)
    require(all(windows.shape) or not all(batch), "the padding leaves no output")
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], math.prod(kernel)).swapaxes(1, 2)
    return convolve(input, grouped, bias, windows)


def transposed_windows(
    extents: Shape, kernel: Shape, stride: Sizes, padding: Sizes, output_padding: Sizes, dilation: Sizes
) -> Windows:
    """Input i reaches output i * stride + tap * dilation - padding. Each output reads the inputs that reach it."""
    rank, positions = len(extents), []
    stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
    padding, extra = per_axis(padding, rank, "padding"), per_axis(output_padding, rank, "output_padding")
    for n, k, s, p, e, d in zip(extents, kernel, stride, padding, extra, dilation, strict=True):
        count = (n - 1) * s + span(k, d) + e - 2 * p
        require(e < max(s, d), "output_padding must be under the stride or the dilation")
        require(count >= 0, "the padding leaves no output")
        source, between = np.divmod(grid(count, 1, k, -d) + p, s)
        positions.append(np.where(between, -1, source))
    return Windows(extents, positions)


def _reach(g: Sampler) -> int:
    """The greatest stride, dilation or padding."""
    return 8 if g.rarely() else 3


def _draw_kernel(g: Sampler, shape: Shape, channels: int, highs: list[int], cost: int) -> Shape:
    """No extent passes its high, and one filter is no larger than the input, or than a small tensor."""
    room, kernel = min(max(math.prod(shape), 256) // channels, max(cost, 1)), [1] * len(highs)
    usual, first = 64 if g.rarely() else 5, g.integer(0, len(highs) - 1)
    side = g.choice((3, 1, 3, 2, 5, 7)) if g.flag() else 0  # square filters have kernels of their own
    for place in range(first, first - len(highs), -1):
        most = min(highs[place], room)
        kernel[place] = min(side, most) or g.integer(1, min(most, usual))
        room //= kernel[place]
    return tuple(kernel)


def _is_filter_free(g: Sampler, extents: Shape) -> bool:
    """Whether the filter has a shape of its own, however long, and not one cut to suit a small image."""
    return math.prod(extents) <= 64 and g.flag() and g.flag()


def _draw_tensors(
    g: Sampler, image: tuple[Shape, int, Shape], kernel: Shape, area: int, dtype: DType, transposed: bool
) -> Args:
    """The input, weight, bias and groups, given the number of windows."""
    batch, channels, extents = image
    options = g.options(
        groups=lambda: g.choice([n for n in range(1, min(channels, 64)) if channels % n == 0] + [channels])
    )
    groups, filter, windows = options.get("groups", 1), channels * math.prod(kernel), (math.prod(batch) or 1) * area
    (outputs,) = g.shape(1, 1, least=1, beside=max(filter, groups * windows // 2, filter * windows // 256))
    weight = (channels, outputs, *kernel) if transposed else (groups * outputs, channels // groups, *kernel)
    args = {"input": g.tensor((*batch, channels, *extents), dtype), "weight": g.tensor(weight, dtype)}
    return args | g.options(bias=lambda: g.tensor((groups * outputs,), dtype)) | options


def sample_conv(rank: int, g: Sampler) -> Args:
    batch, channels, extents = image = draw_image(g, rank)
    dtype, planes = g.dtype(), (math.prod(batch) or 1) * channels

    def area(padding: Shape) -> int:
        return math.prod(n + 2 * p for n, p in zip(extents, padding, strict=True))

    def draw_padding() -> Sizes | str:
        named = g.rarely() or g.rarely()
        return (
            g.choice(("valid", "same", "same"))
            if named
            else draw_sizes(g, [0] * rank, [1 if g.flag() else _reach(g)] * rank, lambda p: 4 * planes * area(p))
        )

    options = g.options(padding=draw_padding)
    same = options.get("padding") == "same"
    padding = per_axis(0 if options.get("padding") in ("same", "valid") else options.get("padding", 0), rank)
    options |= g.options(stride=lambda: draw_sizes(g, [1] * rank, [1 if same else _reach(g)] * rank))
    options |= g.options(dilation=lambda: draw_sizes(g, [1] * rank, [_reach(g) if dtype in WIDE else 1] * rank))
    dilation = per_axis(options.get("dilation", 1), rank)
    if _is_filter_free(g, extents):
        kernel = g.shape(rank, rank, least=1, beside=planes * area(padding) * math.prod(dilation))
        grown = tuple(n + (0 if same else span(k, d) - 1) for n, k, d in zip(extents, kernel, dilation, strict=True))
        return _draw_tensors(g, (batch, channels, grown), kernel, area(padding), dtype, transposed=False) | options
    highs = [n + 3 if same else (n + 2 * p - 1) // d + 1 for n, p, d in zip(extents, padding, dilation, strict=True)]
    kernel = _draw_kernel(g, (planes, *extents), channels, highs, MAX_DRAWN_TAPS // (planes * area(padding)))
    return _draw_tensors(g, image, kernel, area(padding), dtype, transposed=False) | options


def sample_conv_transpose(rank: int, g: Sampler) -> Args:
    batch, channels, extents = image = draw_image(g, rank)
    planes, ones, zeros = (math.prod(batch) or 1) * channels, (1,) * rank, (0,) * rank
    # A kernel adds taps, and windows too.
    places = planes * math.prod(extents)
    if _is_filter_free(g, extents):
        kernel = tuple(map(math.isqrt, g.shape(rank, rank, least=1, beside=places)))
    else:
        kernel = _draw_kernel(g, (planes, *extents), channels, [64] * rank, math.isqrt(MAX_DRAWN_TAPS // places))

    def unpadded(stride: Shape, dilation: Shape, extra: Shape = zeros) -> list[int]:
        return [
            (n - 1) * s + span(k, d) + e for n, k, s, d, e in zip(extents, kernel, stride, dilation, extra, strict=True)
        ]

    def cost(stride: Shape, dilation: Shape, extra: Shape = zeros) -> int:
        return planes * math.prod(kernel) * math.prod(unpadded(stride, dilation, extra))

    options = g.options(stride=lambda: draw_sizes(g, ones, [_reach(g)] * rank, lambda s: cost(s, ones)))
    stride = per_axis(options.get("stride", 1), rank)
    options |= g.options(dilation=lambda: draw_sizes(g, ones, [_reach(g)] * rank, partial(cost, stride)))
    dilation = per_axis(options.get("dilation", 1), rank)
    highs = [max(pair) - 1 for pair in zip(stride, dilation, strict=True)]
    options |= g.options(output_padding=lambda: draw_sizes(g, zeros, highs, partial(cost, stride, dilation)))
    full = unpadded(stride, dilation, per_axis(options.get("output_padding", 0), rank))
    options |= g.options(padding=lambda: draw_sizes(g, zeros, [min((n - 1) // 2, 3) for n in full]))
    return _draw_tensors(g, image, kernel, math.prod(full), g.dtype(), transposed=True) | options


for _rank in (1, 2, 3):
    op(partial(sample_conv, _rank), name=f"conv{_rank}d", dtypes=NUMBERS, aten=["convolution"])(partial(_conv, _rank))
    op(partial(sample_conv_transpose, _rank), name=f"conv_transpose{_rank}d", dtypes=WIDE, aten=["convolution"])(
        partial(_conv_transpose, _rank)
    )
