"""Fuzzes Triton kernels in the style of its tutorials, each as it is and with planted faults.

Run from the repository root: python -m benchmarks.triton [NAME]...
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.triton.planted import DTYPES, FAULTS

OPS = {
    "elementwise": ["add", "gelu", "scale_in_place", "stretch", "t", "index_add"],
    "rows": ["softmax", "amin", "cumsum", "token_losses"],
    "norms": ["layer_norm_rows", "rms_norm_rows"],
    "products": ["matmul", "mm", "linear", "attention"],
}
BACKENDS = {op: f"benchmarks.triton.{module}" for module, ops in OPS.items() for op in ops}


def fuzzed(op: str, dtype: str, planted: str, *flags: object) -> dict[str, Any]:
    """The JSON report of a run from the command line."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = ["fuzz", "--backend", BACKENDS[op], "--op", op, "--dtype", dtype, "--corpus", folder, *flags]
        command = [sys.executable, "-m", "opsieve", *map(str, command), "--json", str(report)]
        ran = subprocess.run(command, env=os.environ | {"PLANTED": planted}, capture_output=True, text=True)
        assert report.exists(), ran.stderr
        return json.loads(report.read_text()) | {"printed": ran.stdout}


def is_found(name: str, finding: dict[str, Any]) -> bool:
    has_line = finding["kind"] not in ("memory", "race") or re.search(r"\.py, line \d+: \S", finding["message"])
    return bool(finding["kind"] == FAULTS[name].kind and finding["minimized"] and has_line)


def right(ops: list[str], options: argparse.Namespace) -> None:
    print(f"op | in {', '.join(DTYPES)}: findings, cases skipped or unsupported, unjudged | seconds")
    for op in ops:
        reports = [fuzzed(op, dtype, "", "--cases", options.cases, *options.flags) for dtype in DTYPES]
        cells = [
            f"{len(each['findings'])}, {counts['skipped'] + counts['unsupported']}, "
            f"{counts['unjudged'] / counts['elements']:.1%}"
            for each in reports
            for counts in each["ops"].values()
        ]
        print(op, *cells, f"{sum(each['seconds'] for each in reports):.0f}", sep=" | ", flush=True)
        print(*(each["printed"] for each in reports if each["findings"]), end="", flush=True)


def faults(names: list[str], options: argparse.Namespace) -> None:
    print("fault | kind | cases | elements after minimizing | seconds | what it does")
    count = 0
    for name in names:
        op, kind, what, dtype = FAULTS[name]
        for cases in (50, options.cases):
            report = fuzzed(op, dtype, name, "--cases", cases, *options.flags)
            if found := [finding["elements"] for finding in report["findings"] if is_found(name, finding)]:
                break
        count += bool(found)
        print(name, kind, cases, min(found, default="missed"), f"{report['seconds']:.0f}", what, sep=" | ", flush=True)
        print(report["printed"] * (options.show or not found), end="", flush=True)
    print(f"{count} of {len(names)} faults found and minimized")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of an op or a fault; by default all")
    parser.add_argument("--cases", type=int, default=1000, help="in each dtype")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print the findings of the faults")
    options = parser.parse_args()
    if unknown := set(options.names) - {*BACKENDS, *FAULTS}:
        parser.error(f"no such op or fault: {', '.join(sorted(unknown))}")
    options.flags = ["--seed", options.seed, "--jobs", options.jobs]
    for part, known in (right, BACKENDS), (faults, FAULTS):
        if names := [name for name in options.names or known if name in known]:
            part(names, options)


if __name__ == "__main__":
    main()
