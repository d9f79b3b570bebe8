"""A last resort where several arguments can only shrink together, as a view's size does with its input."""

import contextlib
from collections.abc import Iterator

from opsieve.backends.contract import Constraints, Contract
from opsieve.case import Case
from opsieve.errors import Unsupported
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.minimize.values import with_rising_values
from opsieve.reference import ops
from opsieve.reference.gradients.calls import has_backward
from opsieve.reference.op import REQUIRES_GRAD

_SMALL_ENOUGH = 16  # elements
_DRAWN = 80


def smaller_redrawn(case: Case) -> Iterator[Case]:
    """Small calls from the op's own sampler, with this one's dtypes, keywords and modes, and plain values."""
    call, op = case.calls[0], ops.named(case.calls[0].op)
    if len(case.calls) > 1 or case.elements <= _SMALL_ENOUGH or not (dtypes := op.data_dtypes(call)):
        return
    given = frozenset(name for name in op.defaults if call.args.get(name) is not None)
    takes = Constraints(
        frozenset(dtypes),
        absent=frozenset(op.defaults) - given,
        present=given,
        fixed=tuple((name, value) for name, value in call.args.items() if isinstance(value, str | bool)),
        contiguous=all(tensor.is_plain for tensor in call.tensors),
        empty=not all(tensor.size for tensor in call.tensors),
        out="always" * (op.written(call) == "out"),
        grad=frozenset(call.args[REQUIRES_GRAD] if has_backward(call) else ()),
    )
    drawn: list[Case] = []
    with contextlib.suppress(Unsupported):
        drawn.extend(map(Stream(op.name, [Contract(takes)], "small").case, range(_DRAWN)))
    for other in sorted(drawn, key=lambda other: other.elements):
        if other.elements < case.elements:
            yield with_rising_values(other)
