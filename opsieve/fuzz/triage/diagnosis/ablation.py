"""Says what a minimized failure depends on, by varying one thing at a time and running the backend again."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opsieve.backends.instrumentation import Trial
from opsieve.case import Call, Case, Tensor, dtypes
from opsieve.case.edits import with_tensors
from opsieve.corpus.causes import OF_VALUES, Cause, Features, Particular, Severity, Topic, Trait
from opsieve.corpus.entry import End, Facts, Variation
from opsieve.fuzz.execute.executor import OutOfTime
from opsieve.fuzz.judge.verdict import Failure, Verdict
from opsieve.fuzz.minimize.values import amplified
from opsieve.fuzz.triage import features, variations
from opsieve.fuzz.triage.causes import Symptom
from opsieve.fuzz.triage.diagnosis import sentences
from opsieve.fuzz.triage.variations import LENGTHS, POWERS
from opsieve.reference import ops
from opsieve.reference.gradients.calls import has_backward
from opsieve.reference.op import OF_BACKWARD
from opsieve.reference.oracle import oracles

_OTHER_LENGTH = 259  # past common blocks, and no multiple of one


class Subject(NamedTuple):
    """A failure, and the means to vary it."""

    case: Case
    failure: Failure
    cause: Cause
    fit: Callable[[Case], Case | None]  # the case as the kernel takes it, if it is valid and the kernel does
    judge: Callable[[Case], Verdict]
    step: int = 1  # between the lengths that the kernel takes


def _either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Ablation:
    def __init__(self, subject: Subject) -> None:
        self._case, self._failure, cause, self._fit, self._judge, self._step = subject
        self._needs, self._severity = cause.needs, cause.severity or Severity.INEXACT
        self._tensor = variations.subject(self._case)
        self._features = features.of_case(self._case)
        self.probes: dict[Variation, Symptom | None] = {}  # those that failed in the same way, and None for a pass
        self._cases: dict[Variation, Case] = {}
        self._any_values = False
        self._only_at: End = ""
        self._shorter: Case | None = None  # just short of a size that fails

    def facts(self) -> Facts:
        """Running out of time leaves some unsaid."""
        small = not self._case.is_huge and self._case.elements <= 2**14
        steps = [self._needed, *[self._values] * small, self._boundaries]
        steps += [self._example]
        steps += [self._dtypes, self._layouts, self._lengths, self._positions, self._other_axes] * small
        told: list[str] = []
        with contextlib.suppress(OutOfTime), np.errstate(all="ignore"):
            for step in steps if self._tensor else [self._needed, self._dtypes]:
                told += step()
        passes = frozenset(variation for variation, probe in self.probes.items() if not probe)
        told.sort(key=lambda fact: fact in sentences.LEAST_TELLING)
        return Facts(tuple(told), passes, self._any_values, self._only_at)

    def _first(self, candidates: Iterable[Case], allowed: Features | None = None) -> Case | None:
        fitted = filter(None, map(self._fit, candidates))
        return next((case for case in fitted if allowed is None or features.of_case(case) <= allowed), None)

    def _fails(self, variation: Variation, case: Case | None) -> bool | None:
        """None if that cannot be told."""
        if case is None:
            return None
        self._cases[variation] = case
        if (verdict := self._judge(case)).outcome == "passed":
            self.probes[variation] = None
            return False
        if symptom := self._as_severe(case, verdict):
            self.probes[variation] = symptom
            return True
        # A small error at every length must not hide the length at which the gross one begins.
        is_small = verdict.failure and Symptom(case, verdict.failure).severity == Severity.INEXACT
        return False if variation.of == "length" and is_small else None

    def _as_severe(self, case: Case, verdict: Verdict) -> Symptom | None:
        """The case's failure, if it is like the one in question. A gross fault may need other values to look so."""
        if not verdict.failure or not self._failure.is_like(verdict.failure):
            return None
        if (symptom := Symptom(case, verdict.failure)).severity >= self._severity:
            return symptom
        for other in filter(None, map(self._fit, amplified(case))):
            failure = self._judge(other).failure
            if failure and self._failure.is_like(failure) and Symptom(other, failure).severity >= self._severity:
                return Symptom(other, failure)
        return None

    def _name(self, tensor: Tensor) -> str:
        return next(name for call in self._case.calls for name, leaf in call.leaves() if leaf is tensor)

    def _needed(self) -> Iterator[str]:
        """The needs that no later step words better."""
        call, needs = self._case.calls[self._failure.call], []
        unsaid = self._needs - features.OF_DTYPES - {Trait.VIEW, Trait.MANY_ELEMENTS, Trait.FLAKY}
        for need in sorted(unsaid, key=lambda need: need.words):
            keyword = need.name if isinstance(need, Particular) and need.topic == Topic.KEYWORD else ""
            if need == Trait.BROADCASTING and not self._case.is_huge:
                needs += self._broadcasts() or [need.words]
            elif need in OF_VALUES:
                holders = {
                    f"`{self._name(t)}`": None for t in self._case.tensors if need in features.of_values(t.values)
                }
                needs.append(f"{need.words} in {' and '.join(holders)}" if holders else need.words)
            elif isinstance(value := call.args.get(keyword), bool):
                needs.append(f"{keyword}={value}")
            else:
                needs.append(need.words)
        lists = [value for value in call.args.values() if isinstance(value, tuple) and len(value) > 2]
        needs += [
            f"a list of {len(items)} tensors" for items in lists if all(isinstance(item, Tensor) for item in items)
        ]
        yield from sentences.needing(*needs)
        if self._failure.kind == "value" and (trial := self._failure.trial) and trial.lanes != Trial.lanes:
            yield f"fails with work-groups of {trial.lanes} lanes, and passes with {Trial.lanes}"

    def _example(self) -> Iterator[str]:
        """A fault that the user's own example hides is one that a test of it would miss."""
        call = self._case.calls[0]
        backward = {name: call.args[name] for name in OF_BACKWARD if has_backward(call)}
        examples = (Case((Call(call.op, {**example.args, **backward}),)) for example in ops.named(call.op).examples)
        if (example := self._first(examples)) and self._judge(example).outcome == "passed":
            yield sentences.EXAMPLE

    def _broadcasts(self) -> list[str]:
        oracle, found = oracles(self._case)[self._failure.call], {}
        for array, shape in oracle.context.stretched:
            own = (1,) * (len(shape) - array.ndim) + array.shape
            axes = [axis for axis, extent in enumerate(shape) if own[axis] != extent]
            along = "the last axis" if axes == [len(shape) - 1] else f"axis {', '.join(map(str, axes))}"
            for name, leaf in oracle.call.leaves():
                if isinstance(leaf, Tensor) and np.may_share_memory(leaf.array, array):
                    found[name] = f"`{name}` to be broadcast along {along}"
        return list(found.values())

    def _unit(self, axis: int) -> str:
        assert self._tensor
        rank, op = self._tensor.ndim, ops.named(self._case.calls[-1].op)
        if axis == rank - 1:
            return "columns" if rank > 1 or "dim" in op.signature.parameters else "elements"
        return "rows" if axis == rank - 2 else f"entries along axis {axis}"

    def _at_length(self, axis: int, length: int) -> bool | None:
        assert self._tensor
        candidates = variations.with_length(self._case, self._tensor, axis, length)
        if self._any_values:
            candidates = map(variations.with_plain_values, candidates)
        return self._fails(self._length(axis, length), self._first(candidates, self._features))

    def _length(self, axis: int, length: int) -> Variation:
        """The last two axes count from the back, as rows and columns do."""
        assert self._tensor
        return Variation("length", str(axis - self._tensor.ndim * (axis >= self._tensor.ndim - 2)), str(length))

    def _boundaries(self) -> Iterator[str]:
        assert self._tensor
        for axis, extent in enumerate(self._tensor.shape):
            shorter = extent - (self._step if extent % self._step == 0 else 1)
            if shorter > 1 and self._at_length(axis, shorter) is False:
                self._shorter = self._cases[self._length(axis, shorter)]
                yield f"passes with {shorter:,} {self._unit(axis)}, and fails with {extent:,}"
            elif extent == 2 and not features.is_distinctive(self._needs) and self._at_length(axis, 1) is False:
                yield from sentences.needing(f"at least 2 {self._unit(axis)}")

    def _other_axes(self) -> Iterator[str]:
        """Grows the case that just passes along each other axis, to tell a limit on one axis from one on all."""
        case, results = self._shorter, []
        for place, tensor in enumerate(case.tensors if case else ()):
            for axis, extent in enumerate(tensor.shape):
                if case and extent == self._case.tensors[place].shape[axis]:
                    longer = map(
                        variations.with_plain_values, variations.with_length(case, tensor, axis, _OTHER_LENGTH)
                    )
                    name = Variation(
                        "other axis", f"{self._name(self._case.tensors[place])} {axis}", str(_OTHER_LENGTH)
                    )
                    results.append(self._fails(name, self._first(longer, self._features)))
        yield from [sentences.OTHER_AXES] * (False in results and True not in results)

    def _lengths(self) -> Iterator[str]:
        assert self._tensor
        if not self._tensor.ndim or not self._tensor.size:
            return
        axis = variations.long_axis(self._tensor)
        extent, others = self._tensor.shape[axis], self._tensor.size // self._tensor.shape[axis]
        longer = (length for length in LENGTHS if extent < length and length * others <= 2**14)
        fails = {length: self._at_length(axis, length) for length in longer}
        powers = [power for power in POWERS if power in fails]
        # Repeated odd values may come out right by chance at some length, which says nothing.
        for place, power in enumerate(powers[:-1] if self._any_values else powers[:-1][:1]):
            if all(fails[p] is False and fails.get(p + 1, True) for p in powers[place:]):
                yield f"passes when the number of {self._unit(axis)} is a power of two ({power}, {2 * power}, ...)"
                return

    def _positions(self) -> Iterator[str]:
        assert self._tensor
        # An amplified case is zero but for its last element, so it says nothing of where a fault lies.
        probes = [x for key, x in self.probes.items() if key.of == "length" and x and x.case is self._cases[key]]
        wrongs = [wrong for probe in probes if (wrong := probe.failure.wrong) and wrong.shape]
        long = [wrong for wrong in wrongs if max(wrong.shape) > 2]
        if len(long) < 3 or not self._any_values:  # repeating odd values would show where those are
            return
        # The wrong elements must stay where they are when the values move.
        moved = self._fit(variations.with_plain_values(probes[-1].case, start=5))
        if not (moved and (probe := self._as_severe(moved, self._judge(moved))) and probe.failure.wrong):
            return
        if probe.case is not moved:
            return
        wrongs.append(probe.failure.wrong)
        long.append(probe.failure.wrong)
        for end in ("last", "first"):
            axes = set.intersection(*(wrong.axes_ending(end) for wrong in wrongs))
            if axis := max((axis for axis in axes if all(wrong.shape[axis] > 2 for wrong in long)), default=0):
                self._only_at = end
                yield f"the output is wrong only in {self._place(end, axis)}"
                return
        starts = {wrong.spans[-1][0] for wrong in long}
        if len(starts) == 1 and (start := starts.pop()) > 1:
            yield f"the output is wrong only from element {start:,} of each row on"

    def _place(self, end: str, axis: int) -> str:
        if axis < -1:
            return f"the {end} row" if axis == -2 else f"the {end} entry along axis {axis}"
        case = next((probe.case for probe in reversed(self.probes.values()) if probe), self._case)
        tensor = variations.subject(case)
        rows = self._first(variations.in_rows(case, tensor)) if tensor else None
        probe = self._fails(Variation("rows"), rows) and self.probes[Variation("rows")]
        failure = probe.failure if probe else None
        by_row = failure and failure.wrong and len(failure.wrong.shape) > 1 and failure.wrong.spans[0] == (0, 2)
        return f"the {end} element{' of each row' * bool(by_row)}"

    def _in_dtype(self, dtype: dtypes.DType) -> bool | None:
        cases = [self._case, *[variations.with_plain_values(self._case)] * self._any_values]
        results = (
            self._fails(Variation("dtype", to=dtype.name), self._first(variations.in_dtype(case, dtype)))
            for case in cases
        )
        return next((result for result in results if result is not False), False)

    def _dtypes(self) -> Iterator[str]:
        own = variations.dtypes_of(self._case)
        fails = {dtype: self._in_dtype(dtype) for dtype in dtypes.ALL}
        failing, passing = ([dtype for dtype, result in fails.items() if result is wanted] for wanted in (True, False))
        if len(own) > 1:
            yield f"the failing call mixes {' and '.join(sorted(dtype.name for dtype in own))}"
        elif passing:
            yield f"fails in {dtypes.in_words({*own, *failing})}; passes in {dtypes.in_words(passing)}"
        elif len(failing) > 1:
            yield sentences.ANY_FLOAT if set(failing) <= set(dtypes.FLOATS) else sentences.ANY_DTYPE
        elif self._needs & features.OF_DTYPES:
            yield from sentences.needing(dtypes.in_words(own))

    def _layouts(self) -> Iterator[str]:
        views = [tensor for tensor in self._case.tensors if not tensor.is_plain]
        if not views and (oddities := list(self._oddities())):
            yield from oddities
        elif not views and self._tensor and self._tensor.ndim:
            moved = variations.layouts(1)["offset"].lay_out(self._tensor.array)
            yield from [sentences.CONTIGUOUS] * bool(self._fit(with_tensors(self._case, {self._tensor: moved})))
        for view in dict.fromkeys(views):
            failing, passing = variations.layouts_of(view), ["contiguous"]
            if others := self._in_each_layout(view):
                failing = [name for name, fails in others.items() if fails] or failing
                passing += [name for name, fails in others.items() if fails is False and name not in failing]
            yield f"fails when `{self._name(view)}` is {_either(failing)}, and passes when it is {_either(passing)}"

    def _oddities(self) -> Iterator[str]:
        """A tensor can be contiguous, and still not lie as its copy does."""
        for tensor in dict.fromkeys(tensor for tensor in self._case.tensors if not tensor.is_fresh):
            copied = self._fit(with_tensors(self._case, {tensor: (copy := Tensor.of(tensor.array))}))
            if copied and self._judge(copied).outcome == "passed":
                how = "has an unusual stride on an axis of length 1"
                how = "is the start of a longer storage" if tensor.strides == copy.strides else how
                yield f"fails when `{self._name(tensor)}` {how}, and passes on a copy of it"

    def _in_each_layout(self, view: Tensor) -> dict[str, bool | None]:
        """Each layout in turn, on a matrix of different values, where each can show."""
        case, place = self._case, self._case.tensors.index(view)
        if view.ndim == 1 and view.size:
            case = self._first(variations.with_length(case, view, 0, max(view.size, 2))) or case
            case = self._first(variations.in_rows(case, case.tensors[place])) or case
        case = with_tensors(case, {case.tensors[place]: Tensor.of(case.tensors[place].array)})
        case = variations.with_plain_values(case)
        tensor = case.tensors[place]
        if min(tensor.shape[-2:], default=0) < 2:
            return {}
        layouts = variations.layouts(tensor.ndim).items()
        cases = {name: self._fit(with_tensors(case, {tensor: each.lay_out(tensor.array)})) for name, each in layouts}
        return {name: self._fails(Variation("layout", self._name(view), name), cases[name]) for name in cases}

    def _values(self) -> Iterator[str]:
        if self._needs & OF_VALUES or not self._case.elements:
            return
        cases = (self._fit(variations.with_plain_values(self._case, step)) for step in (1, -1, 22))
        verdicts = [(case, self._judge(case)) for case in cases if case]
        self._any_values = len(verdicts) == 3 and all(self._as_severe(*each) for each in verdicts)
        if self._any_values or any(verdict.outcome == "passed" for _, verdict in verdicts):
            yield sentences.ANY_VALUES if self._any_values else sentences.SOME_VALUES
