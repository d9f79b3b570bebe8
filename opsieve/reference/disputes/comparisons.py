from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import cast, result_type
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _promoted_first(op: Op, args: Args, expected: Answers) -> Answers:
    dtype = result_type(*args.values())
    return [op.reference(**{name: cast(operand, dtype) for name, operand in args.items()})]


listed(
    Dispute(
        "truth after promotion",
        ["logical_and", "logical_or", "logical_xor"],
        "torch converts both operands to their common dtype first, so a 0-d tensor may wrap or underflow to zero: "
        "256 beside an int8 tensor is false. That reading passes too.",
        _promoted_first,
    ),
)
