"""Hands a generated failure to Hypothesis's shrinker, which changes the draws that made it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, configuration, given, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from opsieve.case import Case
from opsieve.fuzz.minimize.search import Search

MAX_CANDIDATES = 200  # the structural reducer is quicker at what is left by then
_BACKEND = "opsieve-recorded"


class HypothesisDraws:
    """The second driver of the samplers."""

    def __init__(self, draw: Callable[[st.SearchStrategy[int]], int]) -> None:
        self._draw = draw

    def integer(self, low: int, high: int) -> int:
        return self._draw(st.integers(low, high))

    def weighted(self, cumulative: Sequence[float]) -> int:
        return self.integer(0, len(cumulative) - 1)


class _Recorded(PrimitiveProvider):
    """Answers Hypothesis with the draws that the fast driver made."""

    lifetime = "test_case"
    record: Sequence[int] = ()

    def __init__(self, data: Any, /) -> None:
        super().__init__(data)
        self._answers = iter(self.record)

    def draw_integer(self, *_: Any, **__: Any) -> int:
        return next(self._answers)

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    draw_boolean = draw_bytes = draw_float = draw_string = _unused


class _StillFails(Exception):
    pass


class _Leave(BaseException):
    """Gets past Hypothesis, which would take an Exception for another failure."""


def shrink(search: Search, draw: Callable[[HypothesisDraws], Case], record: Sequence[int]) -> None:
    """Improves `search`, which starts at the case that `draw` makes of the recorded answers."""
    room, tried = search.best.elements, 0
    AVAILABLE_PROVIDERS[_BACKEND] = type("Recorded", (_Recorded,), {"record": record})
    allowed = search.features

    @settings(
        backend=_BACKEND,
        database=None,
        deadline=None,
        derandomize=True,
        max_examples=2,  # the all-minimal case, then ours
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(st.data())
    def attempt(data: st.DataObject) -> None:
        nonlocal tried
        tried += 1
        candidate = draw(HypothesisDraws(data.draw))
        try:
            fails = candidate.elements <= room and search.test(candidate, allowed)
        except Exception as error:
            raise _Leave from error
        if tried > MAX_CANDIDATES:
            raise _Leave
        if fails:
            raise _StillFails

    try:
        with _scratch_home(), contextlib.suppress(_StillFails):
            attempt()
    except _Leave as left:
        if left.__cause__:
            raise left.__cause__ from None


@contextlib.contextmanager
def _scratch_home() -> Iterator[None]:
    """Keeps Hypothesis from leaving a .hypothesis folder in the user's."""
    before = getattr(configuration, "__hypothesis_home_directory", None)
    with tempfile.TemporaryDirectory() as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(before)
