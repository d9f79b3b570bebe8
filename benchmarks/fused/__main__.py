"""Fuzzes fused kernels against references in torch, each as it is and with one mistake.

Run from the repository root: python -m benchmarks.fused [KERNEL]...
"""

import argparse
import time
from collections import Counter

import numpy as np
import torch

from benchmarks.fused import attention, products, rows  # noqa: F401 - they add their kernels
from benchmarks.fused.kernel import KERNELS
from opsieve.backends.kernel import Backend
from opsieve.case.dtypes import BFLOAT16, FLOAT32, DType
from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.execute.executor import Deadline, Request
from opsieve.fuzz.execute.in_process import InProcess
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.triage.causes import Symptom
from opsieve.reference.source import show_case


def fuzzed(backend: Backend, dtype: DType, seed: int, cases: int, most: int) -> tuple[Counter[str], list[Symptom]]:
    """Stops at `most` failures."""
    ((op, (contract,)),) = backend.contracts.items()
    stream, counts, failures = Stream(op, [contract.taking(dtypes=frozenset([dtype]))], seed=seed), Counter[str](), []
    for progress in InProcess(backend, op, DEFAULT_TIMEOUT, Deadline()).run(Request(stream, range(cases), Settings())):
        counts.update(cases=progress.passed, elements=progress.elements, unjudged=progress.unjudged)
        if verdict := progress.verdict:
            assert not verdict.unlisted and verdict.outcome != "unsupported", (progress.index, verdict)
            counts.update(["cases", verdict.outcome])
            failures += [Symptom(stream.case(progress.index), verdict.failure)] if verdict.failure else []
        if len(failures) >= most:
            break
    return counts, failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL")
    parser.add_argument("--cases", type=int, default=5000, help="in each dtype")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, default=0, help="print this many of the smallest false alarms")
    options = parser.parse_args()
    torch.set_num_threads(1)
    np.seterr(all="ignore")
    print("kernel | in float32, then bfloat16: false alarms, unjudged, the case that finds the bug | cases a second")
    for name in options.kernels or KERNELS:
        right, wrong = (KERNELS[name].backend(bug) for bug in (False, True))
        cells, alarms, seconds = [name], [], 0.0
        for dtype in (FLOAT32, BFLOAT16):
            started = time.process_time()
            counts, failures = fuzzed(right, dtype, options.seed, options.cases, options.cases)
            seconds, alarms = seconds + time.process_time() - started, alarms + failures
            tried, found = fuzzed(wrong, dtype, options.seed, options.cases, 1)
            share = counts["unjudged"] / counts["elements"]
            cells.append(f"{len(failures)}, {share:.1%}, {tried['cases'] if found else 'missed'}")
        print(*cells, f"{2 * options.cases / seconds:.0f}", sep=" | ", flush=True)
        for alarm in sorted(alarms, key=lambda alarm: alarm.case.elements)[: options.show]:
            print("\n    ".join([f"  {alarm.severity}: {alarm.failure.message}", *show_case(alarm.case)])[:1500])


if __name__ == "__main__":
    main()
