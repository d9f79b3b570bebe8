"""A program's bound by the method for references in torch. It holds where ranges cannot be carried, or grow too wide.

The bound lies around torch's steps, replayed in float64. It is used only if it holds the catalogue's own answers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from opsieve.case import Array, Call, Result, Tensor
from opsieve.errors import UsageError
from opsieve.reference import ops
from opsieve.reference.bounds.expected import Expected
from opsieve.reference.context import Rules
from opsieve.reference.examples.function import as_numpy, as_torch, as_usual
from opsieve.reference.programs.spans import Opaque
from opsieve.reference.state import destination, returned
from opsieve.reference.traced.analysis import Analysis
from opsieve.reference.traced.bound import Derived
from opsieve.reference.traced.recording import record
from opsieve.reference.traced.tape import Tape


def derived(calls: Sequence[Call], values: Sequence[Array], rules: Rules) -> Sequence[Expected]:
    """`values` are the catalogue's answers: what the program returns, and then each written storage. Raises Opaque."""

    def recorded(forced: Mapping[int, Any]) -> tuple[Tape, Sequence[torch.Tensor]]:
        written = dict.fromkeys(target.storage for call in calls if (target := destination(call)))
        whole = tuple(Tensor(storage, (storage.size,), (1,)) for storage in written)
        given = as_torch({"whole": whole} | {str(k): tuple(call.args.values()) for k, call in enumerate(calls)})
        with as_usual():
            return record(lambda: [*_run(calls, given), *given["whole"]], forced)

    try:
        tape, results = recorded({})
    except (UsageError, RuntimeError, IndexError) as error:
        raise Opaque(str(error)) from None
    analysis = Analysis(tape, lambda forced: recorded(forced)[0], rules)
    own = [Derived(as_numpy(result), analysis, place) for place, result in enumerate(results)]
    for expected, value in zip(own, values, strict=True):
        if expected.value.dtype != value.dtype or not expected.accepts(value, values).all():
            raise Opaque("torch's derivatives are of another answer")
    return [replace(expected, value=value) for expected, value in zip(own, values, strict=True)]


def _run(calls: Sequence[Call], given: Mapping[str, Any]) -> list[torch.Tensor]:
    made: list[tuple[torch.Tensor, ...]] = []
    for place, call in enumerate(calls):
        op, filled = ops.named(call.op), Call(call.op, dict(zip(call.args, given[str(place)], strict=True)))
        positional, keywords = op.split(
            filled.mapped_args(lambda x: made[x.call][x.output] if isinstance(x, Result) else x)
        )
        result = op.in_torch(torch)(*positional, **keywords)
        made.append(tuple(result) if isinstance(result, tuple | list) else (result,))
    return [result for place in returned(calls) for result in made[place]]
