"""Disputes about torch's backward kernels. Each applies only to a call with a backward pass."""

import functools

import numpy as np

from opsieve.case.dtypes import FLOAT64, INT32, cast, finfo, is_float
from opsieve.reference.disputes.table import BAD_ACCESS, Dispute, has_nan, in_16_bits, listed, steps_on_itself
from opsieve.reference.op import GRAD_OUTPUTS, OF_BACKWARD, REQUIRES_GRAD, Op
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import axis, is_channels_last

_backward = functools.partial(Dispute, is_backward=True)


def _ranks(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


def _has_empty_window(op: Op, args: Args) -> bool:
    plain = {name: value for name, value in args.items() if name not in OF_BACKWARD}
    zeros = np.zeros((1, *args["input"].shape[-int(op.name[-2]) :]))
    result = op.reference(**plain | {"input": zeros, "return_indices": False})
    return bool((getattr(result, "value", result) != 0).any())


def _has_strided_parameters(op: Op, args: Args) -> bool:
    x = args["input"]
    has_channels_last = x.strides[1] == x.itemsize or max(x.shape[2:], default=1) == 1
    names = ["weight"] * has_channels_last + ["running_mean", "running_var"] * (not args["training"])
    return any(args[name] is not None and not args[name].flags.c_contiguous for name in names)


def _has_extreme_product(op: Op, args: Args) -> bool:
    """Whether the factors above one, or those below, come near the end of the range together."""
    logs, info = np.log2(abs(cast(args["input"], FLOAT64))), finfo(args["dtype"] or args["input"].dtype)
    sides = (np.where(side & (logs != -np.inf), logs, 0) for side in (logs > 0, logs < 0))
    most = max(abs(side.sum(args["dim"] if logs.ndim else None)).max(initial=0) for side in sides)
    return bool(has_nan(logs) or most > info.maxexp / 2)


def _has_nearly_whole_power_of_a_negative(op: Op, args: Args) -> bool:
    base, exponent = (cast(np.asarray(args[name]), FLOAT64) for name in op.required)
    dtypes = [x.dtype for name in op.required if isinstance(x := args[name], np.ndarray) and is_float(x.dtype)]
    rounded = (cast(cast(exponent - 1, dtype), FLOAT64) for dtype in dtypes)
    return any(((base < 0) & (exponent % 1 != 0) & (less % 1 == 0)).any() for less in rounded)


def _may_pass_for_images(op: Op, args: Args) -> bool:
    tensors = args["input"], args[GRAD_OUTPUTS][0]
    return any(x.ndim == 4 and (1 in x.shape or not x.flags.c_contiguous) for x in tensors)


def _scales_to_the_same_size(op: Op, args: Args) -> bool:
    is_scaled = (args["mode"] == "bicubic" or args["antialias"]) and args["scale_factor"] is not None
    return is_scaled and args[GRAD_OUTPUTS][0].shape == args["input"].shape


def _has_expanded_index(op: Op, args: Args) -> bool:
    index = args["index"]
    if not index.size or index.ndim < 2 or axis(args["dim"], index.ndim):
        return False
    is_expanded = index.strides[0] == index.itemsize and 0 in index.strides[1:]
    return bool(is_expanded and (index.dtype == INT32 or index[0].size >= 16))


def _skips_a_channels_last_input(op: Op, args: Args) -> bool:
    return "input" not in args[REQUIRES_GRAD] and args["input"].ndim in (4, 5) and is_channels_last(args["input"])


def _has_channels_last_gradient(op: Op, args: Args) -> bool:
    (gradient,) = args[GRAD_OUTPUTS]
    is_one = op.name == "instance_norm" or len(gradient) == 1
    return is_one and gradient.ndim in (4, 5) and gradient.itemsize in gradient.strides[:2]


_SUMMING = "as_strided embedding embedding_bag index index_select interpolate layer_norm pad repeat_interleave"

listed(
    _backward(
        "gradient of tied greatest differences",
        ["cdist", "pdist"],
        "For p=inf, torch gives the whole gradient to each of the differences that tie, which is no subgradient.",
        lambda op, args: args["p"] == np.inf,
    ),
    _backward(
        "a tie with an element that is left out",
        ["scatter_reduce"],
        "With include_self=False, torch counts an input element that equals the maximum or the minimum among those "
        "that share the gradient, and that share is lost.",
        lambda op, args: args["reduce"] in ("amax", "amin") and not args["include_self"],
    ),
    _backward(
        "gradient of a product by division",
        ["prod", "cumprod"],
        "torch divides the product by each factor, which fails once the product overflows or underflows, or a factor "
        "is not finite.",
        _has_extreme_product,
    ),
    _backward(
        "gradient of a variance with an empty list of dims",
        ["var", "std"],
        "dim=() means every axis, but torch's backward pass takes the number of elements to be one.",
        lambda op, args: args["dim"] == (),
    ),
    _backward(
        "an incoming gradient that overlaps itself",
        ["select_scatter", "slice_scatter"],
        "The backward pass scatters zeros into a copy with the same strides, so they land in other elements too.",
        lambda op, args: steps_on_itself(args[GRAD_OUTPUTS][0]),
    ),
    _backward(
        "an overlapping gradient in oneDNN",
        ["gelu"],
        "torch's backward pass raises if the incoming gradient overlaps itself.",
        lambda op, args: steps_on_itself(args[GRAD_OUTPUTS][0]),
    ),
    _backward(
        "gradient of a scaling that keeps the size",
        ["interpolate"],
        "In bicubic mode or with antialias, where the scale is too near 1 to change the size, torch resamples the "
        "image but copies the gradient.",
        _scales_to_the_same_size,
    ),
    _backward(
        "a float32 slope in float64",
        ["hardsigmoid"],
        "torch's backward pass multiplies by 1/6 as a float32.",
        lambda op, args: args["input"].dtype == FLOAT64,
    ),
    _backward(
        "a channels-last gradient of one image",
        ["batch_norm", "instance_norm"],
        "For a batch of one, torch may read an incoming gradient whose channels are innermost as if they were not. "
        "An instance norm is a batch norm of such a batch.",
        _has_channels_last_gradient,
    ),
    _backward(
        "gradient of channels-last classes",
        ["nll_loss"],
        "For an input of four axes that is not contiguous, torch's backward pass may raise.",
        lambda op, args: args["input"].ndim == 4 and not args["input"].flags.c_contiguous,
    ),
    _backward(
        "gradient of an empty group",
        ["group_norm"],
        "For an input with no elements, torch gives the weight a gradient of NaN instead of zero.",
        lambda op, args: not args["input"].size,
    ),
    _backward(
        "gradient of an unbatched volume",
        ["max_pool3d"],
        "torch's backward pass raises where the strides of an unbatched volume could be those of channels-last images.",
        _may_pass_for_images,
    ),
    _backward(
        "16-bit gradient sums",
        [*_ranks("avg_pool", "adaptive_avg_pool", "max_pool", "conv"), *_SUMMING.split()],
        "Where several terms make up one element of a gradient, torch adds them in float16 or bfloat16.",
        in_16_bits,
    ),
    _backward(
        "16-bit steps of a derivative",
        ["addcdiv", "batch_norm", "cumprod", "fmod", "glu", "mse_loss", "remainder", "sigmoid"],
        "torch's backward kernel rounds its steps to float16 or bfloat16. For fmod and remainder that moves the "
        "quotient past an integer.",
        in_16_bits,
    ),
    _backward(
        "16-bit numbers in the derivative of a power",
        ["pow"],
        "torch rounds a Python base, or a Python exponent less one, to float16 or bfloat16.",
        lambda op, args: in_16_bits(op, args) and not all(isinstance(args[k], np.ndarray) for k in op.required),
    ),
    _backward(
        "gradient of a power that is NaN",
        ["pow"],
        "For a negative base, an exponent less one may round to an integer. A power that is NaN then has a slope.",
        _has_nearly_whole_power_of_a_negative,
    ),
    _backward(
        "strided parameters in a backward pass",
        ["batch_norm"],
        "torch's backward pass reads the running statistics as if they were contiguous. If the channels are the "
        "innermost axis, it reads the weight that way too.",
        _has_strided_parameters,
        strays=True,
    ),
    _backward(
        "an expanded index in a backward pass",
        ["gather", "scatter", "scatter_add", "scatter_reduce"],
        "The backward pass of a gather scatters, and that of a scatter gathers, so each has the other's fault with an "
        "index that is expanded along its rows.",
        _has_expanded_index,
        strays=True,
    ),
    _backward(
        "gradient of a window in the padding",
        _ranks("max_pool"),
        "Where dilation leaves a window with nothing but padding, torch's backward pass writes outside the gradient.",
        _has_empty_window,
        dies_of=BAD_ACCESS,
    ),
    _backward(
        "gradient of copysign at an infinity",
        ["copysign"],
        "torch divides the result by the input to get the sign, which gives NaN for an infinite input.",
        lambda op, args: not np.isfinite(args["input"]).all(),
    ),
    _backward(
        "distances of no points",
        ["pdist"],
        "For an input without rows, torch's backward pass dies of a bad access.",
        lambda op, args: not len(args["input"]),
        dies_of=BAD_ACCESS,
    ),
    _backward(
        "channels-last group norm without the input's gradient",
        ["group_norm"],
        "For a channels-last input that requires no gradient, torch's backward pass dies of a bad access.",
        _skips_a_channels_last_input,
        dies_of=BAD_ACCESS,
    ),
)
