import numpy as np

from opsieve.reference.bounds.precision import precision
from opsieve.reference.bounds.real import Real, choose, converted
from opsieve.reference.bounds.sums import summed
from opsieve.reference.context import Rules
from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import HALVES
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.ops.softmax import peak
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import Shape, axes, axis


def _rounded_exponentials(op: Op, args: Args, expected: Answers) -> Answers | None:
    dtype, rank = expected[0].value.dtype, args["input"].ndim
    if dtype not in HALVES or axis(args["dim"], rank) >= rank - 1:
        return None
    half = precision(dtype, Rules(narrow=True))  # the divisor is at least 1, so an underflow does not grow
    return [expect(op.reference(**args).widened(lambda v: (half.unit * v + half.tiny / 2) * (v != 0)))]


def _stored_log_of_sum(weights: Real, over: Shape) -> Real:
    return summed(lambda v: np.sum(v, over, keepdims=True), weights).or_stored().log().or_stored()


def _rounded_total(op: Op, args: Args, expected: Answers) -> Answers | None:
    input, dtype = args["input"], expected[0].value.dtype
    if dtype not in HALVES or not input.size or axis(args["dim"], input.ndim) < input.ndim - 1:
        return None
    x = converted(np.atleast_1d(input), dtype)
    shifted = x - peak(x, (-1,))
    return [expect((shifted - _stored_log_of_sum(shifted.exp(), (-1,))).select(lambda v: v.reshape(input.shape)))]


def _rounded_stages(op: Op, args: Args, expected: Answers) -> Answers | None:
    input = args["input"]
    if input.dtype not in HALVES or not input.size:
        return None
    x, over = converted(input, input.dtype), axes(args["dim"], input.ndim)
    top = peak(x, over)
    result = choose(np.isinf(top.value), top, top + _stored_log_of_sum((x - top).or_stored().exp().or_stored(), over))
    return [expect(result.select(lambda v: v.reshape(expected[0].value.shape)))]


listed(
    Dispute(
        "16-bit exponentials",
        ["softmax"],
        "Along any axis but the last, torch rounds each exponential to float16 or bfloat16 before "
        "dividing. That one further rounding passes there.",
        _rounded_exponentials,
    ),
    Dispute(
        "16-bit logarithm",
        ["log_softmax"],
        "Along the last axis, torch rounds the sum of exponentials and its logarithm to float16 or bfloat16. "
        "Those two further roundings pass there.",
        _rounded_total,
    ),
    Dispute(
        "16-bit stages",
        ["logsumexp"],
        "torch rounds the differences, their exponentials, the sum and its logarithm to float16 or bfloat16. "
        "Those four further roundings pass.",
        _rounded_stages,
    ),
)
