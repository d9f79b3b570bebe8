"""The judge's process: draws the cases that it is asked for, has the backend's process run them, and judges them."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np

from opsieve.errors import Invalid, Unsupported, UsageError
from opsieve.fuzz import large
from opsieve.fuzz.combinations import combination
from opsieve.fuzz.compare import crash
from opsieve.fuzz.conditions import Conditions
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.judge import Judge
from opsieve.fuzz.prepared import Prepared
from opsieve.fuzz.verdict import Side, Verdict
from opsieve.fuzz.workers import memory
from opsieve.fuzz.workers.board import Board
from opsieve.fuzz.workers.host import HostEnded, RemoteRunner
from opsieve.fuzz.workers.link import Link
from opsieve.fuzz.workers.worker import Hello, Progress, Request, declare_ops
from opsieve.reference.case import Case
from opsieve.reference.oracle import invalidity

_TRIMMED_EVERY = 5.0  # seconds
_LOOK_AHEAD = 64  # cases
_MOST_AHEAD = 2**12  # elements of a case; a larger one gains nothing, and would be held in memory
_SILENCE = 1.0  # seconds, after which progress is told
_COMPILES_A_FAMILY = 3  # a compiler may fix extents that were meant to be symbolic


def serve(connection_descriptor: int, board_descriptor: int, link_descriptor: int) -> None:
    with contextlib.suppress(HostEnded):
        _serve(Connection(connection_descriptor), Board(board_descriptor), Link(link_descriptor))


def _serve(connection: Connection, board: Board, link: Link) -> None:
    np.seterr(all="ignore")
    start = connection.recv()
    os.chdir(start.folder or ".")
    try:
        board.enter(Side.LOADING)
        runner = RemoteRunner(link, start)
        board.enter(Side.REFERENCE)
        loaded = runner.loaded
        declare_ops(start.backend, loaded.declared_ops)
        connection.send(Hello(runner.offers.scopes, loaded.device, loaded.declared_ops, loaded.sources))
    except UsageError as error:
        connection.send(error)
        return

    trimmed = time.monotonic()
    while True:
        if not isinstance(request := connection.recv(), Request):
            board.enter(Side.LOADING)
            connection.send(runner.exchange(request))
            continue
        progress, due = Progress(), time.monotonic() + _SILENCE
        for index, verdict in verdicts(request, runner, board):
            progress.counting(verdict)
            if verdict.is_plain_pass and time.monotonic() < due:
                progress.passed += 1
                progress.tried[verdict.combination] += 1
                board.set_untold(progress.passed, index, progress.elements, progress.unjudged)
            else:
                board.set_untold(0, index, 0, 0)
                connection.send(replace(progress, index=index, verdict=verdict))
                progress, due = Progress(), time.monotonic() + _SILENCE
        connection.send(progress)
        if time.monotonic() > trimmed + _TRIMMED_EVERY:
            memory.trim()
            trimmed = time.monotonic()


def verdicts(request: Request, runner: RemoteRunner, board: Board) -> Iterator[tuple[int, Verdict]]:
    accuracy, most_compiles, runner.limits = request.settings.accuracy, 0, request.settings.limits
    judge = Judge(runner, accuracy, board.enter, board.excuse, memory=request.memory, measures=request.measures)
    judge.supposing = request.supposing
    for index, case, ready in _drawn(request, judge, board):
        board.begin(index)
        # An end before the backend's turn blames nobody, and the case goes to a new worker.
        if runner.is_spent:
            raise EOFError
        if index in (request.source.kin(index).start, request.indices.start):
            most_compiles = runner.compiles + _COMPILES_A_FAMILY
        if runner.compiles < most_compiles:
            yield index, _verdict(request, index, case, ready, judge, board)
        else:
            yield index, Verdict("skipped", reason="its shapes need a compile of their own")


def _drawn(request: Request, judge: Judge, board: Board) -> Iterator[tuple[int, Case | None, Prepared | None]]:
    """A death while looking ahead is put down to the first case. That one runs alone when it is tried again."""
    source, left, length = request.source, request.indices, 1
    is_quick = isinstance(source, Stream) and source.size != "huge" and not source.scopes[0].route
    while left:
        batch, left = left[:length], left[length:]
        board.begin(batch.start)
        cases, ready = _ahead(request, batch, judge) if length > 1 else ({}, {})
        for index in batch:
            yield index, cases.pop(index, None), ready.pop(index, None)
        length = min(4 * length, _LOOK_AHEAD) if is_quick else 1


def _ahead(request: Request, indices: range, judge: Judge) -> tuple[dict[int, Case], dict[int, Prepared]]:
    """Takes several cases through one side at a time, so that its code stays in the processor's caches.

    A case that raises is left out, and raises again in its turn.
    """
    cases, ready = dict[int, Case](), dict[int, Prepared]()
    for index in indices:
        with contextlib.suppress(Exception):
            cases[index] = request.source.case(index)
    small = {i: case.calls[0] for i, case in cases.items() if len(case.calls) == 1 and case.elements <= _MOST_AHEAD}
    for call in small.values():
        with contextlib.suppress(Exception):
            for tensor in call.tensors:
                tensor.storage.data  # noqa: B018 - fills it
    for index, call in small.items():
        with contextlib.suppress(Exception):
            ready[index] = judge.prepare(call)
    for work in ready.values():
        judge.enter(Side.TORCH)
        work.opinion  # noqa: B018 - asks for it
    return cases, ready


def _verdict(
    request: Request, index: int, case: Case | None, ready: Prepared | None, judge: Judge, board: Board
) -> Verdict:
    source = request.source
    stream = source if isinstance(source, Stream) else None
    judge.conditions = Conditions(index if stream else None, request.alignment)
    try:
        case = case or source.case(index)
        if not ready and any(map(large.is_large, case.calls)):
            board.set_large(case.elements)
        verdict = _on_routes(judge, case, ready, source.route(index), request.settings.invalid, board)
        verdict.combination = combination(case)
        return verdict
    except Unsupported as reason:
        return Verdict("unsupported", reason=str(reason))
    except Exception as error:  # not the backend's, so it must not be blamed
        if isinstance(error, MemoryError) or (isinstance(error, Invalid) and stream and stream.size == "huge"):
            return Verdict("skipped", reason=str(error))
        return Verdict("undecided", disputed=True, unlisted=f"the reference raised {crash(error).message}")


def _on_routes(
    judge: Judge, case: Case, ready: Prepared | None, wanted: str, may_be_invalid: bool, board: Board
) -> Verdict:
    reason, ended = may_be_invalid and not ready and invalidity(case), []
    for route in judge.runner.offers.routes_for(case.calls[-1].op, wanted):
        if route:
            board.set_route(route)
            judge = replace(judge, route=route)
        verdict = judge.refusal(case, reason) if reason else judge.verdict(case, ready)
        if verdict.failure:
            return replace(verdict, failure=replace(verdict.failure, route=route))
        ended.append(verdict)
    return next((verdict for verdict in ended if verdict.outcome != "unsupported"), verdict)
