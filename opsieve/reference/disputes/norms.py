from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import HALVES
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.ops.norms import batch_normalized
from opsieve.reference.sampler import Args


def _stored_statistics(op: Op, args: Args, expected: Answers) -> Answers | None:
    tensors = args["input"], args["weight"], args["bias"]
    if not args["training"] or any(tensor is not None and tensor.dtype not in HALVES for tensor in tensors):
        return None
    return [expect(batch_normalized(*tensors, args["eps"], stored=True))]


listed(
    Dispute(
        "16-bit batch statistics",
        ["batch_norm"],
        "In training without float32 parameters, torch rounds the mean and the inverse deviation to float16 or "
        "bfloat16 before it applies them. Those two further roundings pass.",
        _stored_statistics,
    ),
)
