"""What it takes to judge a call that is too large to evaluate at once."""

from collections.abc import Iterator
from itertools import zip_longest

from opsieve.case import Call, Shape
from opsieve.reference import ops
from opsieve.reference.context import Rules
from opsieve.reference.large.long_rows import along_row, is_long_row
from opsieve.reference.large.parts import PART, Place, is_reduction, parts, whole_shape
from opsieve.reference.oracle import Answers, Oracle

_WORKING_BYTES = 256  # about what the reference needs for each element that it evaluates at once


def is_large(call: Call) -> bool:
    return any(tensor.size > PART or tensor.storage.is_huge for tensor in call.tensors)


def memory_needed(call: Call) -> int:
    """Our copy and the backend's of the inputs and of a likely output, and the reference's room for one part."""
    tensors, (_, part) = call.tensors, next(parts(call))
    inputs = sum(storage.size * storage.dtype.itemsize for storage in {tensor.storage for tensor in tensors})
    output = 0 if is_reduction(call) else max(tensor.size * tensor.dtype.itemsize for tensor in tensors)
    at_once = PART if is_long_row(part) else max(tensor.size for tensor in part.tensors)
    return 2 * (inputs + output) + _WORKING_BYTES * at_once


def oracles_in_parts(call: Call, rules: Rules, room: int = PART) -> Iterator[tuple[Place, Answers]]:
    for place, part in parts(call, room):
        if not is_long_row(part, room):
            yield place, Oracle(part, rules)
            continue
        for within, oracle in along_row(part, rules, room):
            # The part has one item along each free axis, and the row's own cuts are along the others.
            pairs = zip_longest(place, within, fillvalue=slice(None))
            yield tuple(own if cut == slice(None) else cut for cut, own in pairs), oracle


def output_shapes(call: Call, first: Answers) -> list[Shape]:
    if ops.named(call.op).fold == "cumsum":  # whose first oracle may be of a piece of a row
        return [call.args["input"].shape]
    return [whole_shape(call, value.shape) for value in first.values]
