"""How much more often a form shows a fault if it gets several sets of values.

A form is a call's shapes, dtypes, layouts and keywords.
Run from the repository root: python -m benchmarks.detection.forms
"""

import statistics
import warnings
from pathlib import Path

import numpy as np

from benchmarks.detection import sieve
from benchmarks.detection.fault import Fault
from benchmarks.detection.faults import FAULTS
from opsieve.corpus.entry import Settings
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.generate.draws import RandomDraws

MOST_FORMS, FAILING_FORMS, TRIES = 3000, 4, 24
SETS = 2, 4, 8, 16


def chances(fault: Fault) -> tuple[list[float], int]:
    """For a few forms that failed, the chance that a set of values fails there. Also how many forms were drawn."""
    executor, found = sieve.Timed(fault, bug=True), []
    streams = list(Plan([], Path(), 1, size="small").streams(executor.contracts))

    def fails(form: int, values: int) -> bool:
        stream = streams[form % len(streams)]
        case = stream.draw(stream.draws(form), RandomDraws(f"{form} {values}"), aim=stream.aim(form))
        return not sieve.is_deadly(case) and bool(executor.judge(case, Settings()).failure)

    for form in range(MOST_FORMS):
        if fails(form, 0):
            found.append(statistics.mean(fails(form, values) for values in range(TRIES)))
        if len(found) == FAILING_FORMS:
            break
    return found, form + 1


def main() -> None:
    warnings.simplefilter("ignore")
    gains: dict[str, list[np.ndarray]] = {"all": [], "rarer than 1 in 100": []}
    for name, fault in FAULTS.items():
        with sieve.without_onednn():
            found, forms = chances(fault) if fault.is_small and fault.chain == 1 else ([], 0)
        if found:
            # A form fails in proportion to its chance, so dividing by that undoes the bias of this sample.
            gain = np.mean([[(1 - (1 - chance) ** sets) / chance for sets in SETS] for chance in found], 0)
            print(name, f"1 in {forms / len(found):.0f}", gain.round(2), sep=" | ", flush=True)
            for group in list(gains)[: 1 + (forms > 100 * len(found))]:
                gains[group].append(gain)
    for group, some in gains.items():
        print(f"{group}: {len(some)} faults; geometric mean for {SETS} sets:", np.exp(np.log(some).mean(0)).round(2))


if __name__ == "__main__":
    main()
