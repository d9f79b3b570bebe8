"""The inside of a worker: loads one backend, then judges the cases that it is asked for."""

from dataclasses import replace
from multiprocessing.connection import Connection

from opsieve.backends import compiling
from opsieve.backends.loading import load
from opsieve.backends.opencl.limits import use_limits
from opsieve.corpus.entry import Settings
from opsieve.errors import UsageError
from opsieve.fuzz.judge import judge, judge_refusal
from opsieve.fuzz.verdict import Verdict
from opsieve.fuzz.workers.board import Board
from opsieve.fuzz.workers.worker import Progress, Source
from opsieve.reference.oracle import invalidity


def serve(connection_descriptor: int, board_descriptor: int) -> None:
    connection, board = Connection(connection_descriptor), Board(board_descriptor)
    compiling.listeners.append(board.set_compiling)
    try:
        backend, device = load(connection.recv())
    except UsageError as error:
        connection.send(error)
        return
    connection.send((backend.scopes, device))

    def verdict_on(source: Source, index: int, settings: Settings) -> Verdict:
        board.begin(index)
        try:
            case = source.case(index)
            if settings.invalid and (reason := invalidity(case)):
                return judge_refusal(case, reason, backend, board.enter)
            return judge(case, backend, settings.accuracy == "relaxed", board.enter)
        except Exception as error:  # ours, so it must not be blamed on the backend
            return Verdict("undecided", disputed=True, unlisted=f"the reference raised {error!r}")

    while True:
        source, indices, settings = connection.recv()
        use_limits(settings.limits)
        progress = Progress()
        for index in indices:
            verdict = verdict_on(source, index, settings)
            progress.elements += verdict.elements
            progress.unjudged += verdict.unjudged
            if verdict.is_plain_pass:
                progress.passed += 1
            else:
                connection.send(replace(progress, index=index, verdict=verdict))
                progress = Progress()
        connection.send(progress)
