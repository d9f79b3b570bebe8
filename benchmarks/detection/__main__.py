"""Runs every fault under opsieve and under its peers, and prints a row for each and then the totals.

Run from the repository root: python -m benchmarks.detection [FAULT]...
"""

import argparse
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass

from hypothesis.configuration import set_hypothesis_home_dir

from benchmarks.detection import peers, sieve
from benchmarks.detection.fault import Fault
from benchmarks.detection.faults import FAULTS
from opsieve.reference.source import show_case

CONTROL_CASES = 500
PEERS = ("fixed shapes", "twice eager's error", "Hypothesis", "OpInfo")


@dataclass
class Result:
    fault: Fault
    runs: list[sieve.Detection | None]  # by seed
    sizes: list[int]  # elements of the minimized cases
    false_alarms: int
    trials: dict[str, list[peers.Trial]]  # by peer

    @property
    def found(self) -> list[sieve.Detection]:
        return [run for run in self.runs if run]

    def row(self) -> str:
        cases, seconds = [run.cases for run in self.found] or [0], [run.seconds for run in self.found] or [0]
        cells = [
            f"{len(self.found)}/{len(self.runs)} {self.fault.flags}".strip(),
            f"{statistics.median(cases):.0f}, {max(cases)}",
            f"{statistics.median(seconds):.2f}, {max(seconds):.2f}",
            f"{max(self.sizes, default='-')}{'' if self.fault.is_small else ' (not small)'}",
            str(self.false_alarms),
        ]
        for trials in self.trials.values():
            alarm = " false alarm" * any(trial.is_false_alarm for trial in trials)
            cells.append(f"{sum(trial.is_found for trial in trials)}/{len(trials)}{alarm}")
        return " | ".join(cells)


def measure(fault: Fault, options: argparse.Namespace) -> Result:
    seeds = range(1, options.seeds + 1)
    minimized = 0 if fault.size == "huge" else options.minimize  # a huge case takes a minute
    runs = [sieve.detect(fault, seed, minimize=seed <= minimized) for seed in seeds[: 1 if fault.overflows else None]]
    found = [] if fault.overflows else [run for run in runs if run]  # a case of gigabytes is run only once
    least = [run.minimized for run in found if run.minimized]
    alarms = sieve.false_alarms(fault, options.controls, [*(run.case for run in found), *least])
    if options.show:
        for case, title in [*((case, "minimized") for case in least), *((c, f.message) for c, f in alarms[:2])]:
            print("\n    ".join([f"  {title}", *(line[:200] for line in show_case(case)[:12])]))
    trials = {}
    if options.peers and not fault.fuses:  # they make single calls
        timed = peers.fixed_shapes, peers.flash_attentions_rule, peers.plain_hypothesis
        by_seed = [[peer(fault, seed, options.seconds) for seed in seeds] for peer in timed]
        trials = dict(zip(PEERS, [*by_seed, [peers.opinfo_samples(fault)]], strict=True))
    return Result(fault, runs, [case.elements for case in least], len(alarms), trials)


def totals(results: list[Result], seconds: float) -> None:
    def row(name: str, hits: list[list[bool]], alarms: int) -> None:
        reported = [seeds for seeds, result in zip(hits, results, strict=True) if result.fault.project]
        counts = (
            sum(bool(seeds) and rule(seeds) for seeds in some) for some in (hits, reported) for rule in (all, any)
        )
        print(name, *counts, alarms, sep=" | ")

    print(f"\nof {len(results)} faults, found | on every seed | on some | the same, of the reported | | false alarms")
    for most, unit in (sieve.MOST_CASES, "cases"), (1000, "cases"), (seconds, "seconds"):
        hits = [[bool(run and getattr(run, unit) <= most) for run in result.runs] for result in results]
        row(f"opsieve in {most:g} {unit}", hits, sum(bool(result.false_alarms) for result in results))
    for peer in PEERS if any(result.trials for result in results) else ():
        trials = [result.trials.get(peer, []) for result in results]
        alarms = sum(any(trial.is_false_alarm for trial in some) for some in trials)
        row(peer, [[trial.is_found for trial in some] for some in trials], alarms)
    if len(found := [run for result in results for run in result.found]) > 1:
        for name in ("cases", "seconds"):
            values = [getattr(run, name) for run in found]
            deciles = statistics.quantiles(values, n=10, method="inclusive")
            print(f"{name} to first detection: median {deciles[4]:.3g}, 90% {deciles[8]:.4g}, most {max(values):.5g}")
    if sizes := [size for result in results if result.fault.is_small for size in result.sizes]:
        print(f"elements in {len(sizes)} minimized cases of small faults: median {statistics.median(sizes)}", end="")
        print(f", most {max(sizes)}")
    print(f"{time.process_time():.0f} s of CPU in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="by default, all but the two past 2^31 elements")
    parser.add_argument(
        "--past-2-31", dest="largest", action="store_true", help="also the faults past 2^31 elements, which take 9 GB"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=peers.SECONDS, help="of CPU for a peer, on each seed")
    parser.add_argument("--minimize", type=int, default=1, help="on how many seeds a fault is minimized")
    parser.add_argument("--controls", type=int, default=CONTROL_CASES, help="cases for each control")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--show", action="store_true", help="print minimized cases and false alarms")
    options = parser.parse_args()
    if unknown := set(options.faults) - FAULTS.keys():
        parser.error(f"no fault is named {min(unknown)}")
    warnings.simplefilter("ignore")
    columns = ["fault", "found", "cases: median, most", "CPU seconds: median, most", "minimized", "false alarms"]
    print(*columns, *PEERS * options.peers, sep=" | ")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        for name in options.faults or [
            name for name, fault in FAULTS.items() if options.largest or not fault.overflows
        ]:
            results.append(measure(FAULTS[name], options))
            print(name, results[-1].row(), sep=" | ", flush=True)
    totals(results, options.seconds)


if __name__ == "__main__":
    main()
