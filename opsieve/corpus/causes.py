"""What tells one fault from another. Files hold the fixed keys of these types, and people read their words."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple, TypeAlias

from opsieve.errors import unknown


class Severity(IntEnum):
    INEXACT = 1  # sloppy rounding or an approximation explains it
    EDGE = 2  # it takes unusual values or an empty tensor, or it is a clean refusal
    WRONG = 3

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @classmethod
    def named(cls, name: str) -> "Severity":
        if name not in (known := {str(severity): severity for severity in cls}):
            raise unknown("severity", name, known)
        return known[name]


class Trait(Enum):
    """Something unusual about a case or its failure. The name is its key, so it must never change."""

    SEVERAL_CALLS = "several calls"
    INVALID = "a call that torch refuses"
    PYTHON_SCALAR = "a Python scalar"
    NEGATIVE_DIM = "a negative dim"
    DIM_LIST = "a list of dims"
    UNUSED_OUTPUT = "an output that gets no gradient"

    INTEGERS = "integers"
    BOOLS = "bools"
    FLOAT64 = "float64"
    HALVES = "16-bit floats"
    FLOAT8 = "8-bit floats"
    UNSIGNED = "uint16, uint32 or uint64"
    MIXED_DTYPES = "mixed dtypes"
    FLOATS = "floats"  # needed only where the same case is right in integers

    INT32_INDICES = "int32 indices"
    NEGATIVE_INDEX = "a negative index"
    MASK_INDEX = "a mask as index"

    BROADCASTING = "broadcasting"
    EMPTY = "an empty tensor"
    ZERO_D = "a 0-d tensor"
    VIEW = "a strided or offset view"
    ALIASED = "aliased arguments"
    RANK_2 = "2 or more axes"
    RANK_3 = "3 or more axes"
    MANY_ELEMENTS = "more than 8 elements"

    NAN = "NaN"
    INFINITY = "infinity"
    LARGE = "large values"
    TINY = "tiny values"
    NEGATIVE = "negative values"
    NEGATIVE_ZERO = "negative zero"
    ZERO_SIGN = "a result of zero, whose sign is wrong"

    FLAKY = "luck: it fails only on some runs"
    STATE = "earlier calls in its process"
    REGRESSION = "a call that did better when a finding like it was accepted"

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def words(self) -> str:
        return self.value


class Topic(Enum):
    KEYWORD = auto()
    CHOICE = auto()  # a keyword, and the string that it is set to
    ROUTE = auto()  # of a compiler
    DTYPE = auto()


class Particular(NamedTuple):
    """A feature that names something."""

    topic: Topic
    name: str
    value: str = ""

    @property
    def key(self) -> str:
        return f"{self.topic.name.lower()}:{self.name}{'=' * bool(self.value)}{self.value}"

    @property
    def words(self) -> str:
        forms = {Topic.KEYWORD: f"the keyword {self.name}", Topic.CHOICE: f"{self.name}={self.value!r}"}
        return forms.get(self.topic, self.name)


Feature: TypeAlias = Trait | Particular
Features: TypeAlias = frozenset[Feature]


def feature_with(key: str) -> Feature:
    topic, _, rest = key.partition(":")
    if rest and topic.upper() in Topic.__members__:
        return Particular(Topic[topic.upper()], *rest.split("=", 1))
    if key.upper() not in Trait.__members__:
        raise unknown("need", key, [trait.key for trait in Trait])
    return Trait[key.upper()]


def in_words(features: Iterable[Feature]) -> list[str]:
    return sorted(feature.words for feature in features)


def plain_kind(kind: str, detail: str = "") -> str:
    """A wrong value that comes and goes is one sort of failure, under whichever name it was seen."""
    return "value" if kind in ("race", "nondeterminism") and not detail else kind


def is_death(kind: str, detail: str) -> bool:
    """Whether the backend's process ended."""
    return kind == "crash" and (detail == "exit" or detail.startswith(("SIG", "signal ")))


@dataclass(frozen=True)
class Cause:
    """How an op fails, how badly, and what a case needs for it to."""

    op: str
    kind: str
    detail: str
    needs: Features
    severity: Severity | None  # None in a finding of format 3 or older
    is_refusal: bool = False

    @property
    def signature(self) -> tuple[str, str]:
        return plain_kind(self.kind, self.detail), self.detail

    def id(self, backend: str) -> str:
        parts = [backend, self.op, self.kind, self.detail, str(self.severity), *sorted(n.key for n in self.needs)]
        return f"{self.op}-{'refusal' if self.is_refusal else self.kind}-{digest(chr(10).join(parts))}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


LARGE, SMALL = 64, 2.0**-10  # the greatest and the least magnitude that is neither of those traits
OF_VALUES: Features = frozenset(
    [Trait.NAN, Trait.INFINITY, Trait.LARGE, Trait.TINY, Trait.NEGATIVE, Trait.NEGATIVE_ZERO]
)
