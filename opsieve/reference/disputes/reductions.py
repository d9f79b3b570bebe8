import numpy as np

from opsieve.reference.bounds.real import real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.disputes.table import Answers, Dispute, in_16_bits, listed
from opsieve.reference.dtypes import HALVES
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import axes


def _unrounded_terms(op: Op, args: Args, expected: Answers) -> Answers | None:
    input, dtype = args["input"], expected[0].value.dtype
    over = axes(args["dim"], input.ndim)
    if dtype not in HALVES or input.dtype == dtype or len(over) < 2:
        return None
    return [expect(summed(lambda v: np.sum(v, over, keepdims=args["keepdim"]), real(input, dtype)))]


def _along_expanded_axis(op: Op, args: Args) -> bool:
    input, dim = args["input"], args["dim"]
    return dim is not None and input.ndim > 0 and input.shape[dim] > 1 and input.strides[dim] == 0


listed(
    Dispute(
        "unrounded terms of a 16-bit sum",
        ["sum"],
        "Over several axes, torch may add the input in float32 without first converting it to a 16-bit `dtype`. "
        "That sum passes too.",
        _unrounded_terms,
    ),
    Dispute(
        "16-bit products",
        ["prod"],
        "torch rounds the running product to float16 or bfloat16 after each factor. Whatever that can give passes.",
        in_16_bits,
    ),
    Dispute(
        "median along a zero stride",
        ["median"],
        "Along an expanded axis, torch reads as if the stride were one: other elements, or past the storage. "
        "Only the reference's answer passes.",
        torch_bug=_along_expanded_axis,
    ),
)
