from opsieve.reference.context import Rules
from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import HALVES
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.precision import precision
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import axis


def _rounded_exponentials(op: Op, args: Args, expected: Answers) -> Answers | None:
    dtype, rank = expected[0].value.dtype, args["input"].ndim
    if dtype not in HALVES or axis(args["dim"], rank) >= rank - 1:
        return None
    half = precision(dtype, Rules(narrow=True))  # the divisor is at least 1, so an underflow does not grow
    return [expect(op.reference(**args).widened(lambda v: (half.unit * v + half.tiny / 2) * (v != 0)))]


listed(
    Dispute(
        "16-bit exponentials",
        ["softmax"],
        "Along any axis but the last, torch rounds each exponential to float16 or bfloat16 before "
        "dividing. That one further rounding passes there.",
        _rounded_exponentials,
    ),
)
