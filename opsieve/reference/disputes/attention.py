"""Disputes about attention."""

import numpy as np

from opsieve.case.dtypes import FLOAT32, FLOAT64, limits
from opsieve.reference.disputes.table import Dispute, listed
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

OPS = ["scaled_dot_product_attention"]


def _may_be_fused(args: Args) -> bool:
    query, key, value = args["query"], args["key"], args["value"]
    return bool(query.ndim == key.ndim == value.ndim == 4 and query.shape[-1] == value.shape[-1])


def _scales_the_mask(op: Op, args: Args) -> bool:
    scale = args["scale"]
    hides = args["is_causal"] and args["key"].shape[-2] > 1
    return bool(_may_be_fused(args) and hides and scale is not None and np.float32(scale) <= 0)


def _overlapping_query(op: Op, args: Args) -> bool:
    query = args["query"]
    *outer, last = (stride // query.itemsize for stride in query.strides)
    repeats = any(extent > 1 and stride <= 1 for extent, stride in zip(query.shape, outer, strict=False))
    return _may_be_fused(args) and query.shape[-1] > 1 and last == 1 and 1 in outer and repeats


def _misreads_the_mask(op: Op, args: Args) -> bool:
    mask = args["attn_mask"]
    return bool(_may_be_fused(args) and args["query"].dtype == FLOAT64 and mask is not None and mask.dtype == FLOAT32)


def _skips_broadcasting(op: Op, args: Args) -> bool:
    query, key, value = args["query"], args["key"], args["value"]
    batches = [operand.shape[: -2 - args["enable_gqa"]] for operand in (query, key, value)]
    return not (query.size and key.size and value.size) and np.broadcast_shapes(*batches) != batches[0]


def _sums_a_wild_query(op: Op, args: Args) -> bool:
    query = args["query"]
    return not args["key"].shape[-2] and not abs(query.astype(FLOAT64)).sum() < limits(query.dtype)[1] / 2


listed(
    Dispute(
        "extreme scores in fused attention",
        OPS,
        "The exponential in torch's fused kernel for four axes gives zero for a subnormal. Where every score of a "
        "row is NaN or -inf, or in 16-bit floats one is +inf, that kernel may take the row for wholly masked, and "
        "give zero instead of NaN.",
        lambda op, args: _may_be_fused(args),
    ),
    Dispute(
        "empty attention with a broadcast query",
        OPS,
        "Given an empty operand, torch may return zeros in the query's batch shape, without broadcasting it.",
        _skips_broadcasting,
    ),
    Dispute(
        "float32 mask in float64 attention",
        OPS,
        "The vector loop of torch's fused kernel misreads a float32 mask beside float64 operands.",
        _misreads_the_mask,
        strays=True,
    ),
    Dispute(
        "attention without keys",
        OPS,
        "With no keys, torch adds zero times the sum of the query, which is NaN if that sum is not finite.",
        _sums_a_wild_query,
    ),
    Dispute(
        "scaled causal mask",
        OPS,
        "torch's fused kernel scales the causal mask's -inf with the scores, so a scale of zero or less gives NaN.",
        _scales_the_mask,
    ),
    Dispute(
        "overlapping query",
        OPS,
        "torch's fused kernel lays its output out like the query, and assumes that the last axis is the innermost. "
        "Where the query repeats elements, that can be false, and the output is garbage.",
        _overlapping_query,
        strays=True,
    ),
)
