"""Speed and memory, against a plain Hypothesis test in the same run. Run it on an idle machine:

python -m benchmarks.throughput [PART]...
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from opsieve import opencl
from opsieve.backends.loading import load
from opsieve.backends.opencl.ops import FUNCTIONS
from opsieve.case import Call, Case, Recipe, Storage, Tensor
from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.execute import heartbeat
from opsieve.fuzz.execute.executor import Deadline, Request
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.execute.judging import Options, progress_on
from opsieve.fuzz.judge.runner import LocalRunner
from opsieve.fuzz.judge.verdict import Side
from opsieve.reference.op import CATALOGUE

ADD = "fuzz", "--op", "add", "--size", "small", "--seed", "1"
CASES, EACH_OP = 20_000, 400


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def command(*args: object, **environment: str) -> float:
    with TemporaryDirectory() as folder:
        line, env = [sys.executable, "-m", "opsieve", *map(str, args)], os.environ | environment
        return timed(lambda: subprocess.run(line, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL))


def baseline() -> float:
    """Cases a second."""
    ran = []

    @settings(max_examples=1500, database=None, deadline=None, derandomize=True, suppress_health_check=HealthCheck)
    @given(st.data())
    def test_add(data: st.DataObject) -> None:
        shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=4)).input_shapes
        x, y = (data.draw(hnp.arrays(np.float32, shape)) for shape in shapes)
        np.testing.assert_allclose(torch.add(torch.from_numpy(x), torch.from_numpy(y)).numpy(), x + y)
        ran.append(1)

    with np.errstate(all="ignore"):
        seconds = timed(test_add)
    return len(ran) / seconds


def add() -> None:
    """The real command. A run of 100 cases is taken off, since it is nearly all start."""
    command(*ADD, "--cases", 300)
    rates, plain = [], baseline()
    for jobs in (1, 2):
        start, whole = (command(*ADD, "--jobs", jobs, "--cases", cases) for cases in (100, 100 + jobs * CASES))
        rates.append(jobs * CASES / (whole - start))
        print(f"add, {jobs} job(s): {rates[-1]:.0f} a second; the whole command {whole:.1f} s, its start {start:.1f} s")
    plain = (plain + baseline()) / 2
    print(f"Hypothesis: {plain:.0f} a second; add is {rates[0] / plain:.1f} times that")
    print(f"two jobs against one: {rates[1] / rates[0]:.2f} times")


def catalogue() -> None:
    rates, plain = {}, baseline()
    with ForkServer() as fork_server:
        (worker := Worker(fork_server, "opencl", DEFAULT_TIMEOUT, Deadline())).start()
        for stream in Plan([], Path(), 1, sorted(CATALOGUE), size="small").streams(worker.contracts):
            list(worker.run(Request(stream, range(EACH_OP, EACH_OP + 60), Settings())))  # loads its kernels
            request = Request(stream, range(EACH_OP), Settings())
            rates[stream.op] = EACH_OP / timed(lambda request=request: list(worker.run(request)))
    plain, ranked = (plain + baseline()) / 2, sorted(rates, key=rates.__getitem__)
    median = statistics.median(rates.values())
    print(f"Hypothesis: {plain:.0f} a second; the median op {median:.0f}, {median / plain:.1f} times that")
    print("slowest:", ", ".join(f"{op} {rates[op]:.0f}" for op in ranked[:5]))


def fused() -> None:
    """A reference in torch: the rate of the real command, its memory, and how soon it shows a fault in the tail."""
    source = (Path(__file__).parents[1] / "examples/fused_norm.py").resolve()
    small, plain = ("fuzz", "--backend", source, "--size", "small", "--seed", 1, "--jobs", 1), baseline()
    start, whole = (command(*small, "--cases", cases) for cases in (100, 4100))
    rate, plain = 4000 / (whole - start), (plain + baseline()) / 2
    print(f"Hypothesis: {plain:.0f} a second; the fused norm {rate:.0f}, {rate / plain:.2f} times that")
    command("fuzz", "--backend", source, "--seed", 1, "--jobs", 1, "--cases", 2000)
    print(f"the largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MiB")
    for seed in (1, 2, 3):
        with TemporaryDirectory() as folder:
            faulty = source.read_text().replace("h.split(32, -1)", "h.split(32, -1)[: h.shape[-1] // 32 or 1]")
            Path(folder, "norm.py").write_text(faulty)
            line = [sys.executable, "-m", "opsieve", "fuzz", "--backend", "norm.py", "--seed", str(seed)]
            with subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
                seconds = timed(lambda: next(text for text in run.stdout if b"what matters" in text))
                run.communicate()
        print(f"seed {seed}: the fault is found and minimized in {seconds:.1f} s")


def scale() -> None:
    with ForkServer() as fork_server:
        (worker := Worker(fork_server, "opencl", DEFAULT_TIMEOUT, Deadline())).start()
        for op, operands in ("add", ["input", "other"]), ("exp", ["input"]), ("sum", ["input"]):
            each = []
            for size in (10**6, 10**7):
                storages = (Storage(np.dtype("float32"), size, Recipe("bell", -3.0, 3.0, seed)) for seed in range(2))
                case = Case((Call(op, {name: Tensor(next(storages), (size,), (1,)) for name in operands}),))
                each.append(min(timed(lambda c=case: worker.judge(c, Settings())) for _ in range(2)) / size)
            print(f"{op}: {each[0] * 1e9:.0f} ns an element, then {each[1] * 1e9:.0f}: {each[1] / each[0]:.2f} times")


def commands() -> None:
    for args in ["--help"], ["ops"]:
        print(f"{args[0]}: {statistics.median(command(*args) for _ in range(5)):.2f} s")
    for args in ["replay"], [*ADD, "--jobs", "1", "--cases", "1000"]:
        with TemporaryDirectory() as cache:
            cold, warm = (command(*args, XDG_CACHE_HOME=cache) for _ in range(2))
        print(f"{' '.join(args)}: {cold:.1f} s with no kernel built, then {warm:.1f} s")


def peak() -> None:
    """Of any process in a run of every op at the default size."""
    command("fuzz", "--jobs", 1, "--cases", 100, "--seed", 1)
    print(f"the largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MiB")


class Stopwatch(heartbeat.Heartbeat):
    """Adds up the time that a worker's loop spends on each side."""

    def __init__(self) -> None:
        super().__init__()
        self.spent, self._now, self._since = Counter[str](), "", time.perf_counter()

    def enter(self, side: Side) -> None:
        self.turn_to(side.name.split("_")[0].lower())

    def turn_to(self, name: str) -> None:
        self.spent[self._now] += (now := time.perf_counter()) - self._since
        self._now, self._since = name, now


def shares() -> None:
    backend, _ = load("opencl")
    (stream,) = Plan([], Path(), 1, ["add"], size="small").streams(backend.contracts)
    for count in (300, 5000):
        request, watch = Request(stream, range(count), Settings()), Stopwatch()
        for _ in progress_on(request, Options(), LocalRunner(backend), watch):  # without the exchange of two processes
            pass
    drawing = timed(lambda: [[storage.data for storage in stream.case(i).storages] and None for i in range(count)])
    watch.spent.update(generation=drawing, reference=-drawing)  # the heartbeat does not tell these two apart
    print(", ".join(f"{name} {spent / watch.spent.total():.0%}" for name, spent in watch.spent.items() if name))

    x = np.ones((2, 3), np.float32)

    def bare() -> None:
        for _ in range(count):
            on_device = FUNCTIONS["add"](opencl.upload(x), opencl.upload(x)).numpy()
            assert np.array_equal(x + x, on_device) and np.array_equal(torch.add(*map(torch.from_numpy, (x, x))), x + x)

    print(f"the same three calls in a bare loop: {count / timed(bare):.0f} a second")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (add, catalogue, fused, scale, commands, peak, shares)}
    for name in sys.argv[1:] or parts:
        parts[name]()
