"""Moves that take calls out of a case."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from opsieve.case import Call, Case, Result, Tensor
from opsieve.case.edits import Layout, with_tensors
from opsieve.fuzz.judge.verdict import Failure
from opsieve.reference import ops
from opsieve.reference.oracle import invalidity, oracles


def isolated(case: Case, failure: Failure, judge: Callable[[Case], Failure | None]) -> tuple[Case, Failure]:
    """The fewest calls that fail. A program's wrong output need not come from the op that is at fault."""
    for alone in sorted(each_alone(case), key=lambda alone: alone.calls[0].op != case.calls[failure.call].op):
        if found := judge(alone):
            return alone, found
    while len(case.calls) > 2:
        tried = ((shorter, judge(shorter)) for shorter in one_fewer(case) if not invalidity(shorter))
        if not (step := next(((shorter, found) for shorter, found in tried if found and found.is_like(failure)), None)):
            break
        case, failure = step
    return case, failure


def out_of_place(case: Case, failure: Failure, judge: Callable[[Case], Failure | None]) -> tuple[Case, Failure]:
    """The plain form of a lone in-place call, if that fails alike."""
    if len(case.calls) == 1 and (op := ops.named(case.calls[0].op).in_place_of):
        plain = Case((Call(op, case.calls[0].args),))
        if (found := judge(plain)) and found.is_like(failure):
            return plain, found
    return case, failure


def fewer_calls(case: Case) -> Iterator[Case]:
    if len(case.calls) > 1:
        yield from each_alone(case)
        yield from one_fewer(case)


def each_alone(case: Case) -> Iterator[Case]:
    """On what the earlier calls gave; and since a view may have had one, also with that at an offset."""
    for oracle in oracles(case):
        made = [tensor for tensor in oracle.call.tensors if tensor.storage not in case.storages]
        alone = Case((oracle.call,))
        yield alone
        if made:
            yield with_tensors(alone, {tensor: Tensor.of(tensor.array) for tensor in made})
            yield with_tensors(alone, {t: replace(Layout.of(t), offset=1).lay_out(t.array) for t in made})


def one_fewer(case: Case) -> Iterator[Case]:
    """The outputs of the call that goes become inputs, or its own operand takes their place."""
    for gone, oracle in reversed(list(enumerate(oracles(case)))):
        rest = Case(case.calls[:gone] + case.calls[gone + 1 :])
        yield _bridged(rest, gone, [Tensor.of(value) for value in oracle.values])
        if any(result.call == gone for call in rest.calls for result in call.results):
            yield from (_bridged(rest, gone, [operand] * len(oracle.values)) for operand in _operands(case.calls[gone]))


def _operands(call: Call) -> list[Tensor | Result]:
    return list(dict.fromkeys(leaf for _, leaf in call.leaves() if isinstance(leaf, Tensor | Result)))[:2]


def _bridged(rest: Case, gone: int, outputs: list[Any]) -> Case:
    def bridge(leaf: Any) -> Any:
        if not isinstance(leaf, Result) or leaf.call < gone:
            return leaf
        return outputs[leaf.output] if leaf.call == gone else Result(leaf.call - 1, leaf.output)

    return rest.map(bridge)
