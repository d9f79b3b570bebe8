from collections.abc import Callable

import numpy as np

from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.real import Real, choose, factor, real
from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import FLOAT32, FLOAT64, HALVES, floating
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _infinite_where(overflows: Callable[[Real, Args], Real]) -> Callable[[Op, Args, Answers], Answers]:
    """Lets the result be an infinity of its own sign, where this intermediate may overflow."""

    def answers(op: Op, args: Args, expected: Answers) -> Answers:
        result = op.reference(**args)
        step = overflows(real(args["input"], floating(args["input"].dtype)), args)
        return [expect(choose(step.high == np.inf, result.exactly(np.copysign(np.inf, result.value)), result))]

    return answers


def _exponential_below_threshold(x: Real, args: Args) -> Real:
    z = x * factor(args["beta"], x.dtype)
    return choose(z.low > factor(args["threshold"], x.dtype).high, x.constant(0), z.exp())


def _polynomial_erf(op: Op, args: Args, expected: Answers) -> Answers | None:
    if args["input"].dtype not in HALVES:
        return None
    result = op.reference(**args)
    error = 1.5e-7 + 2 * result.work.unit * accuracy.ulps("exp", result.work)  # the formula's, and its exponential's
    return [expect(result.widened(lambda v: error * (v != 0)))]


def _stored_root(op: Op, args: Args, expected: Answers) -> Answers | None:
    dtype = args["input"].dtype
    return [expect(1 / real(args["input"], dtype).sqrt().or_stored())] if dtype in HALVES else None


def _faithful_root(op: Op, args: Args, expected: Answers) -> Answers | None:
    if args["input"].dtype != FLOAT64:
        return None
    root = op.reference(**args)
    inexact = root.value != root.work.round(root.value)
    return [expect(choose(inexact, root.exactly(root.value).widened(lambda v: root.work.ulp(v) / 2), root))]


def _overruns_in_gelu(op: Op, args: Args) -> bool:
    input = args["input"]
    if args["approximate"] != "none" or input.dtype != FLOAT32 or input.ndim < 6 or input.size < 2:
        return False
    return bool(input.flags.c_contiguous and 0 in input.strides)


listed(
    Dispute(
        "early overflow of sinh and cosh",
        ["sinh", "cosh"],
        "torch's vector loop overflows when exp(|x|) does, though half of it is finite. Infinity passes there.",
        _infinite_where(lambda x, args: abs(x).exp()),
    ),
    Dispute(
        "early overflow of gelu",
        ["gelu"],
        "Past half the largest float, torch may form x * (1 + erf) before halving it. Infinity passes there.",
        _infinite_where(lambda x, args: x * 2),
    ),
    Dispute(
        "gelu with a zero stride",
        ["gelu"],
        "On a contiguous float32 tensor of rank 6 or more in which an axis of extent 1 has stride 0, torch's exact "
        "gelu gives wrong values and corrupts its heap. torch is left out, and only the right answer passes.",
        fatal=_overruns_in_gelu,
    ),
    Dispute(
        "early overflow of softplus",
        ["softplus"],
        "Under a high threshold, torch lets exp(beta * x) overflow before its logarithm. Infinity passes there.",
        _infinite_where(_exponential_below_threshold),
    ),
    Dispute(
        "16-bit erf near zero",
        ["erf"],
        "For float16 and bfloat16, torch's erf has only an absolute accuracy, that of Abramowitz and Stegun's "
        "formula 7.1.26, so small results lose their digits. That error passes for those dtypes.",
        _polynomial_erf,
    ),
    Dispute(
        "16-bit square root in rsqrt",
        ["rsqrt"],
        "Outside its vector loop, torch rounds the square root to float16 or bfloat16 before inverting it. "
        "That one further rounding passes.",
        _stored_root,
    ),
    Dispute(
        "float64 square root",
        ["sqrt"],
        "torch's float64 square root is not always correctly rounded. Either neighbour of an inexact root passes.",
        _faithful_root,
    ),
)
