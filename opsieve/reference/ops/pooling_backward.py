"""The gradients of pools over two axes. `input` gives only its shape and dtype."""

import math

import numpy as np

from opsieve.case import Array, Shape
from opsieve.case.dtypes import FLOATS, INT64, comparable
from opsieve.case.storage import HUGE
from opsieve.errors import require
from opsieve.reference.bounds.expected import same
from opsieve.reference.bounds.real import Real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.ops.gradients import draw_fitting, gradient
from opsieve.reference.ops.moves import combined
from opsieve.reference.ops.pooling import (
    adaptive_windows,
    divisors,
    draw_pool,
    per_element,
    pool_positions,
    sample_adaptive,
    sample_avg_pool,
)
from opsieve.reference.ops.windows import Sizes, Windows, per_axis, split_shape
from opsieve.reference.sampler import Args, Sampler


def _in_full(args: Args, **defaults: object) -> Args:
    """ATen's backward ops have no defaults, and an empty stride stands for the kernel's size."""
    return {"padding": 0, "ceil_mode": False, **defaults, **args, "stride": args.get("stride") or ()}


def _drawn_positions(shape: Shape, args: Args) -> list[Array]:
    sizes = args["kernel_size"], args["stride"], args["padding"], args.get("dilation", 1)
    return pool_positions(2, np.broadcast_to(0, shape), *sizes, args["ceil_mode"])


def sample_adaptive_backward(g: Sampler) -> Args:
    def draw() -> tuple[Args, Shape]:
        args = sample_adaptive(2, g)
        shape, size = args["input"].shape, args["output_size"]
        sizes = (size,) * 2 if isinstance(size, int) else size
        return args, (*shape[:-2], *(wanted or n for n, wanted in zip(shape[-2:], sizes, strict=True)))

    args, shape = draw_fitting(g, draw)
    return {"grad_output": g.tensor(shape, args["input"].dtype), "input": args["input"]}


@op(
    sample_adaptive_backward,
    dtypes=FLOATS,
    aten=["_adaptive_avg_pool2d_backward"],
    home="torch.ops.aten",
    shaped=["input"],
)
def adaptive_avg_pool2d_backward(grad_output: Array, input: Array) -> Real:
    extents, sizes = split_shape(input, 2)[2], split_shape(grad_output, 2)[2]
    require(all(input.shape[1:]) and all(sizes), "only the first axis may be empty")
    grad = gradient(grad_output, input.shape[:-2] + sizes, input)
    windows, lengths = adaptive_windows(extents, sizes)
    shares = summed(windows.spread, per_element(grad, lengths))
    if any(np.ptp(sides) for sides in lengths):
        return shares
    return shares.hull(per_element(summed(windows.spread, grad), [sides[:1] for sides in lengths]))


def sample_avg_pool_backward(g: Sampler) -> Args:
    def draw() -> tuple[Args, Shape]:
        args = _in_full(sample_avg_pool(2, g), count_include_pad=True, divisor_override=None)
        shape = args["input"].shape
        return args, (*shape[:-2], *map(len, _drawn_positions(shape, args)))

    args, shape = draw_fitting(g, draw)
    return {"grad_output": g.tensor(shape, args["input"].dtype), **args}


@op(sample_avg_pool_backward, dtypes=FLOATS, home="torch.ops.aten", shaped=["input"])
def avg_pool2d_backward(
    grad_output: Array,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Real:
    extents, positions = input.shape[-2:], pool_positions(2, input, kernel_size, stride, padding, 1, ceil_mode)
    windows = Windows(extents, positions)
    grad = gradient(grad_output, input.shape[:-2] + windows.shape, input)
    divisor = divisors(extents, positions, padding if count_include_pad else 0, divisor_override)
    shares = summed(windows.spread, grad.times_reciprocal(divisor))
    # A divisor that all windows share may come after the sum.
    return shares.hull(summed(windows.spread, grad).times_reciprocal(divisor)) if divisor.size == 1 else shares


def sample_max_pool_backward(g: Sampler) -> Args:
    def draw() -> tuple[Args, Shape]:
        shape, given = draw_pool(2, g, dilates=True)
        args = _in_full(given, dilation=1)
        axes = zip(_drawn_positions(shape, args), shape[-2:], per_axis(args["dilation"], 2), strict=True)
        # A dilated window can hold nothing but padding, and then no index is its maximum's.
        fitted = tuple(d if ((along >= 0) & (along < n)).any(1).all() else 1 for along, n, d in axes)
        if fitted != per_axis(args["dilation"], 2):
            args["dilation"] = fitted
        return {"input": g.tensor(shape, g.dtype()), **args}, (*shape[:-2], *map(len, _drawn_positions(shape, args)))

    args, shape = draw_fitting(g, draw)
    input = args["input"]
    require(input.size <= HUGE, "the indices of a huge input are too many to list")
    windows = Windows(input.shape[-2:], _drawn_positions(input.shape, args))
    taps = windows.read(comparable(input.array), -np.inf)
    first = (same(taps, taps.max(-2, keepdims=True)) & windows.inside).argmax(-2)
    indices = windows.places[first, np.arange(math.prod(windows.shape))].reshape(shape)
    return {"grad_output": g.tensor(shape, input.dtype), **args, "indices": g.holding(indices)}


@op(sample_max_pool_backward, dtypes=FLOATS, auxiliary=["indices"], home="torch.ops.aten", shaped=["input"])
def max_pool2d_with_indices_backward(
    grad_output: Array,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Array,
) -> Array | Real:
    """Each index must lie in its own window, since a kernel may look only at the windows that cover an element."""
    windows = Windows(input.shape[-2:], pool_positions(2, input, kernel_size, stride, padding, dilation, ceil_mode))
    grad = gradient(grad_output, input.shape[:-2] + windows.shape, input)
    require(indices.dtype == INT64 and indices.shape == grad_output.shape, "each window needs one int64 index")
    places = indices.reshape(-1, 1, math.prod(windows.shape))
    require(((places == windows.places) & windows.inside).any(1).all(), "an index is outside its window")
    targets = np.arange(len(places))[:, None, None] * math.prod(windows.extents) + places
    return combined(np.zeros(input.shape, input.dtype), targets.ravel(), grad.select(np.ravel), "sum")
