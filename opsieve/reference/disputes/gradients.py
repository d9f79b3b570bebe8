"""Disputes about torch's backward kernels. Each applies only to a call with a backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsieve.reference.disputes.table import BAD_ACCESS, Dispute, in_16_bits, listed
from opsieve.reference.op import BACKWARD, REQUIRES_GRAD, Op
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import is_channels_last


def _backward(name: str, ops: Sequence[str], reason: str, applies: Callable[[Op, Args], Any], **more: Any) -> Dispute:
    return Dispute(name, ops, reason, lambda op, args: REQUIRES_GRAD in args and bool(applies(op, args)), **more)


def _ranks(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


def _has_empty_window(op: Op, args: Args) -> bool:
    plain = {name: value for name, value in args.items() if name not in BACKWARD}
    zeros = np.zeros([1] * (args["input"].ndim - int(op.name[-2])) + list(args["input"].shape[-int(op.name[-2]) :]))
    result = op.reference(**plain | {"input": zeros, "return_indices": False})
    return bool((getattr(result, "value", result) != 0).any())


def _has_strided_statistics(op: Op, args: Args) -> bool:
    return not args["training"] and not all(args[name].flags.c_contiguous for name in ("running_mean", "running_var"))


def _skips_a_channels_last_input(op: Op, args: Args) -> bool:
    return "input" not in args[REQUIRES_GRAD] and args["input"].ndim in (4, 5) and is_channels_last(args["input"])


listed(
    _backward(
        "gradient of tied greatest differences",
        ["cdist", "pdist"],
        "For p=inf, torch gives the whole gradient to each of the differences that tie, which is no subgradient.",
        lambda op, args: args["p"] == np.inf,
    ),
    _backward(
        "16-bit gradient sums",
        [*_ranks("avg_pool", "adaptive_avg_pool", "max_pool", "conv"), *("as_strided", "embedding", "pad")],
        "Where several terms make up one element of a gradient, torch adds them in float16 or bfloat16.",
        in_16_bits,
    ),
    _backward(
        "16-bit exponent of a derivative",
        ["pow"],
        "For the gradient by the base, torch rounds a Python exponent less one to float16 or bfloat16.",
        lambda op, args: in_16_bits(op, args) and not isinstance(args["exponent"], np.ndarray),
    ),
    _backward(
        "gradient of a window in the padding",
        _ranks("max_pool"),
        "Where dilation leaves a window with nothing but padding, torch's backward pass writes outside the gradient.",
        _has_empty_window,
        dies_of=BAD_ACCESS,
    ),
    _backward(
        "gradient of an unbatched volume",
        ["max_pool3d"],
        "torch's backward pass raises where the strides of an unbatched volume could be those of channels-last images.",
        lambda op, args: args["input"].ndim == 4 and not args["input"].flags.c_contiguous,
    ),
    _backward(
        "strided statistics in a backward pass",
        ["batch_norm"],
        "Outside training, torch's backward pass reads the running statistics as if they were contiguous.",
        _has_strided_statistics,
        strays=True,
    ),
    _backward(
        "channels-last group norm without the input's gradient",
        ["group_norm"],
        "For a channels-last input that requires no gradient, torch's backward pass writes through a null pointer.",
        _skips_a_channels_last_input,
        dies_of=BAD_ACCESS,
    ),
)
