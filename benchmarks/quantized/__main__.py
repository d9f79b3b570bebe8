"""Fuzzes low-precision kernels, each as it is and with planted faults.

Run from the repository root: python -m benchmarks.quantized [NAME]...
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.quantized.planted import FAULTS, SOURCES


def fuzzed(op: str, source: str, cases: int, seed: int) -> dict[str, Any]:
    """The JSON report of a run from the command line."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.py").write_text(source)
        flags = f"--backend kernel.py --op {op} --cases {cases} --seed {seed} --jobs 1 --json report.json".split()
        ran = subprocess.run(
            [sys.executable, "-m", "opsieve", "fuzz", *flags], cwd=folder, capture_output=True, text=True
        )
        assert ran.returncode < 2, ran.stderr
        return json.loads(Path(folder, "report.json").read_text()) | {"printed": ran.stdout}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of an op or a fault; by default all")
    parser.add_argument("--cases", type=int, default=2000, help="for each right kernel")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print the findings of the faults")
    options = parser.parse_args()
    for name in options.names or [*SOURCES, *FAULTS]:
        if name in SOURCES:
            report = fuzzed(name, SOURCES[name].read_text(), options.cases, options.seed)
            counts = report["ops"][name]
            print(f"{name}: {len(report['findings'])} findings, {counts['unjudged'] / counts['elements']:.1%} unjudged")
        else:
            report = fuzzed(FAULTS[name].op, FAULTS[name].source, 200, options.seed)
            found = [f"{x['severity']}, {x['elements']} elements" for x in report["findings"] if x["minimized"]]
            print(f"{name}: {next(iter(found), 'missed')}, {report['seconds']:.0f} s")
        print(report["printed"] * bool(options.show or (name in SOURCES and report["findings"])), end="", flush=True)


if __name__ == "__main__":
    main()
