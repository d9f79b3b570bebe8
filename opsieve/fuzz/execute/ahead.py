"""Prepares small cases ahead of their turn, in batches, while the backend runs the batch before.

A batch goes through one side at a time, which keeps that side's code in the processor's caches.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from opsieve.case import Case
from opsieve.fuzz.execute.executor import Request
from opsieve.fuzz.execute.heartbeat import Heartbeat
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import Judge
from opsieve.fuzz.judge.prepared import Prepared
from opsieve.fuzz.judge.runner import Job
from opsieve.fuzz.judge.verdict import Side

_FIRST_BATCH, _LARGEST_BATCH = 4, 48  # cases
_MOST_AHEAD = 2**12  # elements of a case; a larger one gains little, and would be held in memory


class Drawn(NamedTuple):
    """A case, with as much as could be done before its turn."""

    number: int
    case: Case | None = None
    ready: Prepared | None = None
    job: Job | None = None  # the first that the backend will be given for it


def drawn(request: Request, judge: Judge, heartbeat: Heartbeat) -> Iterator[Drawn]:
    """The first case runs alone, so that one which ended a worker is found out when it is tried again."""
    source, indices = request.source, request.indices
    if not isinstance(source, Stream) or source.size == "huge" or source.contracts[0].called.route:
        yield from map(Drawn, indices)
        return
    yield from map(Drawn, indices[:1])
    batches = _batches(source, indices[1:], judge, heartbeat)
    following = next(batches, [])
    while batch := following:
        heartbeat.begin()
        judge.runner.expect({each.number: each.job for each in batch if each.job})
        following = next(batches, [])
        yield from batch


def _batches(stream: Stream, left: range, judge: Judge, heartbeat: Heartbeat) -> Iterator[list[Drawn]]:
    """A case without a job ends its batch, so that the backend still meets the cases in their order."""
    length = _FIRST_BATCH
    while left:
        heartbeat.begin()
        batch: list[Drawn] = []
        for each in _prepared(stream, left[:length], judge):
            batch.append(each)
            if not each.job:
                yield batch
                batch = []
        yield from [batch] * bool(batch)
        left, length = left[length:], min(4 * length, _LARGEST_BATCH)


def _prepared(stream: Stream, indices: range, judge: Judge) -> list[Drawn]:
    """A step that raises is left out, and raises again in the case's turn."""
    cases, ready = dict[int, Case](), dict[int, Prepared]()
    for index in indices:
        with contextlib.suppress(Exception):
            cases[index] = stream.case(index)
    small = {i: case.calls[0] for i, case in cases.items() if len(case.calls) == 1 and case.elements <= _MOST_AHEAD}
    for call in small.values():
        with contextlib.suppress(Exception):
            for tensor in call.tensors:
                tensor.storage.data  # noqa: B018 - fills it
    for index, call in small.items():
        with contextlib.suppress(Exception):
            ready[index] = judge.prepare(call)
    judge.enter(Side.TORCH)
    jobs = {index: judge.first_job(work, index) for index, work in ready.items()}
    return [Drawn(index, cases.get(index), ready.get(index), jobs.get(index)) for index in indices]
