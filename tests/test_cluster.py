"""A real Dask scheduler and workers on loopback, each in a folder of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import distributed
import pytest

from tests.conftest import wait_for

pytestmark = pytest.mark.slow

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
KERNEL = """
    import ctypes, os, time
    from pathlib import Path

    import numpy as np
    import opsieve
    from helper import SEGFAULTING_RANK

    WRONG_RANK = int(Path(__file__).with_name("rank.txt").read_text())

    @opsieve.implements("exp", dtypes=["float32"])
    def exp(x):
        if log := os.environ.get("REMOTE_LOG"):
            open(log, "a").write(".")
            time.sleep(0.005)
        if x.ndim == SEGFAULTING_RANK:
            ctypes.string_at(0)
        return np.exp(x.astype(np.float64)).astype(np.float32)[(None,) * (x.ndim == WRONG_RANK)]
"""


@pytest.fixture
def cluster(tmp_path_factory):
    home, started = tmp_path_factory.mktemp("cluster"), []

    def start(name, module, *args):
        (folder := home / name).mkdir()
        (folder / "log").touch()
        environment = os.environ | {"REMOTE_LOG": str(folder / "log"), "TMPDIR": str(folder)}
        command = [sys.executable, "-m", f"distributed.cli.{module}", *args, *LOOPBACK]
        started.append(subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL))

    def address():
        with contextlib.suppress(OSError, ValueError):
            return json.loads((home / "scheduler/address").read_text())["address"]

    try:
        start("scheduler", "dask_scheduler", "--port", "0", "--scheduler-file", "address")
        wait_for(address)
        for name in "ab":
            start(name, "dask_worker", address(), "--nthreads", "1", "--no-nanny")
        with distributed.Client(address(), set_as_default=False) as client:
            client.wait_for_workers(2, 120)
        yield address(), started[1:], home
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.nightly
def test_cluster_finds_what_a_local_run_does_though_a_kernel_segfaults_and_a_worker_is_killed(here, cluster):
    address, workers, home = cluster
    here.write("kernels/helper.py", "SEGFAULTING_RANK = 5")
    here.write("kernels/rank.txt", "4")
    flags = "--backend", here.write("kernels/exp.py", KERNEL), "--seed", 3, "--cases", 400, "--size", "small"
    local = here.run("fuzz", *flags, "--corpus", "local")
    assert [finding["kind"] for finding in sorted(local.findings, key=lambda f: f["id"])] == ["crash", "shape"]

    assert here.run("fuzz", *flags, "--scheduler", address).refused("cannot start", "rank.txt")
    running = here.start("fuzz", *flags, "--scheduler", address, "--send", "kernels/rank.txt")
    logs = [home / name / "log" for name in "ab"]
    wait_for(lambda: any(log.stat().st_size > 100 for log in logs))
    busy, other = sorted(range(2), key=lambda place: -logs[place].stat().st_size)
    workers[busy].send_signal(signal.SIGKILL)
    done = logs[other].stat().st_size
    remote = running.wait()

    assert logs[other].stat().st_size > done
    assert remote.status == 1 and remote.report["ops"] == local.report["ops"]
    saved = [
        {path.name: path.read_text() for path in folder.iterdir()} for folder in (here.corpus, here.folder / "local")
    ]
    assert saved[0] == saved[1]


def test_address_that_is_none_is_refused(here):
    assert here.run("fuzz", "--scheduler", "carrier-pigeon://127.0.0.1:1").refused("no Dask scheduler")
