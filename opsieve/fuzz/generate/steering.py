"""Brings the axes that a kernel pins by argument to their declared lengths, with any op's sampler.

A sampler derives its tensors from the numbers that it asks for. Steering runs it again on the same draws with one
number changed, and keeps the change if the pinned axes come nearer. Each answer is one that the sampler allowed, so
each call is valid.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

from opsieve.backends.contract import Constraints, Extents
from opsieve.case import Call, Shape, Tensor, leaves
from opsieve.case.dtypes import DType, Scalar
from opsieve.errors import Invalid, Unsupported
from opsieve.fuzz.generate.draws import Draws, RandomDraws
from opsieve.fuzz.generate.generator import Generator
from opsieve.fuzz.generate.sizes import MOST, snapped
from opsieve.reference.op import Op
from opsieve.reference.sampler import ANY, Domain
from opsieve.reference.shapes import MAX_ELEMENTS

T = TypeVar("T")

_RUNS = 3000  # of the sampler, for one case
_LARGEST = 2 * MAX_ELEMENTS  # that pins may force


class Question(NamedTuple):
    """Names a number that the sampler asks for, alike in every run."""

    kind: str  # "extent", "integer" or "choice"
    turn: object
    axis: int = 0


Numbers = Mapping[Question, int]


class _TooLarge(Exception):
    """Stops a run before it makes a tensor past its room."""

    def __init__(self, asked: Numbers) -> None:
        self.asked = asked


class _Replay(Generator):
    """One run of a sampler, which gives the `known` answers where they are valid, and draws the others."""

    def __init__(self, seed: str, known: Numbers, room: int, *args: Any, **keywords: Any) -> None:
        self._seed, self._known, self._room = seed, known, room
        self._turns, self._place, self._stream = Counter[str](), "", RandomDraws(seed)
        super().__init__(self._stream, *args, **keywords)
        self._values = self._own or RandomDraws(f"{seed} values")  # so that no shape depends on how they are drawn
        self.rank = 0  # the least for a shape, where the sampler allows it
        self.is_final = False
        self.answers: dict[Question, int] = {}
        self.load = 0  # the most elements that the sampler has planned for one tensor

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        turn = self._restart("before a shape")
        drawn = super().shape(min(max(min_rank, self.rank), max_rank), max_rank, least=least, beside=beside)
        self._restart("after a shape")
        asked = [Question("extent", turn, axis) for axis in range(len(drawn))]
        shape = tuple(max(self._known.get(question, n), least) for question, n in zip(asked, drawn, strict=True))
        self.answers.update(zip(asked, shape, strict=True))
        self._plan(shape, beside)
        return shape

    def integer(self, low: int, high: int) -> int:
        drawn = super().integer(low, high)
        question = Question("integer", self._restart("after an integer"))
        self.answers[question] = min(max(self._known.get(question, drawn), low), high)
        return self.answers[question]

    def choice(self, options: Sequence[T]) -> T:
        if type(drawn := super().choice(options)) is not int:
            return drawn
        question = Question("choice", (self._place, len(self._stream.record)))
        known = self._known.get(question, number := cast(int, drawn))
        self.answers[question] = known if any(type(n) is int and n == known for n in options) else number
        return cast(T, self.answers[question])

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        self._plan(shape)
        tensor = super().tensor(shape, dtype, domain)
        self._restart("after a tensor")
        return tensor

    def _echo(self) -> Scalar | None:
        """An echo fills its source, which would take most of a draft's time."""
        return super()._echo() if self.is_final else None

    def _plan(self, shape: Shape, beside: int = 1) -> None:
        self.load = max(self.load, math.prod(extent or 1 for extent in shape) * beside)
        if self.load > self._room:
            raise _TooLarge(self.answers)

    def _restart(self, place: str) -> int:
        """Other numbers take more draws or fewer. Starting afresh keeps that from shifting all the later ones."""
        self._turns[place] += 1
        self._place = f"{place} {self._turns[place]}"
        self._draws = self._stream = RandomDraws(f"{self._seed} {self._place}")
        return self._turns[place]


class _Draft(NamedTuple):
    call: Call
    answers: Numbers
    held: Numbers  # those that steering chose
    load: int


