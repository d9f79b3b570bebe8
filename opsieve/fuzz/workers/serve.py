"""The inside of a worker: loads one backend, then judges the cases that it is asked for."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection

from opsieve.backends import compiling
from opsieve.backends.compilers.route import Route
from opsieve.backends.kernel import Backend
from opsieve.backends.loading import load
from opsieve.backends.opencl import sanitizer
from opsieve.backends.opencl.limits import use_limits
from opsieve.backends.parcel import by_value
from opsieve.errors import Invalid, Unsupported, UsageError
from opsieve.fuzz import large
from opsieve.fuzz.combinations import combination
from opsieve.fuzz.compare import crash
from opsieve.fuzz.conditions import Conditions
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.groundwork import Groundwork, ahead
from opsieve.fuzz.judge import Judge
from opsieve.fuzz.verdict import Verdict
from opsieve.fuzz.workers import memory
from opsieve.fuzz.workers.board import Board
from opsieve.fuzz.workers.worker import Progress, Request
from opsieve.reference.case import Case
from opsieve.reference.op import CATALOGUE, OPS
from opsieve.reference.oracle import invalidity

_TRIMMED_EVERY = 5.0  # seconds
_LOOK_AHEAD = 64  # cases
_SILENCE = 1.0  # seconds, after which progress is told
_COMPILES_A_FAMILY = 3  # a compiler may fix extents that were meant to be symbolic


def serve(connection_descriptor: int, board_descriptor: int) -> None:
    connection, board = Connection(connection_descriptor), Board(board_descriptor)
    compiling.listeners.append(board.set_stage)
    spec, sanitize, folder = connection.recv()
    os.chdir(folder or ".")
    try:
        if sanitize:
            sanitizer.use_sanitizer()
        backend, device = load(spec)
        connection.send((backend.scopes, device, _declared_ops()))
    except UsageError as error:
        connection.send(error)
        return

    trimmed = time.monotonic()
    while True:
        request: Request | Callable[[Backend], object] = connection.recv()
        if not isinstance(request, Request):
            connection.send(_answer(request, backend))
            continue
        use_limits(request.settings.limits)
        progress, due = Progress(), time.monotonic() + _SILENCE
        for index, verdict in verdicts(request, backend, board):
            progress.counting(verdict)
            if verdict.is_plain_pass and time.monotonic() < due:
                progress.passed += 1
                progress.tried[verdict.combination] += 1
            else:
                connection.send(replace(progress, index=index, verdict=verdict))
                progress, due = Progress(), time.monotonic() + _SILENCE
        connection.send(progress)
        if time.monotonic() > trimmed + _TRIMMED_EVERY:
            memory.trim()
            trimmed = time.monotonic()


def verdicts(request: Request, backend: Backend, board: Board) -> Iterator[tuple[int, Verdict]]:
    most_compiles = 0
    for index, case, laid in _drawn(request, backend, board):
        board.begin(index)
        # An end before the backend's turn blames nobody, and the case goes to a new worker.
        if sanitizer.is_spent() or not backend.still_works():
            raise EOFError
        if index in (request.source.kin(index).start, request.indices.start):
            most_compiles = Route.compiles + _COMPILES_A_FAMILY
        if Route.compiles < most_compiles:
            verdict = _verdict(request, index, case, laid, backend, board)
        else:
            verdict = Verdict("skipped", reason="its shapes need a compile of their own")
        backend.has_crashed = verdict.failure is not None and verdict.failure.kind == "crash"
        yield index, verdict


def _drawn(request: Request, backend: Backend, board: Board) -> Iterator[tuple[int, Case | None, Groundwork | None]]:
    """A death while looking ahead is put down to the first case. That one runs alone when it is tried again."""
    source, left, length = request.source, request.indices, 1
    is_quick = isinstance(source, Stream) and source.size != "huge" and not source.scopes[0].route
    while left:
        batch, left = left[:length], left[length:]
        board.begin(batch.start)
        relaxed = request.settings.accuracy == "relaxed"
        ready = ahead(source.case, batch, backend, relaxed, board.enter) if length > 1 else {}
        for index in batch:
            case, laid = ready.pop(index, (None, None))
            yield index, case, laid
        length = min(4 * length, _LOOK_AHEAD) if is_quick else 1


def _answer(question: Callable[[Backend], object], backend: Backend) -> object:
    try:
        return question(backend)
    except (UsageError, Unsupported) as error:
        return UsageError(str(error))


def _declared_ops() -> bytes:
    """The parent draws and minimizes their cases too, and never imports a backend."""
    declared = {name: op for name, op in OPS.items() if name not in CATALOGUE}
    try:
        return by_value(declared)
    except Exception as error:
        raise UsageError(f"the sampler or reference of {', '.join(declared)} cannot be pickled: {error}") from None


def _on_routes(judge: Judge, case: Case, wanted: str, may_be_invalid: bool, board: Board) -> Verdict:
    reason, ended = may_be_invalid and invalidity(case), []
    for route in judge.backend.routes_for(case.calls[-1].op, wanted):
        if route:
            board.set_route(route)
            judge = replace(judge, route=route)
        verdict = judge.refusal(case, reason) if reason else judge.verdict(case)
        if verdict.failure:
            return replace(verdict, failure=replace(verdict.failure, route=route))
        ended.append(verdict)
    return next((verdict for verdict in ended if verdict.outcome != "unsupported"), verdict)


def _verdict(
    request: Request, index: int, case: Case | None, laid: Groundwork | None, backend: Backend, board: Board
) -> Verdict:
    source, settings = request.source, request.settings
    stream = source if isinstance(source, Stream) else None
    conditions = Conditions(index if stream else None, request.alignment)
    judge = Judge(
        backend, settings.accuracy == "relaxed", board.enter, conditions, request.memory, "", request.measures, laid
    )
    try:
        case = case or source.case(index)
        if not laid and any(map(large.is_large, case.calls)):
            board.set_large(case.elements)
        verdict = _on_routes(judge, case, source.route(index), settings.invalid, board)
        verdict.combination = combination(case)
        return verdict
    except Unsupported as reason:
        return Verdict("unsupported", reason=str(reason))
    except Exception as error:  # not the backend's, so it must not be blamed
        if isinstance(error, MemoryError) or (isinstance(error, Invalid) and stream and stream.size == "huge"):
            return Verdict("skipped", reason=str(error))
        return Verdict("undecided", disputed=True, unlisted=f"the reference raised {crash(error).message}")
