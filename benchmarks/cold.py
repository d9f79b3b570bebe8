"""Seconds until `opsieve fuzz` has a verdict on every op, with no kernel built. Other arguments go to that command.

python -m benchmarks.cold [--jobs 2] [--seed 1] ...
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def has_every_verdict(corpus: Path) -> bool:
    """By the run's checkpoint, which lags by up to a second. A case with no element to compare is no verdict."""
    for path in corpus.glob(".checkpoints/*/checkpoint"):
        counts = json.loads(path.read_bytes())["counts"].values()
        return bool(counts) and all(x.get("elements", 0) > x.get("unjudged", 0) or x.get("failed") for x in counts)
    return False


def main(*flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        corpus, caches = Path(folder, "corpus"), {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": f"{folder}/pocl"}
        command = sys.executable, "-m", "opsieve", "fuzz", "--corpus", str(corpus), *flags
        started = time.monotonic()
        with subprocess.Popen(command, env=os.environ | caches) as run:
            try:
                while not has_every_verdict(corpus):
                    if run.poll() is not None:
                        sys.exit("the run ended before its checkpoint showed a verdict on every op")
                    time.sleep(0.5)
                seconds = time.monotonic() - started
            finally:
                run.send_signal(signal.SIGINT)
    print(f"a verdict on every op after {seconds:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
