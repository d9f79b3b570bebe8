"""The inside of a worker: loads one backend, then judges the cases that it is asked for."""

from collections.abc import Callable
from multiprocessing.connection import Connection

from opsieve.backends import compiling
from opsieve.backends.loading import load
from opsieve.backends.opencl.limits import use_limits
from opsieve.errors import UsageError
from opsieve.fuzz.judge import judge
from opsieve.fuzz.verdict import Verdict
from opsieve.fuzz.workers.board import Board
from opsieve.reference.case import Case


def serve(connection_descriptor: int, board_descriptor: int) -> None:
    connection, board = Connection(connection_descriptor), Board(board_descriptor)
    compiling.listeners.append(board.set_compiling)
    try:
        backend, device = load(connection.recv())
    except UsageError as error:
        connection.send(error)
        return
    connection.send((backend.scopes, device))

    def verdict_on(make: Callable[[int], Case], index: int) -> Verdict:
        board.begin(index)
        try:
            return judge(make(index), backend, enter=board.enter)
        except Exception as error:  # ours, so it must not be blamed on the backend
            return Verdict("undecided", disputed=True, unlisted=f"the reference raised {error!r}")

    while True:
        source, indices, limits = connection.recv()
        use_limits(limits)
        for index in indices:
            verdict = verdict_on(source.case, index)
            if not verdict.is_plain_pass:
                connection.send((index, verdict))
        connection.send(None)
