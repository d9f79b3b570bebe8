"""Whether a failure could come from a cause that is already known."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from opsieve.case import Case
from opsieve.case.dtypes import BOOL, DType, is_float
from opsieve.corpus.causes import Cause, Features, Severity, Trait
from opsieve.corpus.entry import Entry, Facts, Variation
from opsieve.fuzz.judge.verdict import Failure
from opsieve.fuzz.triage import features, variations
from opsieve.fuzz.triage.severity import is_ordinary, severity


@dataclass(frozen=True)
class Symptom:
    """A case, and how it failed."""

    case: Case
    failure: Failure
    is_regression: bool = field(default=False, kw_only=True)  # whether it is known to have done better once

    @cached_property
    def features(self) -> Features:
        found = features.of_failure(self.case, self.failure)
        return found | {Trait.REGRESSION} if self.is_regression else found

    def has(self, needs: Features) -> bool:
        """Most needs take an evaluation of the reference to tell, but a shape and floats do not."""
        has_floats = any(is_float(tensor.dtype) for tensor in self.case.tensors)
        plain = features.of_shape(self.case) | ({Trait.FLOATS} if has_floats else set())
        return needs <= plain or needs <= self.features

    @cached_property
    def severity(self) -> Severity:
        return severity(self.case, self.failure)

    @property
    def size(self) -> int:
        """The elements of its largest tensor, the wrong output among them."""
        output = math.prod(self.failure.wrong.shape) if self.failure.wrong else 0
        return max([output, *(tensor.size for tensor in self.case.tensors)])

    @property
    def priority(self) -> tuple[float, ...]:
        """Lowest for the worst and the most ordinary. Of small errors, the largest may be a gross one in disguise."""
        error = self.failure.error
        size = error.relative if error and self.severity == Severity.INEXACT else 0
        return -self.severity, not is_ordinary(self.case), -size, len(self.features), self.case.elements


@dataclass(frozen=True)
class Known:
    cause: Cause
    complete: bool  # whether its needs are
    facts: Facts
    least_size: int = 0  # of a case that it can make fail
    most_error: float = math.inf  # relative, where it is known to make small errors of one size

    @classmethod
    def of(cls, entry: Entry, most_error: float = math.inf) -> Self:
        finding = entry.finding
        assert finding
        facts, tensor, least = finding.facts or Facts(), variations.subject(entry.case), 0
        if finding.minimized and facts.any_values and tensor and tensor.size > 8:
            # With several long axes, the minimizer may have missed a smaller shape.
            least = tensor.size if tensor.size in tensor.shape else tensor.size // 2
        return cls(finding.cause, finding.minimized, facts, least, most_error)

    def explains(self, symptom: Symptom) -> bool:
        """Whether the failure could come from this cause. One whose needs are unknown could give any like its own."""
        return (
            self.cause.signature == symptom.failure.signature
            and self._reaches(symptom.severity)
            and (not self.complete or symptom.has(self.cause.needs))
            and not self.rules_out(symptom)
        )

    def covers(self, cause: Cause, symptom: Symptom) -> bool:
        """For a minimized failure. Minimizing can get stuck, so needing more than a distinctive cause is no new one."""
        dtype = sole_dtype(symptom.case)  # among the needs only to set a twin apart
        named = set() if dtype is None else {features.of_dtype(dtype)} - features.OF_DTYPES
        needs, others = self.cause.needs - named, cause.needs - named
        alike = needs == others or (features.is_distinctive(needs) and needs < others)
        apart = self._is_past(symptom) or (self.spares(symptom.case) if needs == others else self.rules_out(symptom))
        is_one_kind = self.cause.signature == cause.signature and Trait.REGRESSION not in needs ^ others
        return is_one_kind and self._reaches(cause.severity or Severity.WRONG) and alike and not apart

    def spares(self, case: Case) -> bool:
        """Whether it leaves the case's dtype alone. A bool, or a result's dtype, is too often right by chance."""
        if not self.facts.any_values or self.cause.kind == "dtype" or (dtype := sole_dtype(case)) is None:
            return False
        return dtype != BOOL and Variation("dtype", to=dtype.name) in self.facts.passes

    def rules_out(self, symptom: Symptom) -> bool:
        """Whether the failure lies where this cause is known to do no harm, or less."""
        if self.spares(symptom.case) or self._is_past(symptom):
            return True
        if not symptom.has(self.cause.needs & {Trait.FLOATS}):
            return True
        end, wrong = self.facts.only_at, symptom.failure.wrong
        return bool(end and wrong and wrong.shape and not wrong.axes_ending(end))

    def _is_past(self, symptom: Symptom) -> bool:
        error = symptom.failure.error
        is_greater = error and error.relative > self.most_error and is_ordinary(symptom.case)
        return bool(is_greater) or symptom.size < self.least_size

    def _reaches(self, other: Severity) -> bool:
        """A gross fault makes small errors too, on some values. A small one never makes gross errors."""
        own = self.cause.severity or Severity.WRONG
        is_broad = own == Severity.WRONG or features.is_distinctive(self.cause.needs)
        return own == other or (own > other and is_broad)


def sole_dtype(case: Case) -> DType | None:
    """The dtype that the case computes in, if there can be no other."""
    if len(used := variations.dtypes_of(case)) != 1:
        return None
    dtype = used.pop()
    has_float_scalar = any(type(leaf) is float for call in case.calls for _, leaf in call.leaves())
    turns_float = not is_float(dtype) and (has_float_scalar or features.has_floats(case))
    return None if turns_float else dtype
