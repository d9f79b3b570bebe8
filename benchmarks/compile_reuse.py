"""Cases a second on a compiler, with a compile for each family of cases and with one for each case.

python -m benchmarks.compile_reuse [BACKEND]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.plan import Plan
from opsieve.fuzz.report import JUDGED
from opsieve.fuzz.workers.nursery import Nursery
from opsieve.fuzz.workers.worker import Deadline, Worker

OPS = "add", "exp", "sum", "softmax", "cumsum", "matmul", "where", "gather", "cat", "max_pool2d"
FAMILIES = 10  # of each op


def measured(worker: Worker, streams: list[Stream]) -> float:
    """Cases a second, in a process that has compiled nothing."""
    worker.stop()
    worker.start()
    started, judged = time.monotonic(), 0
    for stream in streams:
        for progress in worker.run(stream, range(FAMILIES * stream.family), Settings()):
            judged += progress.passed + bool(progress.verdict and progress.verdict.outcome in JUDGED)
    seconds = time.monotonic() - started
    print(
        f"families of {streams[0].family}: {judged:,} cases judged in {seconds:.1f} s, {judged / seconds:.1f} a second"
    )
    return judged / seconds


def main(backend: str = "tvm") -> None:
    with Nursery(0) as nursery:
        (worker := Worker(nursery, backend, DEFAULT_TIMEOUT, Deadline())).start()
        streams = list(Plan([backend], Path(), 1, OPS).streams(worker.scopes))
        alone = measured(worker, [replace(stream, family=1) for stream in streams])
        print(f"{measured(worker, streams) / alone:.1f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
