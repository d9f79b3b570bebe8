"""Fuzzes hand-written backward passes against references in torch, each as it is and with planted faults.

Run from the repository root: python -m benchmarks.gradients [KERNEL]...
"""

import argparse
import time
from collections import Counter

import numpy as np
import torch

from benchmarks.fused.__main__ import fuzzed
from benchmarks.gradients import activations, attention, layers, losses, norms  # noqa: F401 - they add their kernels
from benchmarks.gradients.kernel import KERNELS, Differentiable
from benchmarks.gradients.peers import PEERS
from opsieve.case.dtypes import BFLOAT16, FLOAT32
from opsieve.reference.source import show_case

SEEDS, CASES_FOR_A_FAULT = 5, 2000


def right(subjects: list[Differentiable], options: argparse.Namespace) -> None:
    print("kernel | in float32, then bfloat16: false alarms, unjudged | cases a second")
    for subject in subjects:
        backend, cells, alarms = subject.backend("", grad=True), [subject.name], []
        started = time.process_time()
        for dtype in (FLOAT32, BFLOAT16):
            counts, failures = fuzzed(backend, dtype, options.seed, options.cases, options.cases)
            alarms += failures
            cells.append(f"{len(failures)}, {counts['unjudged'] / max(counts['elements'], 1):.1%}")
        print(*cells, f"{2 * options.cases / (time.process_time() - started):.0f}", sep=" | ", flush=True)
        for alarm in sorted(alarms, key=lambda alarm: alarm.case.elements)[: options.show]:
            print("\n    ".join([f"  {alarm.severity}: {alarm.failure.message}", *show_case(alarm.case)])[:1500])


def faults(subjects: list[Differentiable], options: argparse.Namespace) -> None:
    print(f"fault | the case that finds it in float32, on each of {SEEDS} seeds | what it does")
    always = []
    for subject in subjects:
        for bug, description in subject.faults.items():
            backend = subject.backend(bug, grad=True)
            runs = [fuzzed(backend, FLOAT32, options.seed + step, CASES_FOR_A_FAULT, 1) for step in range(SEEDS)]
            cases = ", ".join(str(counts["cases"]) if found else "missed" for counts, found in runs)
            always.append(all(found for _, found in runs))
            print(f"{subject.name}.{bug}", cases, description, sep=" | ", flush=True)
    print(f"{sum(always)} of {len(always)} faults found on all {SEEDS} seeds within {CASES_FOR_A_FAULT:,} cases")


def peers(subjects: list[Differentiable], options: argparse.Namespace) -> None:
    print("fault", *PEERS, sep=" | ")
    found, either = Counter[str](), []
    for subject in subjects:
        for peer, passes in PEERS.items():
            assert passes(subject, ""), f"{peer} fails the right {subject.name}"
        for bug in subject.faults:
            finders = [peer for peer, passes in PEERS.items() if not passes(subject, bug)]
            found.update(finders)
            either.append(bool(finders))
            cells = ("found" if peer in finders else "missed" for peer in PEERS)
            print(f"{subject.name}.{bug}", *cells, sep=" | ", flush=True)
    totals = ", ".join(f"{peer} finds {found[peer]}" for peer in PEERS)
    print(f"Of {len(either)} faults, {totals}, and either finds {sum(either)}. Both pass every right kernel.")


PARTS = {"right": right, "faults": faults, "peers": peers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"any of {', '.join(KERNELS)}")
    parser.add_argument("--part", choices=PARTS, action="append", help="may be repeated; by default all")
    parser.add_argument("--cases", type=int, default=5000, help="for each right kernel in each dtype")
    parser.add_argument("--seed", type=int, default=1, help=f"for faults, the first of {SEEDS}")
    parser.add_argument("--show", type=int, default=0, help="print this many of the smallest false alarms")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"no such kernel: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    np.seterr(all="ignore")
    for part in options.part or PARTS:
        PARTS[part]([KERNELS[name] for name in options.kernels or KERNELS], options)


if __name__ == "__main__":
    main()
