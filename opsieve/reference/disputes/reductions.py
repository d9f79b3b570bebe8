from opsieve.reference.disputes.table import Dispute, in_16_bits, listed
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _along_expanded_axis(op: Op, args: Args) -> bool:
    input, dim = args["input"], args["dim"]
    return dim is not None and input.ndim > 0 and input.shape[dim] > 1 and input.strides[dim] == 0


listed(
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
