"""Runs a backend on a fixed list of generated calls of one op, and marks how it did on each.

A survey shows which of an op's failures is the worst. It is stored with a finding, so that an acceptance can
later tell the calls that failed then from those that have failed since.
"""

import math
import statistics
import string
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opsieve.backends.contract import Contract
from opsieve.case import Tensor
from opsieve.corpus.causes import Severity, digest
from opsieve.corpus.entry import Settings, Survey
from opsieve.errors import Unsupported
from opsieve.fuzz.execute.executor import Executor, Ran, Request
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.triage.causes import Symptom
from opsieve.reference import ops

CALLS, _TRACED_CALLS = 400, 200  # a reference in torch takes longer to judge by
PASSED, UNJUDGED = "..", "--"

_SEED = 0
_MOST_SECONDS, _MOST_DEATHS = 10.0, 12
_TIMEOUT = 5.0  # seconds for one call
_REPEATED = 12  # failures, to see whether the backend answers alike every time
_DIGITS = string.digits + string.ascii_lowercase
_LEAST_SAMPLE, _MARGIN = 20, 256  # small errors of one size, and how much larger another of their kind may be


@dataclass(frozen=True)
class Origin(Symptom):
    """A failure as a job met it."""

    stream: Stream
    index: int
    before: Ran


class Mark(NamedTuple):
    """How a call failed. Each step of `size` is a factor of four, and each of `spread` a factor of two."""

    severity: int
    size: int = 0  # of the error
    spread: int = 0  # of the number of wrong elements

    def __str__(self) -> str:
        first = {Severity.INEXACT: string.ascii_lowercase, Severity.EDGE: "E", Severity.WRONG: string.digits}
        return first[Severity(self.severity)][self.size] + _DIGITS[self.spread]

    @classmethod
    def of(cls, symptom: Symptom) -> "Mark":
        if not (error := symptom.failure.error) or symptom.failure.kind != "value":
            return cls(symptom.severity, 9 * (symptom.severity == Severity.WRONG))
        top = {Severity.INEXACT: 25, Severity.EDGE: 0, Severity.WRONG: 9}[symptom.severity]  # for all of the value
        size = top + math.log(min(max(error.relative, 1e-30), 1), 4)
        return cls(symptom.severity, max(math.ceil(size), 0), error.elements.bit_length())

    @classmethod
    def read(cls, text: str) -> "Mark":
        """A pass is milder than any failure. A call that was not judged cannot be found to have got worse."""
        if text in (PASSED, UNJUDGED):
            return cls(0 if text == PASSED else Severity.WRONG + 1)
        first, spread = text[0], _DIGITS.index(text[1])
        if first.islower():
            return cls(Severity.INEXACT, string.ascii_lowercase.index(first), spread)
        return cls(Severity.EDGE, 0, spread) if first == "E" else cls(Severity.WRONG, int(first), spread)

    def is_worse_than(self, other: "Mark") -> bool:
        if self.severity != other.severity:
            return self.severity > other.severity
        return self.size > other.size + 1 or self.spread > other.spread + 1


@dataclass
class Surveyed:
    """A survey that has just been taken."""

    stream: Stream
    marks: list[str] = field(default_factory=list)
    failures: list[Origin] = field(default_factory=list)
    is_steady: bool = True  # false if an answer differs between runs, so that a pass may be luck
    _texts: list[str] = field(default_factory=list)

    @property
    def stored(self) -> Survey | None:
        count = len(self.marks)
        return Survey(self.stream.size, self.digest(count), tuple(self.marks)) if count and self.is_steady else None

    def digest(self, count: int) -> str:
        """Of the first calls."""
        self._texts += [_text(self.stream, index) for index in range(len(self._texts), count)]
        return digest("".join(self._texts[:count]))


def is_possible(contracts: Sequence[Contract], settings: Settings) -> bool:
    """Not on a compiler or in the sanitizer, where hundreds of calls take too long."""
    return not (settings.sanitize or contracts[0].called.route)


def take(executor: Executor, op: str, size: str, settings: Settings) -> Surveyed:
    """It ends early where the backend hangs, keeps dying or is slow."""
    taken = Surveyed(stream := Stream(op, executor.contracts[op], size, _SEED, grad=settings.grad))
    until, deaths = time.monotonic() + _MOST_SECONDS, 0
    indices = range(_TRACED_CALLS if ops.named(op).traced else CALLS)
    for progress in executor.run(Request(stream, indices, settings, min(executor.timeout, _TIMEOUT))):
        taken.marks += [PASSED] * progress.passed
        if not (verdict := progress.verdict):
            continue
        if not (failure := verdict.failure):
            taken.marks.append(PASSED if verdict.outcome == "passed" else UNJUDGED)
        elif not failure.is_slow:
            origin = Origin(stream.case(progress.index), failure, stream, progress.index, progress.before)
            taken.failures.append(origin)
            taken.marks.append(str(Mark.of(origin)))
            deaths += failure.is_death
        if (failure and failure.is_slow) or deaths >= _MOST_DEATHS or time.monotonic() > until:
            break
        began = time.monotonic()
        taken.digest(len(taken.marks))  # it draws each call again, which costs no time while the worker is busy
        until += time.monotonic() - began
    executor.stop()  # it may be in the middle of the list, and the repeats need a new process
    values = [origin for origin in taken.failures if origin.failure.kind == "value"][: -_REPEATED - 1 : -1]
    repeats = ((origin.failure, executor.judge(origin.case, settings).failure) for origin in values)
    taken.is_steady = all(again and (again.kind != "value" or again.error == first.error) for first, again in repeats)
    return taken


def most_error(survey: Survey | None) -> float:
    """A limit on the small errors of a backend, if its survey shows them all to be of one size."""
    sizes = [mark.size for mark in map(Mark.read, survey.marks if survey else ()) if mark.severity == Severity.INEXACT]
    if len(sizes) < _LEAST_SAMPLE or max(sizes) > statistics.median(sizes) + 1:
        return math.inf
    return float(_MARGIN * 4.0 ** (max(sizes) - 25))


def _text(stream: Stream, index: int) -> str:
    def plain(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        contents = leaf.storage.recipe or zlib.crc32(leaf.storage.data.tobytes())
        return [leaf.dtype.name, leaf.shape, leaf.strides, leaf.offset, contents]

    if index < len(ops.named(stream.op).examples):
        return ""  # its values may be random
    try:
        return repr(stream.case(index).calls[0].mapped_args(plain))
    except Unsupported:
        return ""
