"""Writes the reproducer of each case in a folder, and runs it where opsieve cannot be imported.

python -m benchmarks.reproducers findings
"""

import subprocess
import sys
from pathlib import Path

from opsieve.cli.cases import replayer
from opsieve.corpus.store import read_all
from opsieve.fuzz.replay import default_backends
from opsieve.fuzz.repro import script

WITHOUT_OPSIEVE = "import sys; sys.modules['opsieve'] = None; exec(compile(sys.stdin.read(), 'repro.py', 'exec'))"


def main(paths: list[str]) -> int:
    cases, problems = read_all(map(Path, paths or ["findings"]))
    with replayer() as replaying:
        for stored in cases:
            (backend,) = default_backends(stored, ())
            text = script(stored.entry, replaying.worker(backend), replaying.failure(stored, backend))
            done = subprocess.run([sys.executable, "-c", WITHOUT_OPSIEVE], input=text, capture_output=True, text=True)
            last = "".join(done.stderr.strip().splitlines()[-1:])
            print(f"{stored.id}: exit {done.returncode}: {last[:200]}", flush=True)
            if not done.returncode or "opsieve" in last or "repro.py" in last:
                problems.append(f"{stored.id} does not reproduce alone")
    print(*problems, f"{len(cases)} cases, {len(problems)} problems", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
