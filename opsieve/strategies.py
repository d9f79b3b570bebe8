"""Hypothesis strategies for opsieve's cases. Public: `cases`."""

from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from hypothesis import assume
from hypothesis import strategies as st

from opsieve.backends.declaration import Declaration, contract_of, op_for
from opsieve.backends.kernel import register
from opsieve.cases import Case
from opsieve.errors import UsageError, unknown
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge import floating_point
from opsieve.fuzz.minimize.shrink import HypothesisDraws
from opsieve.reference import disputes

__all__ = ["cases"]

_SIZES = ("small", "mixed")
_STEPS = 127  # Hypothesis draws evenly from ranges up to this long, and favours low numbers in longer ones


class _WeightedDraws(HypothesisDraws):
    def weighted(self, cumulative: Sequence[float]) -> int:
        return bisect(cumulative, self.integer(0, _STEPS - 1) / _STEPS * cumulative[-1])


def cases(
    op: str | Callable[..., Any], *, size: str = "small", **declared: Unpack[Declaration]
) -> st.SearchStrategy[Case]:
    """Valid calls of the op, within a declaration like that of `implements`. See `Case.arguments` and `Case.verify`."""
    known, declared = op_for(op, declared)
    op = (register(known) if known.traced else known).name
    contract = contract_of(known, declared)
    if size not in _SIZES:
        raise unknown("size", size, _SIZES)
    if not contract.takes.suits(known):
        raise UsageError(f"{op} takes none of these dtypes, only {known.dtypes_in_words}")
    stream = Stream(op, [contract], size)
    stream.check_drawable()

    @st.composite
    def drawn(draw: st.DrawFn) -> Case:
        with floating_point.default_mode():
            # Redrawing until a call fits would use up Hypothesis's room for choices, so it gets a seed.
            is_narrow = contract.takes.is_narrow or known.traced or contract.takes.grad
            case = stream.case(draw(st.integers(0, 2**32))) if is_narrow else stream.draw(_WeightedDraws(draw))
        assume(not disputes.kills_torch(case.calls[0]))  # it would take the test process along
        return Case(case.calls)

    return drawn()
