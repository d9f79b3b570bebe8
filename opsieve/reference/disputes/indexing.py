"""Disputes about ops that gather, scatter or pad."""

import math
from itertools import pairwise

from opsieve.case.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from opsieve.reference.disputes.table import BAD_ACCESS, Dispute, has_nan, in_16_bits, listed, steps_on_itself
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import axis


def _expanded_index(op: Op, args: Args) -> bool:
    input, index = args["input"], args["index"]
    source, row = input if op.name == "gather" else args["src"], index.shape[1:]
    if not is_float(input.dtype) or not index.size or axis(args["dim"], input.ndim) or math.prod(row) < 2:
        return False
    steps = [stride // index.itemsize for stride in index.strides]
    expanded = steps[0] == 1 and all(not step or step == n == 1 for n, step in zip(row, steps[1:], strict=True))
    dense = source.flags.c_contiguous or args.get("reduce") == "mean"  # a mean also scatters a new tensor of ones
    if not (expanded and dense and source.shape[1:] == row):
        return False
    if op.name == "gather":
        return bool(index.dtype == INT32)
    return math.prod(row) >= 16 and (index.dtype == INT32 or row != input.shape[1:])


def _indices_without_bags(op: Op, args: Args) -> bool:
    offsets = args["offsets"]
    return offsets is not None and len(offsets) == args["include_last_offset"] and args["input"].size > 0


def _stops_short(op: Op, args: Args) -> bool:
    offsets = args["offsets"]
    return bool(offsets is not None and args["include_last_offset"] and offsets[-1] != args["input"].size)


def _has_uneven_batch(op: Op, args: Args) -> bool:
    if (out := args.get("out")) is None or out.ndim < 4:
        return False
    axes = zip(out.shape[:-2], out.strides[:-2], strict=True)
    return any(outer != extent * inner for (_, outer), (extent, inner) in pairwise(axes))


listed(
    Dispute(
        "16-bit accumulation",
        ["index_put", "index_add"],
        "torch rounds the running sum to float16 or bfloat16 after each write.",
        lambda op, args: args.get("accumulate", True) and in_16_bits(op, args),
    ),
    Dispute(
        "a mean's sum and count in the data's dtype",
        ["scatter_reduce"],
        "torch holds both in the input's dtype, so integer sums and counts wrap, and 16-bit floats round a "
        "large count.",
        lambda op, args: args["reduce"] == "mean" and args["input"].dtype not in (FLOAT32, FLOAT64),
    ),
    Dispute(
        "an expanded index",
        ["gather", "scatter_add", "scatter_reduce"],
        "For floats, dim 0 and an index that is expanded along its rows, torch takes a faulty shortcut. gather "
        "picks the wrong rows for an int32 index. With rows of 16 or more, the scatters raise on an int32 index, "
        "and write to the wrong places when the input's rows are longer than the index's.",
        _expanded_index,
        strays=True,
    ),
    Dispute(
        "an input that overlaps itself",
        ["select_scatter", "slice_scatter"],
        "torch gives the result the input's strides, so one write lands in every element that shares its memory.",
        lambda op, args: steps_on_itself(args["input"]),
    ),
    Dispute(
        "indices without a bag",
        ["embedding_bag"],
        "When the offsets make no bags but there are indices, torch writes outside its empty result.",
        _indices_without_bags,
        dies_of=BAD_ACCESS,
    ),
    Dispute(
        "rounding in 16-bit bags",
        ["embedding_bag"],
        "torch rounds a tie in a bfloat16 sum away from zero, and a mean's count to the weights' dtype.",
        lambda op, args: args["mode"] != "max" and in_16_bits(op, args),
    ),
    Dispute(
        "indices past the last offset",
        ["embedding_bag"],
        "With include_last_offset, the last offset ends the last bag, but most of torch's paths run that bag to "
        "the end of the input. The others leave those indices out of a mean's sum, yet count them.",
        _stops_short,
    ),
    Dispute(
        "NaN in a bag's maximum",
        ["embedding_bag"],
        "torch gives NaN only when it comes first in the bag, and skips it otherwise.",
        lambda op, args: args["mode"] == "max" and has_nan(args["weight"]),
    ),
    Dispute(
        "a padding value through float64",
        ["pad"],
        "torch takes the value as a float64, which rounds an int64 past 2**53.",
        lambda op, args: args["input"].dtype == INT64 and abs(args["value"] or 0) > 2**53,
    ),
    Dispute(
        "triangle into an uneven batch",
        ["tril", "triu"],
        "With `out=`, torch steps from one matrix to the next by the stride of the last batch axis alone. "
        "Where the batch axes of `out` do not merge into one, it writes to the wrong places, outside the storage too.",
        _has_uneven_batch,
        dies_of=BAD_ACCESS,
    ),
)
