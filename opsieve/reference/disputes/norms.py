from dataclasses import replace

from opsieve.reference.bounds.moments import mean_and_variance
from opsieve.reference.bounds.precision import precision
from opsieve.reference.bounds.real import factor, real
from opsieve.reference.context import current
from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import HALVES
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.ops.norms import normalized, parameters
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import is_channels_last


def _stored_statistics(op: Op, args: Args, expected: Answers) -> Answers | None:
    input, *tensors = (args[name] for name in ("input", "running_mean", "running_var", "weight", "bias"))
    if any(tensor is not None and tensor.dtype not in HALVES for tensor in (input, *tensors)):
        return None
    x, channels, eps = real(input, input.dtype), input.shape[1], factor(args["eps"], input.dtype)
    mean, variance, weight, bias = parameters(input, (channels,), (channels, *[1] * (input.ndim - 2)), *tensors)
    if mean and variance:
        inverse = 1 / (variance + eps.or_stored()).or_stored().sqrt().or_stored()
    else:
        count = x.constant(input.size // (channels or 1))
        exact, variance = mean_and_variance(x, (0, *range(2, input.ndim)), 0)
        mean = exact.or_stored()
        variance = variance + (mean - exact).square()  # the deviations may be from the rounded mean
        inverse = (((variance * count).or_stored() / count.or_stored()).or_stored() + eps).rsqrt()
    inverse = inverse.or_stored()
    if not all(tensor is None or tensor.flags.c_contiguous for tensor in (input, *tensors)):
        half = precision(input.dtype, replace(current().rules, narrow=True))
        x, mean, inverse = (replace(part, work=half) for part in (x, mean, inverse))
        weight, bias = (part and replace(part, work=half) for part in (weight, bias))
    return [expect(normalized(x, mean, inverse, weight, bias))]


listed(
    Dispute(
        "16-bit batch statistics",
        ["batch_norm"],
        "Without float32 parameters, torch holds each channel's statistics in float16 or bfloat16: the mean, the "
        "count, the sum of squares and the steps to the inverse deviation. If a tensor is not contiguous, it also "
        "rounds each step of applying them. Those further roundings pass.",
        _stored_statistics,
    ),
    Dispute(
        "one-pass variance for channels-last",
        ["group_norm"],
        "For a channels-last input, torch takes the variance as E[x²] - E[x]², which cancels around a large mean.",
        torch_bug=lambda op, args: args["input"].ndim in (4, 5) and is_channels_last(args["input"]),
    ),
)
