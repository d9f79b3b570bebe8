"""Cases a second on a compiler, with a compile for each compile group of cases and with one for each case.

python -m benchmarks.compile_reuse [BACKEND]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.campaign.report import JUDGED
from opsieve.fuzz.execute.executor import Deadline, Request
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.generate.stream import Stream

OPS = "add", "exp", "sum", "softmax", "cumsum", "matmul", "where", "gather", "cat", "max_pool2d"
GROUPS = 10  # of each op


def measured(worker: Worker, streams: list[Stream]) -> float:
    """Cases a second, in a process that has compiled nothing."""
    worker.stop()
    worker.start()
    started, judged = time.monotonic(), 0
    for stream in streams:
        for progress in worker.run(Request(stream, range(GROUPS * stream.group), Settings())):
            judged += progress.passed + bool(progress.verdict and progress.verdict.outcome in JUDGED)
    seconds = time.monotonic() - started
    print(f"groups of {streams[0].group}: {judged:,} cases judged in {seconds:.1f} s, {judged / seconds:.1f} a second")
    return judged / seconds


def main(backend: str = "tvm") -> None:
    with ForkServer(0) as fork_server:
        (worker := Worker(fork_server, backend, DEFAULT_TIMEOUT, Deadline())).start()
        streams = list(Plan([backend], Path(), 1, OPS).streams(worker.contracts))
        alone = measured(worker, [replace(stream, group=1) for stream in streams])
        print(f"{measured(worker, streams) / alone:.1f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
