"""From what a backend did with a call to the verdict on it.

Disputes follow one rule. Where a listed one applies, what the reference rejects is excused only if torch
itself does the very same with that call on that device. Whatever is excused counts as unjudged.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from opsieve.backends.buffers import FORWARD_MODE, Backward
from opsieve.case import Array
from opsieve.fuzz.judge import compare
from opsieve.fuzz.judge.opinion import torch_answer
from opsieve.fuzz.judge.prepared import Prepared, PreparedWhole
from opsieve.fuzz.judge.runner import EARLIER, Answer
from opsieve.fuzz.judge.verdict import Failure, Nature, Side, Verdict
from opsieve.reference.bounds.expected import AnyWrite, same
from opsieve.reference.large.parts import Place


class Assessment:
    def __init__(self, work: Prepared, answer: Answer, enter: Callable[[Side], None]) -> None:
        self._work, self._answer, self._enter = work, answer, enter

    def verdict(self) -> Verdict:
        work, answer, opinion = self._work, self._answer, self._work.opinion
        verdict = Verdict("passed", disputed=bool(work.unanswered) or opinion.differs, unlisted=opinion.unlisted)
        fault = None if answer.fault and answer.fault.is_between_stores and self._any_write_may_win() else answer.fault
        if answer.gave_up and not fault:
            raise answer.gave_up
        if failure := answer.crash or work.misfit(answer.outputs) or compare.mutation(answer.changed):
            if not answer.fault and work.disputes and self._torch and are_alike(answer, self._torch):
                return verdict._replace(outcome="undecided", reason=self._excuse, disputed=True, excused=True)
        else:
            verdict = self._on_values(verdict, answer.outputs)
            verdict = self._on_backward(verdict, answer.backward) if answer.backward else verdict
            failure = compare.worst([verdict.failure, self._aliasing()]) if answer.shared else verdict.failure
        if fault:
            message = f"{fault}\n{failure.message if failure else 'the answer is right all the same'}"
            failure = replace(failure, underlying_kind=failure.kind) if failure else Failure(fault.kind, message)
            failure = replace(failure, kind=fault.kind, message=message, detail=fault.detail)
        if failure:
            return verdict._replace(outcome="failed", failure=self._with_note(failure) if verdict.disputed else failure)
        return verdict._replace(reason=self._excuse) if verdict.excused else verdict

    @cached_property
    def _torch(self) -> Answer | None:
        """None where torch has no answer to compare with."""
        if self._work.offer.is_eager_torch:
            return self._answer
        if self._work.unanswered or not self._work.is_in_torch:
            return None
        self._enter(Side.TORCH)
        return torch_answer(self._work.calls, self._work.offer.contract.called.device)

    @property
    def _excuse(self) -> str:
        return f"torch does the same, by a listed dispute: {self._work.disputes[0].name}"

    def _on_backward(self, verdict: Verdict, backward: Backward) -> Verdict:
        if (failure := verdict.failure) and failure.wrong and failure.wrong.output in backward.missing:
            name = next(self._work.parts())[1].context.name(failure.wrong.output)
            message = f"{name} is None: that gradient is missing, and the forward result is right"
            message += "\nif the kernel is not meant to give it, list the other arguments in `grad`"
            return verdict._replace(failure=replace(failure, message=message, detail=f"missing {failure.detail}"))
        is_stray = self._work.unanswered and self._work.offer.is_eager_torch  # it may give anything each time
        if (
            not failure
            and backward.again
            and not is_stray
            and (failure := self._on_values(verdict, backward.again).failure)
        ):
            message = f"right at first, but not in {backward.second}: {failure.message}"
            detail = FORWARD_MODE if backward.second == FORWARD_MODE else "second backward pass"
            return verdict._replace(failure=replace(failure, message=message, detail=detail))
        return verdict

    def _on_values(self, start: Verdict, outputs: Sequence[Array]) -> Verdict:
        failure, elements, unjudged = None, 0, 0
        disputed, unlisted, excused = start.disputed, start.unlisted, 0
        for place, oracle, opinion in self._work.parts():
            self._enter(Side.JUDGING)
            disputed, unlisted = disputed or opinion.differs, unlisted or opinion.unlisted
            wrong, left_out = oracle.wrong([output[place] for output in outputs] if place else outputs), 0
            if opinion.contested:
                wrong, left_out = wrong and _without(wrong, opinion.contested), _count(opinion.contested)
            if wrong and self._work.disputes and self._torch:
                before, wrong = _count(wrong), unlike(self._torch, outputs, wrong, place)
                left_out, excused = left_out + before - _count(wrong), excused + before - _count(wrong)
            size = sum([value.size for value in oracle.values])
            elements, unjudged = elements + size, unjudged + min(oracle.unjudged() + left_out, size)
            if wrong:
                failure = compare.worst([failure, compare.value_failure(oracle, outputs, wrong, place)])
            if failure and failure.wrong and failure.wrong.nature == Nature.GROSS:
                break
        verdict = start._replace(disputed=disputed or excused > 0, excused=excused > 0, unlisted=unlisted)
        return verdict._replace(failure=failure, elements=elements, unjudged=unjudged)

    def _any_write_may_win(self) -> bool:
        """As in a scatter that has one index twice."""
        writes = (x for _, answers, _ in self._work.parts() for x in answers.expected if isinstance(x, AnyWrite))
        return any(len(np.unique(each.targets)) < len(each.targets) for each in writes)

    def _aliasing(self) -> Failure | None:
        for output, owner in self._answer.shared:
            if owner == EARLIER or not self._may_view(output, owner):
                name = "the result" if len(self._answer.outputs) == 1 else f"outputs[{output}]"
                message = f"{name} shares memory with {owner}, where it must be in fresh memory"
                return Failure("aliasing", message, "earlier result" if owner == EARLIER else "argument")
        return None

    def _may_view(self, output: int, owner: str) -> bool:
        """Whether torch gives a view there. For an op that torch lacks, whether its reference does."""
        work = self._work
        if work.is_in_torch:
            return bool(self._torch and (output, owner) in self._torch.shared)
        answers = next(work.parts())[1]
        if answers.context.views:
            return answers.context.views[output]
        return any(np.may_share_memory(answers.values[output], tensor.storage.data) for tensor in work.calls[0].tensors)

    def _with_note(self, failure: Failure) -> Failure:
        """A kernel that calls torch may have inherited torch's fault."""
        work = self._work
        if not (work.offer.contract.called.arrays == "torch" and work.disputes):
            return failure
        instead = "leaves no answer to compare" if work.unanswered else "does not give this answer"
        note = f"torch has a known fault on such calls ({work.disputes[0].name}), but {instead}"
        return replace(failure, message=f"{failure.message}\n{note}")


