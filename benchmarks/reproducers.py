"""Writes the reproducer of each case in a folder, and runs it where opsieve cannot be imported.

python -m benchmarks.reproducers findings

It takes the cases of the built-in backends, whose libraries a checkout has installed.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from opsieve.backends.loading import is_built_in
from opsieve.cli.cases import replayer
from opsieve.corpus.store import read_all
from opsieve.fuzz.campaign.replay import default_backends
from opsieve.reports.repro import script

# Each script gets a fork of one process, since importing torch's exporter takes longer than most of them.
RUNNER = """
import os, runpy, sys
sys.modules["opsieve"] = None
import torch._dynamo, torch.export, torch.onnx
for path in sys.argv[1:]:
    if not os.fork():
        os.dup2(log := os.open(path + ".log", os.O_WRONLY | os.O_CREAT), 1)
        os.dup2(log, 2)
        runpy.run_path(path, run_name="__main__")
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def main(paths: list[str], folder: Path) -> int:
    cases, problems = read_all(map(Path, paths or ["findings"]))
    cases = [stored for stored in cases if stored.entry.finding and is_built_in(stored.entry.finding.backend)]
    scripts = [folder / f"repro{place}.py" for place in range(len(cases))]
    signs = []  # of the same fault, in what a script prints
    with replayer() as replaying:
        for stored, path in zip(cases, scripts, strict=True):
            (backend,) = default_backends(stored, ())
            if not (failure := replaying.failure(stored, backend)):
                problems.append(f"{stored.path} passes")
            raised = failure and re.match(r"\w+: (\w+):", failure.detail)
            signs.append(failure.message if failure and failure.kind == "launch" else raised[1] if raised else "")
            path.write_text(script(stored.entry, replaying.executor(backend), failure))
    codes = subprocess.check_output([sys.executable, "-c", RUNNER, *scripts], text=True).split()
    for stored, path, code, sign in zip(cases, scripts, codes, signs, strict=True):
        log = Path(f"{path}.log").read_text()
        print(f"{stored.path}: exit {code}: {''.join(log.strip().splitlines()[-1:])[:200]}")
        if code == "0" or not (sign in log if sign else "Traceback" not in log):
            problems.append(f"{stored.path} does not reproduce alone")
    print(*problems, f"{len(cases)} cases, {len(problems)} problems", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
