"""The gradients of a convolution, plain or transposed, over one to three spatial axes.

Either kind ties an image to its windows. A plain one takes the image as its input, and a transposed one gives it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOATS
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import dot
from opsieve.reference.op import op
from opsieve.reference.ops.convolution import convolve, kernel_of, sample_conv, sample_conv_transpose
from opsieve.reference.ops.gradients import Mask, draw_fitting, draw_mask, gradient, total, wanted
from opsieve.reference.ops.linalg import affordable
from opsieve.reference.ops.windows import Windows, grid, per_axis, span
from opsieve.reference.sampler import Args, Sampler

_SIZES: Args = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}  # with the forward op's defaults


def _result_shape(input: Shape, weight: Shape, transposed: bool, groups: int, sizes: Sequence[Sequence[int]]) -> Shape:
    """`sizes` are in the order of `_SIZES`."""
    axes = zip(input[2:], weight[2:], *(per_axis(each, len(weight) - 2) for each in sizes), strict=True)
    if transposed:
        return input[0], groups * weight[1], *((n - 1) * s + span(k, d) + e - 2 * p for n, k, s, p, d, e in axes)
    return input[0], weight[0], *((n + 2 * p - span(k, d)) // s + 1 for n, k, s, p, d, _ in axes)


def sample_convolution_backward(g: Sampler) -> Args:
    transposed, rank = g.options(transposed=g.flag).get("transposed", False), g.choice((2, 1, 2, 3))

    def draw() -> tuple[Args, Shape]:
        """A call of conv or conv_transpose, as that hands it to ATen."""
        args: Args = {**_SIZES, "groups": 1, **(sample_conv_transpose if transposed else sample_conv)(rank, g)}
        input, weight = args["input"], args["weight"]
        if input.ndim < weight.ndim:
            args["input"] = input = replace(input, shape=(1, *input.shape), strides=(input.size, *input.strides))
        if isinstance(named := args["padding"], str):
            halves = (span(k, d) // 2 for k, d in zip(weight.shape[2:], per_axis(args["dilation"], rank), strict=True))
            args["padding"] = tuple(halves) if named == "same" else 0
        for name in _SIZES:
            if isinstance(args[name], int):  # a list of one stands for every axis, but is rare in a real graph
                args[name] = (args[name],) * (1 if g.rarely() else rank)
        return args, _result_shape(input.shape, weight.shape, transposed, args["groups"], [args[n] for n in _SIZES])

    args, shape = draw_fitting(g, draw)
    has_bias = args.pop("bias", None) is not None
    return args | {
        "grad_output": g.tensor(shape, args["input"].dtype),
        "bias_sizes": shape[1:2] if has_bias else g.choice((None, (0,))),
        "transposed": transposed,
        "output_mask": draw_mask(g, True, has_bias),
    }


def torch_convolution_backward(torch: Any, *args: Any) -> tuple[Any, ...]:
    gradients = torch.ops.aten.convolution_backward(*args)
    return tuple(gradients[place] for place in range(3) if args[-1][place])


@op(sample_convolution_backward, dtypes=FLOATS, composed=torch_convolution_backward, shaped=["input"])
def convolution_backward(
    grad_output: Array,
    input: Array,
    weight: Array,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Mask,
) -> tuple[Real, ...]:
    """As in ATen, but it returns only the gradients that `output_mask` asks for, with no None for the others.

    The bias has a gradient only if `bias_sizes` is its shape.
    """
    rank, sizes = input.ndim - 2, (stride, padding, dilation, output_padding)
    require(rank in (1, 2, 3), "the input must have a batch, channels and one to three spatial axes")
    require(all(isinstance(each, tuple) for each in sizes), "sizes must be lists")
    kernel = kernel_of(weight, groups, rank)
    stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
    padding, extra = per_axis(padding, rank, "padding"), per_axis(output_padding, rank, "output_padding")
    is_under = all(e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True))
    require(is_under if transposed else not any(extra), "output_padding is too large")
    shape = _result_shape(input.shape, weight.shape, transposed, groups, sizes)
    require(min(*shape[1:], *input.shape[1:]) > 0, "only the batch may be empty")
    grad = gradient(grad_output, shape, input, weight)
    image, pooled = (grad_output, input) if transposed else (input, grad_output)
    require((pooled.shape[1], image.shape[1]) == (len(weight), groups * weight.shape[1]), "the channels do not match")
    require(not any(output_mask[2:]) or bias_sizes == shape[1:2], "the gradient of the bias needs its shape")
    axes = zip(pooled.shape[2:], kernel, stride, padding, dilation, strict=True)
    windows = Windows(image.shape[2:], [grid(count, s, k, d) - p for count, k, s, p, d in axes])
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], math.prod(kernel))

    def of_input() -> Any:
        return convolve(image, grouped, None, windows) if transposed else _of_image(pooled, grouped, windows)

    return wanted(
        output_mask,
        of_input,
        lambda: _of_weight(image, pooled, windows, groups, weight.shape),
        lambda: total(grad, 0, *range(2, input.ndim)).select(np.ravel),
    )


def _of_image(pooled: Array, weight: Array, windows: Windows) -> Real:
    """Each window hands its numbers back through the taps. `weight` has the axes that `convolve` takes."""
    (groups, filters, channels, taps), batch, count = weight.shape, len(pooled), math.prod(windows.shape)
    affordable(pooled.shape, channels * taps)

    def contract(y: Array, w: Array) -> Array:
        shares = w.reshape(groups, filters, channels * taps).swapaxes(1, 2) @ y.reshape(batch, groups, filters, count)
        return windows.unread(shares.reshape(batch, groups * channels, taps, count))

    def reaching(marked: Array) -> Array:
        """How many of each plane's marked taps read each element. No tap reads one twice."""
        return windows.unread(np.broadcast_to(marked[..., None].astype(int), (*marked.shape, count)))

    most = int(reaching(np.ones(taps, bool)).max())
    result = dot(contract, real(pooled, weight.dtype), real(weight, weight.dtype), filters * most)
    # A kernel that gathers may multiply by a zero where a tap has no window, which makes NaN of an infinite weight.
    special = (~np.isfinite(weight)).any(1).reshape(groups * channels, taps)
    result.nan = result.nan | (reaching(special) < special.sum(1).reshape(-1, *[1] * len(windows.extents)))
    return result


def _of_weight(image: Array, pooled: Array, windows: Windows, groups: int, shape: Shape) -> Real:
    """For each tap, what it reads in each window of each image, times that window's number in `pooled`."""
    dtype, places = image.dtype, len(image) * math.prod(windows.shape)
    affordable(shape, places)

    def rows(x: Array, count: int) -> Array:
        return np.moveaxis(x, 0, -2).reshape(groups, count, places)

    def contract(x: Array, y: Array) -> Array:
        left = rows(y.reshape(*y.shape[:2], math.prod(windows.shape)), shape[0] // groups)
        return np.asarray(left @ rows(windows.read(x), math.prod(shape[1:])).swapaxes(1, 2)).reshape(shape)

    result = dot(contract, real(image, dtype), real(pooled, dtype), len(image) * int(windows.inside.sum(1).max()))
    # Some kernels skip the padding and others multiply by its zeros, which a factor that is not finite makes NaN.
    special = (~np.isfinite(pooled)).any(0).reshape(shape[0], -1)
    result.nan = result.nan | (special @ ~windows.inside.T).reshape(shape[0], 1, *shape[2:])
    return result
