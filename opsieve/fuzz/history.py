"""For a failure that does not come again alone: finds the earlier calls of its worker that it needs."""

from collections.abc import Callable, Sequence

from opsieve.corpus.entry import Settings
from opsieve.corpus.format import MAX_CALLS
from opsieve.fuzz.verdict import Failure
from opsieve.fuzz.workers.worker import Deadline, Ran, Worker
from opsieve.reference.case import Case

_GROWTH = 8  # of the stretch of history that is tried


def with_history(
    worker: Worker, settings: Settings, before: Ran, case: Case, failure: Failure, until: Deadline
) -> tuple[Case, Failure] | None:
    """The case behind the fewest earlier ones that make it fail in a new process."""
    recent = [(source, index) for source, indices in before for index in indices]

    def fails(earlier: Sequence[Case]) -> bool:
        return not until.passed and failure.is_like(worker.judge_afresh([*earlier, case], settings).failure)

    count, needed = 0, list[Case]()
    while not fails(needed):
        if count >= len(recent) or until.passed:
            return None
        count = max(count * _GROWTH, 1)
        needed = [source.case(index) for source, index in recent[-count:]]
    joined = _joined([*_fewest(needed, fails), case])
    if len(joined.calls) > MAX_CALLS:
        return None
    again = [worker.judge_afresh([joined], settings).failure for _ in range(3)]  # or it was luck
    return (joined, again[0]) if again[0] and all(map(failure.is_like, again)) else None


def _fewest(cases: list[Case], fails: Callable[[Sequence[Case]], bool]) -> list[Case]:
    chunk = len(cases)
    while chunk > 1:
        chunk, start = (chunk + 1) // 2, 0
        while start < len(cases):
            if fails(shorter := cases[:start] + cases[start + chunk :]):
                cases = shorter
            else:
                start += chunk
    return cases


def _joined(cases: Sequence[Case]) -> Case:
    calls = cases[0].calls
    for case in cases[1:]:
        calls += case.shifted(len(calls)).calls
    return Case(calls)