def bound_used(work: Prepared, answer: Answer) -> float | None:
    return work.answers.bound_used(answer.outputs) if isinstance(work, PreparedWhole) and len(work.calls) == 1 else None


@np.errstate(all="ignore")
def unlike(torch: Answer, outputs: Sequence[Array], wrong: Sequence[Array], place: Place = ()) -> list[Array]:
    """Those of the wrong elements that are not torch's own. `place` is the part of the outputs that they lie in."""
    if not _have_one_form(outputs, torch.outputs):
        return list(wrong)
    pairs = zip(outputs, torch.outputs, strict=True)
    return _without(wrong, [same(np.asarray(got[place]), np.asarray(given[place]), True) for got, given in pairs])


def are_alike(a: Answer, b: Answer) -> bool:
    if (a.error, a.changed) != (b.error, b.changed) or not _have_one_form(a.outputs, b.outputs):
        return False
    with np.errstate(all="ignore"):
        return all(same(x, y, signed_zero=True).all() for x, y in zip(a.outputs, b.outputs, strict=True))


def _have_one_form(a: Sequence[Array], b: Sequence[Array]) -> bool:
    return [(x.shape, x.dtype) for x in a] == [(y.shape, y.dtype) for y in b]


def _without(masks: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    return [mask & ~other for mask, other in zip(masks, others, strict=True)]


def _count(masks: Sequence[Array]) -> int:
    return sum(int(np.count_nonzero(mask)) for mask in masks)
