from dataclasses import replace

import numpy as np

from opsieve.reference.disputes.table import Answers, Dispute, flushed, listed
from opsieve.reference.dtypes import FLOAT32, FLOAT64, HALVES, limits
from opsieve.reference.expected import Between
from opsieve.reference.op import Op
from opsieve.reference.ops.attention import masked_scores, per_head
from opsieve.reference.sampler import Args

OPS = ["scaled_dot_product_attention"]


def _may_be_fused(args: Args) -> bool:
    query, key, value = args["query"], args["key"], args["value"]
    return bool(query.ndim == key.ndim == value.ndim == 4 and query.shape[-1] == value.shape[-1])


def _zeros_for_nan(op: Op, args: Args, expected: Answers) -> Answers | None:
    (bounds,) = expected
    if not _may_be_fused(args) or not isinstance(bounds, Between):
        return None
    query = args["query"]
    key = per_head(args["key"], query.shape[-3]) if args["enable_gqa"] else args["key"]
    scores = masked_scores(query, key, args["attn_mask"], args["is_causal"], args["scale"])
    blind = (scores.nan | (scores.low == -np.inf)).all(-1, keepdims=True)
    blind |= (scores.high == np.inf).any(-1, keepdims=True) & (query.dtype in HALVES)
    return [replace(bounds, low=np.where(blind, 0, bounds.low), high=np.where(blind, 0, bounds.high))]


def _flushed_weights(op: Op, args: Args, expected: Answers) -> Answers | None:
    return flushed(op, args, expected) if _may_be_fused(args) else None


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


def _nan_without_keys(op: Op, args: Args, expected: Answers) -> Answers | None:
    (bounds,) = expected
    query = args["query"]
    if args["key"].shape[-2] or not isinstance(bounds, Between):
        return None
    return None if abs(query.astype(FLOAT64)).sum() < limits(query.dtype)[1] / 2 else [replace(bounds, nan=True)]


listed(
    Dispute(
        "subnormal attention weights",
        OPS,
        "The exponential in torch's fused kernel gives zero for a subnormal. Flushing passes for four axes.",
        _flushed_weights,
    ),
    Dispute(
        "empty attention with a broadcast query",
        OPS,
        "Given an empty operand, torch may return zeros in the query's batch shape, without broadcasting it.",
        torch_bug=_skips_broadcasting,
    ),
    Dispute(
        "float32 mask in float64 attention",
        OPS,
        "The vector loop of torch's fused kernel misreads a float32 mask beside float64 operands.",
        torch_bug=_misreads_the_mask,
    ),
    Dispute(
        "attention without keys",
        OPS,
        "With no keys, torch adds zero times the sum of the query. NaN passes where that sum may not be finite.",
        _nan_without_keys,
    ),
    Dispute(
        "attention without a number",
        OPS,
        "Where every score of a row is NaN or -inf, or in 16-bit floats one is +inf, torch's fused kernel for "
        "four axes may take the row for wholly masked. Zero passes there beside NaN.",
        _zeros_for_nan,
    ),
    Dispute(
        "scaled causal mask",
        OPS,
        "torch's fused kernel scales the causal mask's -inf with the scores, so a scale of zero or less gives NaN.",
        torch_bug=_scales_the_mask,
    ),
    Dispute(
        "overlapping query",
        OPS,
        "torch's fused kernel lays its output out like the query, and assumes that the last axis is the innermost. "
        "Where the query repeats elements, that can be false, and the output is garbage.",
        torch_bug=_overlapping_query,
    ),
)
