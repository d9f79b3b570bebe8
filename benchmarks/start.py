"""Seconds from `opsieve fuzz` on a short NumPy kernel to its printed finding, against those of importing torch.

python -m benchmarks.start [RUNS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEADER = "import numpy as np\n\nimport opsieve\n\n"
KERNELS = {
    "relu that drops its last block": """
@opsieve.implements("relu")
def relu(x):
    flat = x.ravel()
    out = np.zeros_like(flat)
    whole = flat.size if flat.size < 8 else flat.size // 8 * 8
    out[:whole] = np.maximum(flat[:whole], 0)
    return out.reshape(x.shape)
""",
    "softmax that does not subtract the maximum": """
@opsieve.implements("softmax", dtypes=["float32"], ranks=2, contiguous=True, empty=False, fixed={"dim": -1})
def softmax(x):
    weights = np.exp(x.astype(np.float64))
    return (weights / weights.sum(-1, keepdims=True)).astype(x.dtype)
""",
}


def to_import_torch() -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.monotonic() - started


def to_finding(kernel: str, seed: int) -> float:
    """With an empty corpus, so that the failure is minimized."""
    command = [sys.executable, "-m", "opsieve", "fuzz", "--backend", "kernel.py", "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.py").write_text(HEADER + kernel)
        started = time.monotonic()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as run:
            assert run.stdout
            if not any(line.startswith("  replay: ") for line in run.stdout):  # a finding's last line
                sys.exit("the run ended without a finding")
            seconds = time.monotonic() - started
            run.terminate()
            run.communicate()
    return seconds


def main(runs: str = "5") -> None:
    to_finding(next(iter(KERNELS.values())), 0)  # fills the caches of files and of bytecode
    for name, kernel in KERNELS.items():
        pairs = [(to_finding(kernel, seed), to_import_torch()) for seed in range(int(runs))]
        finding, torch = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: {finding:.2f} s to the finding, {torch:.2f} s to import torch, {finding / torch:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