class Steering:
    """The attempts at one call."""

    def __init__(self, draws: Draws, op: Op, takes: Constraints, options: Mapping[str, Any]) -> None:
        """`options` are for the generator."""
        self._op, self._takes, self._options = op, takes, options
        self._seed, self._runs = draws.integer(0, 2**32 - 1), 0
        # Leaving a pinned argument out is the easiest way to fit, so half of the cases insist on one.
        names = pinned_arguments(takes)
        self._wanted = takes.present.intersection(names)
        if names and draws.integer(0, 1):
            self._wanted |= {names[draws.integer(0, len(names) - 1)]}
        self._unpinned = replace(takes, extents=(), present=takes.present | self._wanted)

    @property
    def is_spent(self) -> bool:
        return self._runs >= _RUNS

    def call(self, size: str, attempt: int) -> Call:
        """A call as near to the pins as this attempt gets. Raises Unsupported if it lacks a wanted tensor."""
        self._size, self._attempt = size, attempt
        # A later pin must not undo an earlier one. Which order can work depends on the sampler, so both are tried.
        self._pins = self._takes.extents[:: -1 if attempt // 2 % 2 else 1]
        draft = self._run({}, {}, _LARGEST)
        if lacking := self._lacking(draft.call):
            raise Unsupported(f"extents of {lacking}")
        if set(self._takes.broken(self._op, draft.call)) - {"extents", "out"}:
            return draft.call  # no length mends that
        aims = self._aims(draft.call)
        while 0 < sum(distance := self._distance(draft.call, aims)) < math.inf:
            nearer = (other for other in self._changed(draft, aims) if self._distance(other.call, aims) < distance)
            if not (found := next(nearer, None)):
                break
            draft = found
        return draft.call if any(distance) else self._run(draft.answers, {}, _LARGEST, is_final=True).call

    def _lacking(self, call: Call) -> str:
        given = {name for name, leaf in call.leaves() if isinstance(leaf, Tensor)}
        return min(self._wanted - given, default="")

    def _misses(self, call: Call) -> Iterator[tuple[Extents, Shape]]:
        """Each pin with the shape of each tensor that is off it."""
        for pin in self._pins:
            for name in [pin.argument] if pin.argument else self._op.main:
                for leaf in leaves(call.args.get(name)):
                    if isinstance(leaf, Tensor) and (leaf.ndim < -pin.axis or leaf.shape[pin.axis] not in pin.allowed):
                        yield pin, leaf.shape

    def _aims(self, call: Call) -> dict[Extents, int]:
        """For each pin, the allowed length that a main tensor's axis would be snapped to."""
        drawn = {pin: shape[pin.axis] for pin, shape in self._misses(call) if len(shape) >= -pin.axis}
        aims = {}
        for pin in self._takes.extents:
            least = math.prod(other.allowed[0] for other in self._takes.extents if other.argument == pin.argument)
            room = max(MOST[self._size], 3 * least) * pin.allowed[0] // least
            (aims[pin],) = snapped((drawn.get(pin, 1),), {0: pin.allowed}, room)
        return aims

    def _distance(self, call: Call, aims: Mapping[Extents, int]) -> list[float]:
        """From each pin in turn, as a ratio."""
        misses = list(self._misses(call))
        if self._lacking(call) or any(len(shape) < -pin.axis for pin, shape in misses):
            return [math.inf]
        gaps = [(pin, abs(math.log((shape[pin.axis] or 0.5) / aims[pin]))) for pin, shape in misses]
        return [sum(gap for missed, gap in gaps if missed == pin) for pin in self._pins]

    def _changed(self, draft: _Draft, aims: Mapping[Extents, int]) -> Iterator[_Draft]:
        """The draft with one number changed, for the first pin that it misses."""
        pin, shape = next(self._misses(draft.call))
        # A new attempt is usually quicker than the unlikely guesses, so only later attempts get to those.
        for question, answer in islice(_guesses(draft.answers, shape[pin.axis], aims[pin]), 6 + self._attempt):
            if self.is_spent:
                return
            with contextlib.suppress(_TooLarge, Invalid):
                yield self._trimmed(draft, {**draft.held, question: answer})

    def _trimmed(self, draft: _Draft, held: Numbers) -> _Draft:
        """Halves the free extents until the call fits its size, or three times what the held ones force."""
        # Integers are drawn again, so that they spread over the ranges that the new extents give them.
        kept = {question: answer for question, answer in draft.answers.items() if question.kind != "integer"}
        free = [question for question in kept if question.kind == "extent" and question not in held]
        with contextlib.suppress(_TooLarge):
            return self._run(kept, held, max(MOST[self._size], draft.load))
        room = max(MOST[self._size], 3 * self._run(kept | dict.fromkeys(free, 1), held, _LARGEST).load)
        while True:
            try:
                return self._run(kept, held, room)
            except _TooLarge as error:
                if not (long := [question for question in free if question in error.asked and kept[question] > 1]):
                    raise
                kept[max(long, key=kept.__getitem__)] //= 2

    def _run(self, kept: Numbers, held: Numbers, room: int, is_final: bool = False) -> _Draft:
        self._runs += 1
        arguments = self._op, self._unpinned, self._size, self._attempt
        replay = _Replay(f"{self._seed} {self._attempt}", {**kept, **held}, room, *arguments, **self._options)
        # High ranks are rare, so every other attempt asks for the axes that the pins need.
        replay.rank = self._attempt % 2 * max(-pin.axis for pin in self._takes.extents)
        replay.is_final = is_final
        return _Draft(self._takes.with_fixed(self._op, replay.call()), replay.answers, held, replay.load)


def pinned_arguments(takes: Constraints) -> list[str]:
    """Those that have extents of their own, and that a call is free to give."""
    return sorted({pin.argument for pin in takes.extents} - {"", *takes.absent, *dict(takes.fixed)})


def _guesses(answers: Numbers, length: int, aim: int) -> Iterator[tuple[Question, int]]:
    """Changes that would take an axis from `length` to `aim`, the likeliest first."""
    numbers = answers.items()
    guesses = [
        *((question, aim) for question, n in numbers if n == length),  # the axis is that number
        *((question, aim**2) for question, n in numbers if n > 15 and math.isqrt(n) == length),  # or its root
        *(
            (question, n * aim // length) for question, n in numbers if length and n * aim % length == 0
        ),  # or a multiple
        *((question, n + aim - length) for question, n in numbers),  # or a sum
        *((question, n * aim // length) for question, n in numbers if length),  # or it grows with it somehow
    ]
    return (guess for guess in dict.fromkeys(guesses) if 0 < guess[1] != answers[guess[0]])
