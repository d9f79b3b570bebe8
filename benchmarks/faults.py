"""Finds each fault under examples/faults from an empty corpus, for five seeds, through the real command.

Run from the repository root: python -m benchmarks.faults
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SEEDS = range(1, 6)
FLAGS = {"sort_grid_axes": ["--limits", "tiny"]}


def opsieve(folder: str, *args: object) -> dict[str, Any]:
    report = Path(folder, "report")
    command = [sys.executable, "-m", "opsieve", *map(str, args), "--json", str(report)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return json.loads(report.read_text())


def main() -> None:
    print("fault | findings | most elements | slowest run | replays that fail on it | that pass on opencl")
    for backend in sorted(Path("examples/faults").glob("*.py")):
        runs, failed, passed = [], 0, 0
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                flags = "--seed", seed, "--corpus", folder, *FLAGS.get(backend.stem, ())
                runs.append(opsieve(folder, "fuzz", "--backend", backend, *flags))
                replay = opsieve(folder, "replay", folder, "--backend", backend, "--backend", "opencl")
                failed += sum(finding["backend"] == str(backend) for finding in replay["findings"])
                passed += sum(op["passed"] for op in replay["ops"].values())
        counts = ", ".join(str(len(run["findings"])) for run in runs)
        elements = max((finding["elements"] for run in runs for finding in run["findings"]), default=None)
        slowest = max(run["seconds"] for run in runs)
        print(f"{backend.stem} | {counts} | {elements} | {slowest:.1f} s | {failed} | {passed}", flush=True)


if __name__ == "__main__":
    main()
