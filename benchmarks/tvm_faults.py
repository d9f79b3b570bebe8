"""Finds six known faults of TVM, each from an empty corpus and on a release that has it, through the real command.

Run from the repository root: python -m benchmarks.tvm_faults
"""

import argparse
import os
import re
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.releases import OPSIEVE, QUIET, add_options, environment, outcome, replayed
from opsieve.corpus.causes import in_words
from opsieve.corpus.store import Stored, read_all

CURRENT = "0.27.0.post1"
FFI = {"0.25.0": "0.1.12", "0.26.0": "0.1.13.post3", CURRENT: "0.1.16"}  # the apache-tvm-ffi of each release


class Fault(NamedTuple):
    release: str
    fixed_in: str | None
    flags: str
    sign: str  # tells its finding from the op's others, as a pattern for "kind; needs; message". The run never sees it


FAULTS = {
    "index_put": Fault(CURRENT, None, "--backend tvm --op index_put", "^value;.*broadcasting"),
    "bucketize": Fault("0.25.0", "0.26.0", "--backend tvm --op bucketize", "^dtype;|^crash;.*in compile.*float"),
    "multinomial": Fault(
        "0.25.0", "0.26.0", "--backend tvm:cuda --op multinomial_from_uniform", "^crash;.*int32 indices.*row_ind"
    ),
    "sort-y": Fault("0.26.0", CURRENT, "--backend tvm:cuda --op sort --size huge", "^launch;.*along y"),
    "sort-z": Fault(CURRENT, None, "--backend tvm:webgpu --op sort", r"^crash;.*blockIdx\.z"),
    "scan-race": Fault(
        CURRENT, None, "--backend tvm:opencl --op cumsum", "^value; (Relax ops, )?more than 8 elements;"
    ),
}


def installed(release: str, cache: Path) -> dict[str, str]:
    if release == metadata.version("apache-tvm"):
        return dict(os.environ)
    return environment([f"apache-tvm=={release}", f"apache-tvm-ffi=={FFI[release]}"], cache)


def minimized(fault: Fault, corpus: Path) -> Stored | None:
    for stored in read_all([corpus])[0]:
        if (finding := stored.entry.finding) and finding.minimized:
            text = f"{finding.cause.kind}; {', '.join(in_words(finding.cause.needs))}; {finding.message}"
            if re.search(fault.sign, text):
                return stored
    return None


def search(fault: Fault, corpus: Path, env: dict[str, str], seed: int) -> tuple[Stored | None, float]:
    """Stops the run once the fault's case is minimized. PoCL starts with nothing compiled."""
    with TemporaryDirectory() as kernels:
        command = [
            *OPSIEVE,
            "fuzz",
            *fault.flags.split(),
            "--time=5m",
            "--jobs=1",
            f"--seed={seed}",
            f"--corpus={corpus}",
        ]
        started = time.monotonic()
        with subprocess.Popen(command, env=env | {"POCL_CACHE_DIR": kernels}, **QUIET) as run:
            while run.poll() is None and not minimized(fault, corpus):
                time.sleep(1)
            seconds = time.monotonic() - started
            run.terminate()
    return minimized(fault, corpus), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=FAULTS, help=", ".join(FAULTS))
    add_options(parser)
    options, misses = parser.parse_args(), 0
    print("| fault | release | flags | seconds | elements | on the release that fixed it |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        for name in options.faults:
            fault, corpus = FAULTS[name], Path(options.keep or scratch, name)
            corpus.mkdir(parents=True)
            found, seconds = search(fault, corpus, installed(fault.release, options.cache), options.seed)
            cells, after = ["not found", "", ""], ""
            if found:
                if fault.fixed_in:
                    after = outcome(replayed(found.path, installed(fault.fixed_in, options.cache)))
                fixed = f"{fault.fixed_in}: {after}" if after else "not fixed"
                cells = [f"{seconds:.0f}", f"{found.entry.case.elements:,}", fixed]
            misses += not found or after not in ("", "passed", "compiled")
            print("|", " | ".join([name, fault.release, f"`{fault.flags}`", *cells]), "|", flush=True)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
