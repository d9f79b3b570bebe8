"""The inside of a worker: loads one backend, then judges the cases that it is asked for."""

from dataclasses import replace
from multiprocessing.connection import Connection

from opsieve.backends import compiling
from opsieve.backends.loading import load
from opsieve.backends.opencl.limits import use_limits
from opsieve.backends.opencl.sanitizer import is_spent, use_sanitizer
from opsieve.corpus.entry import Settings
from opsieve.errors import UsageError
from opsieve.fuzz.conditions import Conditions
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.judge import judge, judge_refusal
from opsieve.fuzz.verdict import Verdict
from opsieve.fuzz.workers.board import Board
from opsieve.fuzz.workers.worker import Progress, Source
from opsieve.reference.oracle import invalidity


def serve(connection_descriptor: int, board_descriptor: int) -> None:
    connection, board = Connection(connection_descriptor), Board(board_descriptor)
    compiling.listeners.append(board.set_compiling)
    spec, sanitize = connection.recv()
    try:
        if sanitize:
            use_sanitizer()
        backend, device = load(spec)
    except UsageError as error:
        connection.send(error)
        return
    connection.send((backend.scopes, device))

    def verdict_on(source: Source, index: int, settings: Settings, alignment: int) -> Verdict:
        try:
            case = source.case(index)
            if settings.invalid and (reason := invalidity(case)):
                return judge_refusal(case, reason, backend, board.enter)
            conditions = Conditions(index if isinstance(source, Stream) else None, alignment)
            return judge(case, backend, settings.accuracy == "relaxed", board.enter, conditions)
        except Exception as error:  # ours, so it must not be blamed on the backend
            return Verdict("undecided", disputed=True, unlisted=f"the reference raised {error!r}")

    while True:
        source, indices, settings, alignment = connection.recv()
        use_limits(settings.limits)
        progress = Progress()
        for index in indices:
            board.begin(index)
            if is_spent():  # an end before the backend's turn blames nobody, and the case goes to a new worker
                return
            verdict = verdict_on(source, index, settings, alignment)
            progress.elements += verdict.elements
            progress.unjudged += verdict.unjudged
            if verdict.is_plain_pass:
                progress.passed += 1
            else:
                connection.send(replace(progress, index=index, verdict=verdict))
                progress = Progress()
        connection.send(progress)
