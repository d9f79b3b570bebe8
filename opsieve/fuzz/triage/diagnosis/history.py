"""For a failure that does not come again alone: finds the earlier calls of its worker that it needs."""

from collections.abc import Callable, Sequence

from opsieve.case import Call, Case
from opsieve.corpus.entry import Settings
from opsieve.corpus.format import MAX_CALLS
from opsieve.fuzz.execute.executor import Deadline, Executor, Ran, Request
from opsieve.fuzz.judge.verdict import Failure

HANG = 1.0  # seconds after which a candidate is taken to hang; the result is confirmed in full
_GROWTH = 8  # of the stretch of history that is tried


def hangs_again(executor: Executor, settings: Settings, ran: Ran, until: Deadline) -> int:
    """Runs these cases in a new process. Gives how many it took to hang, or zero if none did."""
    executor.stop()
    count = 0
    for source, indices in ran:
        if until.passed:
            break
        for progress in executor.run(Request(source, indices, settings)):
            count += progress.passed + bool(progress.verdict)
            if progress.verdict and (failure := progress.verdict.failure) and failure.kind == "timeout":
                return count
    return 0


def with_history(
    executor: Executor, settings: Settings, before: Ran, case: Case, failure: Failure, until: Deadline
) -> tuple[Case, Failure] | None:
    """The case behind the fewest earlier ones that make it fail in a new process."""
    recent = [(source, index) for source, indices in before for index in indices]

    def fails(earlier: Sequence[Case]) -> bool:
        if until.passed:
            return False
        if failure.kind == "timeout":  # as one case, since a hang may come before the last call and end the process
            verdict = executor.judge_afresh([_joined([*earlier, case])], settings, min(executor.timeout, HANG))
            return failure.is_like(verdict.failure)
        return failure.is_like(executor.judge_afresh([*earlier, case], settings).failure)

    count, needed = 0, list[Case]()
    while not fails(needed):
        if count >= len(recent) or until.passed:
            return None
        count = max(count * _GROWTH, 1)
        needed = [source.case(index) for source, index in recent[-count:]]
    joined = _joined([*_fewest(needed, fails), case])
    if len(joined.calls) > MAX_CALLS:
        return None
    runs = 1 if failure.is_slow else 3  # or it was luck
    again = [executor.judge_afresh([joined], settings).failure for _ in range(runs)]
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
    calls = list[Call]()
    for case in cases:
        calls += case.shifted(len(calls)).calls
    return Case(tuple(calls))
