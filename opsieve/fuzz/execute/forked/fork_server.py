"""A process that imports torch once and forks the workers, so that replacing a crashed one is quick.

For a compiler it first forks another of its kind, which imports that and forks the backend's processes.
Judges always come from the first, which imports no backend. It also ends the workers: when its parent
goes, even by kill -9, the control socket closes.
"""

import contextlib
import ctypes
import functools
import gc
import math
import os
import resource
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Self

from opsieve.backends import compilers
from opsieve.backends.arrays import libraries
from opsieve.backends.arrays.torch import use_full_precision
from opsieve.backends.loading import compiler_of
from opsieve.defaults import COMPILERS
from opsieve.errors import UsageError, printable
from opsieve.fuzz.execute.forked import ONE_THREAD, SMALL_CACHES

_WORD = struct.Struct("=q")
# A request above these is the pid of a process to end, and one below them is a compiler's number, counted down.
_JUDGE, _HOST, _FIRST_COMPILER = 0, -1, -2
_PR_SET_PDEATHSIG = 1
_COLLECTED_AFTER = 10_000  # new objects: more than a worker holds for the cases ahead
_SILENCED = "opsieve: the backend's further output is hidden; `opsieve replay` shows all of a case's"


class ForkServer:
    def __init__(self, most_lines: float = math.inf, fork: bool = False) -> None:
        """What workers print goes to standard error, up to `most_lines`.

        With `fork` it inherits our imports. That is safe only in a process that has no threads, GPU or OpenCL.
        """
        libraries()  # a runtime may set up a folder for all workers, which this process must remove
        self.lines_left, self._lock = most_lines, threading.Lock()
        self._branches: dict[str, socket.socket] = {}  # by compiler
        (self._control, theirs), (reading, writing) = socket.socketpair(), os.pipe()
        streams = [(theirs.fileno(), 0), (writing, 1), (writing, 2)]
        if not fork:
            program = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as n; n.main()"
            command = [sys.executable, "-P", "-c", program, str(Path(__file__).parents[3])]
            actions = [(os.POSIX_SPAWN_DUP2, *pair) for pair in streams]
            self._pid = os.posix_spawn(sys.executable, command, ONE_THREAD | os.environ, file_actions=actions)
        elif not (pid := os.fork()):
            try:
                for pair in streams:
                    os.dup2(*pair)
                for descriptor in (self._control.detach(), theirs.detach(), reading, writing):
                    os.close(descriptor)
                main()
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        else:
            self._pid = pid
        theirs.close()
        os.close(writing)
        self._relay = threading.Thread(target=self._relay_output, args=[reading], daemon=True)
        self._relay.start()

    def _relay_output(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as output:
            while line := output.readline(1000):
                self.lines_left -= 1
                text = printable(line.decode(errors="replace").rstrip("\r\n")) if self.lines_left >= 0 else _SILENCED
                if self.lines_left >= -1:
                    with contextlib.suppress(OSError, ValueError):  # reading must go on, or workers would block
                        print(text, file=sys.stderr, flush=True)

    def spawn_judge(self, *descriptors: int) -> int:
        return self._ask("", _JUDGE, descriptors)

    def spawn_host(self, backend: str, *descriptors: int) -> int:
        return self._ask(backend, _HOST, descriptors)

    def end(self, pid: int, backend: str = "") -> int:
        """Kills a judge, or the backend's host, if it still runs. Gives its exit code, or minus its signal."""
        return self._ask(backend, pid, ())

    def _ask(self, backend: str, request: int, descriptors: tuple[int, ...]) -> int:
        with self._lock:
            if (compiler := compiler_of(backend)) and compiler not in self._branches:
                self._branches[compiler], theirs = socket.socketpair()
                with theirs:
                    _exchange(self._control, _FIRST_COMPILER - COMPILERS.index(compiler), (theirs.fileno(),))
            return _exchange(self._branches.get(compiler, self._control), request, descriptors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for control in (*self._branches.values(), self._control):
            control.close()
        self._relay.join(1)  # it ends with the last worker, unless the fork server is still importing
        _end(self._pid)


@functools.cache
def shared_fork_server() -> ForkServer:
    """One for all that a user's tests ask for, since it takes seconds to start. It ends with this process."""
    return ForkServer()


def _exchange(control: socket.socket, request: int, descriptors: tuple[int, ...]) -> int:
    try:
        socket.send_fds(control, [_WORD.pack(request)], descriptors)
        (answer,) = _WORD.unpack(control.recv(_WORD.size))
    except (OSError, struct.error):
        raise UsageError("the process that starts workers has died; can torch and the backend be imported?") from None
    return int(answer)


def main() -> None:
    """Takes its orders from the socket on standard input."""
    os.setsid()  # Ctrl-C is for the parent to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)

    os.environ.update(SMALL_CACHES | os.environ)
    gc.disable()  # imports leave little garbage, and looking for it takes a fifth of their time
    use_full_precision()  # this imports torch
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _obey(control)


def _obey(control: socket.socket) -> None:
    from opsieve.fuzz.execute.forked.host import host
    from opsieve.fuzz.execute.forked.serve import serve

    roles: dict[int, Callable[..., None]] = {_JUDGE: serve, _HOST: host}
    libraries()
    gc.freeze()  # or each collection would walk, and so copy, all that was imported
    gc.set_threshold(_COLLECTED_AFTER)
    gc.enable()
    workers: set[int] = set()
    with contextlib.suppress(OSError):
        while (received := socket.recv_fds(control, _WORD.size, 3))[0]:
            (request,), descriptors = _WORD.unpack(received[0]), received[1]
            if request > _JUDGE:
                workers.discard(request)
                answer = _end(request)
            elif answer := os.fork():
                workers.add(answer)
                for passed in descriptors:
                    os.close(passed)
            else:
                try:
                    control.close()
                    _detach(descriptors)
                    roles.get(request, functools.partial(_branch, _FIRST_COMPILER - request))(*descriptors)
                except (EOFError, ConnectionError):
                    pass
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            control.sendall(_WORD.pack(answer))
    for pid in workers:
        _end(pid)
    os._exit(0)  # torch takes half a second to shut down


def _branch(number: int, descriptor: int) -> None:
    with contextlib.suppress(Exception):  # the worker meets the same error, and reports it
        if not _has_gpu():  # a compile would start CUDA here, and no child of this process could then use it
            compilers.named(COMPILERS[number]).preload()
    _obey(socket.socket(fileno=descriptor))


def _has_gpu() -> bool:
    """A child asks, since even asking starts CUDA."""
    import torch

    if not (pid := os.fork()):
        try:
            os._exit(torch.accelerator.is_available())
        finally:
            os._exit(1)
    return bool(os.waitpid(pid, 0)[1])


def _detach(descriptors: list[int]) -> None:
    os.setpgid(0, 0)  # a group of its own, so that ending it ends the compilers it started
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):  # if memory does run out, this is the process to lose
            Path("/proc/self/oom_score_adj").write_text("1000")


def _end(pid: int) -> int:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
