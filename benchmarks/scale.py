"""Huge cases through the real command. It needs 9 GiB of free memory.

python -m benchmarks.scale memory    peak memory, against the size of the case's tensors
python -m benchmarks.scale fault     finds a 32-bit offset blind, and bisects it
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.faults import opsieve
from opsieve import Case
from opsieve.case import Call, Recipe, Storage, Tensor, dense_strides
from opsieve.case.dtypes import FLOAT32, INT8
from opsieve.case.storage import PERIOD

CAP = "--memory", "9G"
# An op, its input and further arguments, and the bytes of output for each element of input.
CALLS = [
    ("exp", FLOAT32, (2**24 + 1,), {}, 4),
    ("sum", FLOAT32, (2**24 + 1,), {}, 0),
    ("cumsum", FLOAT32, (2**24 + 1,), {"dim": 0}, 4),
    ("softmax", FLOAT32, (128, 151_936), {"dim": 1}, 4),
    ("sort", FLOAT32, (128, 151_936), {}, 12),
    ("sort", FLOAT32, (2**24 + 1,), {}, 12),
    ("softmax", FLOAT32, (2**24 + 1,), {"dim": 0}, 4),
    ("argmax", INT8, (2**31 + 257,), {}, 0),
    ("neg", INT8, (2**31 + 257,), {}, 1),
]


def peak(backend, op, dtype, shape, args):
    """The most that any process of a replay holds, in MiB, and its verdict."""
    storage = Storage(dtype, math.prod(shape), Recipe("integers", -1, 1, period=PERIOD, last=2))
    with tempfile.TemporaryDirectory() as folder:
        Case((Call(op, {"input": Tensor(storage, shape, dense_strides(shape)), **args}),)).save(f"{folder}/case.json")
        command = [sys.executable, "-m", "opsieve", "replay", folder, "--backend", backend, *CAP]
        command += ["--json", report := Path(folder, "report")]
        *_, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
        counts = json.loads(report.read_text())["ops"][op]
    return usage.ru_maxrss / 2**10, next(outcome for outcome, count in counts.items() if count)


def memory():
    print("backend | call | verdict | tensors | peak over that of a tiny case | ratio | seconds")
    for backend in ("torch", "opencl"):
        least, _ = peak(backend, "exp", FLOAT32, (1,), {})
        for op, dtype, shape, args, output in CALLS:
            size, started = math.prod(shape) * (dtype.itemsize + output) / 2**20, time.monotonic()
            most, verdict = peak(backend, op, dtype, shape, args)
            grown = most - least
            figures = f"{size:,.0f} MiB | {grown:,.0f} MiB | {grown / size:.1f} | {time.monotonic() - started:.0f}"
            print(f"{backend} | {op} {dtype} {shape} | {verdict} | {figures}", flush=True)


def fault():
    backend = Path(__file__).with_name("offset_in_32_bits.py")
    with tempfile.TemporaryDirectory() as folder:
        report = opsieve(folder, "fuzz", "--backend", backend, "--size", "huge", "--seed", 1, "--corpus", folder, *CAP)
        for finding in report["findings"]:
            print(f"{finding['kind']}: {finding['message']}\n{finding['elements']:,} elements; {finding['facts']}")
            print(f"the case file has {Path(finding['case']).stat().st_size:,} bytes")
    print(f"{report['cases']} cases in {report['seconds']:.0f} s")


if __name__ == "__main__":
    {"memory": memory, "fault": fault}[sys.argv[1]]()
