"""Whether a failure could come from a cause that is already known."""

from dataclasses import dataclass

from opsieve.corpus.entry import Cause, Facts, Finding
from opsieve.fuzz import traits, variations
from opsieve.fuzz.diagnose import Diagnosis
from opsieve.fuzz.verdict import Failure
from opsieve.reference.case import Case
from opsieve.reference.dtypes import is_float


@dataclass(frozen=True)
class Known:
    cause: Cause
    complete: bool  # whether its needs are
    facts: Facts

    @classmethod
    def of(cls, finding: Finding) -> "Known":
        return cls(finding.cause, finding.minimized, finding.facts or Facts())

    def spares(self, case: Case) -> bool:
        """Whether it leaves the case's dtype alone. A bool, or a result's dtype, is too often right by chance."""
        reliable = self.facts.any_values and self.cause.kind != "dtype"
        return reliable and sole_dtype(case) in self.facts.passes - {"bool"}

    def rules_out(self, case: Case, failure: Failure) -> bool:
        """Whether the failure lies where this cause is known to do no harm."""
        if self.spares(case) or (traits.FLOATS in self.cause.needs and not traits.has_floats(case)):
            return True
        end, wrong = self.facts.only_at, failure.wrong
        return bool(end and wrong and wrong.shape and not wrong.axes_ending(end))

    def explains(self, case: Case, failure: Failure, found: frozenset[str]) -> bool:
        """Whether the failure could come from this cause. One whose needs are unknown could give any of its sort."""
        has_needs = not self.complete or self.cause.needs <= found
        return self.cause.sort == failure.sort and has_needs and not self.rules_out(case, failure)

    def covers(self, new: Diagnosis) -> bool:
        """Minimizing can get stuck with a trait to spare, so needing more than a distinctive cause is no new one."""
        named = {sole_dtype(new.case)} - traits.DTYPE_TRAITS  # among the needs only to set a twin apart
        needs, others = (cause.needs - named for cause in (self.cause, new.cause))
        alike = needs == others or (traits.is_distinctive(needs) and needs < others)
        apart = self.spares(new.case) if needs == others else self.rules_out(new.case, new.failure)
        return self.cause.sort == new.cause.sort and alike and not apart


def sole_dtype(case: Case) -> str:
    """The name of the dtype that the case computes in, if there can be no other."""
    if len(used := variations.dtypes_of(case)) != 1:
        return ""
    dtype = used.pop()
    has_float_scalar = any(type(leaf) is float for call in case.calls for _, leaf in call.leaves())
    turns_float = not is_float(dtype) and (has_float_scalar or traits.has_floats(case))
    return "" if turns_float else dtype.name
