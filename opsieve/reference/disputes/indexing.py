import math

import numpy as np

from opsieve.reference.bounds.real import converted, real
from opsieve.reference.context import current
from opsieve.reference.disputes.table import Answers, Dispute, in_16_bits, listed
from opsieve.reference.dtypes import BFLOAT16, FLOAT32, FLOAT64, HALVES, INT32, INT64, cast, is_float
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.ops.moves import averaged, counted
from opsieve.reference.ops.scattering import positions
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import axis


def _mean_in_own_dtype(op: Op, args: Args, expected: Answers) -> Answers | None:
    input = args["input"]
    if args["reduce"] != "mean" or (is_float(input.dtype) and input.dtype not in HALVES):
        return None
    total = op.reference(**args | {"reduce": "sum"})
    count = counted(input.shape, positions(input.shape, args["dim"], args["index"]), args["include_self"])
    if is_float(input.dtype):
        return [expect(averaged(total, converted(count, input.dtype)))]
    count = cast(count, input.dtype)
    return [expect(total // np.where(count == 0, 1, count))]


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


def _overlaps_itself(op: Op, args: Args) -> bool:
    """Whether one axis steps within the reach of those with shorter strides. torch handles a stride of zero."""
    input, reach = args["input"], 0
    for stride, extent in sorted(zip(input.strides, input.shape, strict=True)):
        if extent > 1 and 0 < stride <= reach:
            return bool(input.size)
        reach += stride * max(extent - 1, 0)
    return False


def _torch_bags(op: Op, args: Args, counting: Args) -> Answers:
    """The bags of `args` as torch reduces them. A mean divides by the sizes of the bags of `counting`."""
    weight = args["weight"]
    if args["mode"] == "max":
        skipping = op.reference(**args | {"weight": np.where(weight != weight, cast(-np.inf, weight.dtype), weight)})
        return [expect(skipping.within(skipping.value, skipping.low, skipping.high, op.reference(**args).nan))]
    total = op.reference(**args | {"mode": "sum"})
    if weight.dtype == BFLOAT16:
        total = total.hull(total.map(lambda x: x * (1 + 2.0**-23)))  # just past a tie
    if args["mode"] == "sum":
        return [expect(total)]
    sizes = op.reference(**counting | {"mode": "sum", "weight": np.ones((len(weight), 1), FLOAT32)}).value
    return [expect(averaged(total, real(np.maximum(sizes, 1), weight.dtype)))]


def _skipping_nan(op: Op, args: Args, expected: Answers) -> Answers | None:
    return _torch_bags(op, args, args) if args["mode"] == "max" else None


def _bags_in_16_bits(op: Op, args: Args, expected: Answers) -> Answers | None:
    return _torch_bags(op, args, args) if args["mode"] != "max" and args["weight"].dtype in HALVES else None


def _to_the_end(args: Args) -> Args | None:
    """The call with its last bag running to the end of the input, if it stops short of that."""
    offsets, size = args["offsets"], args["input"].size
    if offsets is None or not args["include_last_offset"] or len(offsets) < 2 or offsets[-1] == size:
        return None
    return args | {"offsets": np.append(offsets[:-1], size)}


def _rest_in_last_bag(op: Op, args: Args, expected: Answers) -> Answers | None:
    return _torch_bags(op, longer, longer) if (longer := _to_the_end(args)) else None


def _rest_in_last_count(op: Op, args: Args, expected: Answers) -> Answers | None:
    return _torch_bags(op, args, longer) if args["mode"] == "mean" and (longer := _to_the_end(args)) else None


def _through_float64(op: Op, args: Args, expected: Answers) -> Answers | None:
    if args["input"].dtype != INT64 or not args["value"]:
        return None
    return op.evaluate(args | {"value": cast(cast(args["value"], FLOAT64), INT64).item()}, current())


listed(
    Dispute(
        "16-bit accumulation",
        ["index_put", "index_add"],
        "torch rounds the running sum to float16 or bfloat16 after each write. Whatever that can give passes.",
        in_16_bits,
    ),
    Dispute(
        "a mean's sum and count in the data's dtype",
        ["scatter_reduce"],
        "torch holds both in the input's dtype, so integer sums and counts wrap, and 16-bit floats round a "
        "large count. Their quotient passes.",
        _mean_in_own_dtype,
    ),
    Dispute(
        "an expanded index",
        ["gather", "scatter_add", "scatter_reduce"],
        "For floats, dim 0 and an index that is expanded along its rows, torch takes a faulty shortcut. gather "
        "picks the wrong rows for an int32 index. With rows of 16 or more, the scatters raise on an int32 index, "
        "and write to the wrong places when the input's rows are longer than the index's.",
        torch_bug=_expanded_index,
    ),
    Dispute(
        "an input that overlaps itself",
        ["select_scatter", "slice_scatter"],
        "torch gives the result the input's strides, so one write lands in every element that shares its memory.",
        torch_bug=_overlaps_itself,
    ),
    Dispute(
        "indices without a bag",
        ["embedding_bag"],
        "When the offsets make no bags but there are indices, torch writes outside its empty result.",
        fatal=_indices_without_bags,
    ),
    Dispute(
        "rounding in 16-bit bags",
        ["embedding_bag"],
        "torch rounds a tie in a bfloat16 sum away from zero, and a mean's count to the weights' dtype. Both pass.",
        _bags_in_16_bits,
    ),
    Dispute(
        "indices past the last offset",
        ["embedding_bag"],
        "With include_last_offset, the last offset ends the last bag, but most of torch's paths run that bag to "
        "the end of the input. That passes.",
        _rest_in_last_bag,
    ),
    Dispute(
        "indices past the last offset, in a mean's count",
        ["embedding_bag"],
        "torch's other paths leave those indices out of the sum, yet count them. That passes too.",
        _rest_in_last_count,
    ),
    Dispute(
        "NaN in a bag's maximum",
        ["embedding_bag"],
        "torch gives NaN only when it comes first in the bag, and skips it otherwise. Skipping NaN passes.",
        _skipping_nan,
    ),
    Dispute(
        "a padding value through float64",
        ["pad"],
        "torch takes the value as a float64, which rounds an int64 past 2**53. The rounded value passes.",
        _through_float64,
    ),
)
