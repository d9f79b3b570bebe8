"""Campaigns that last. Run from the repository root:

python -m benchmarks.endurance memory FLAG...    the memory of `opsieve fuzz FLAG...`, over its run
python -m benchmarks.endurance kills             kill -9 at random moments, resuming each time
python -m benchmarks.endurance corpus            10,000 cases against 1,000
"""

import contextlib
import random
import re
import shutil
import signal
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from opsieve import Case
from opsieve.corpus.store import read_all
from opsieve.fuzz.campaign.checkpoint import Checkpoint
from opsieve.fuzz.execute.memory import resident
from opsieve.fuzz.generate.stream import Stream
from tests.conftest import BACKENDS, Workspace, wait_for

KILLS, PARTS = 50, 6


def memory(here: Workspace, *flags: str) -> None:
    running, samples = here.start("fuzz", *flags, afresh=True), []
    wait_for(here.processes)
    while sizes := sorted(map(resident, here.processes())):
        samples.append((resident(running.pid), sizes[-1], sum(sizes)))
        time.sleep(1)
    print("| part of the run | the command, MiB | its largest process | all |\n|---|---|---|---|")
    for part in range(PARTS):
        columns = zip(*samples[len(samples) * part // PARTS : len(samples) * (part + 1) // PARTS], strict=True)
        print(f"| {part + 1} of {PARTS} |", *(f"{statistics.median(column) / 2**20:.0f} |" for column in columns))
    run = running.wait()
    print(f"peak of any process: {max(sample[1] for sample in samples) / 2**20:.0f} MiB", run.out, run.err, sep="\n")


def kills(here: Workspace) -> None:
    flags = "--backend", BACKENDS / "one_fault_each.py", "--seed", 1, "--cases", 200, "--size", "small"
    whole, moments = here.run("fuzz", *flags, "--corpus", "unbroken"), random.Random(1)
    killed, finished, reported = 0, 0, set()
    while killed < KILLS or reported:
        running = here.start("fuzz", *flags, "--resume")
        time.sleep(moments.uniform(0, whole.report["seconds"] / 4))
        with contextlib.suppress(ProcessLookupError):
            running.send(signal.SIGKILL if killed < KILLS else 0)
        run = running.wait()
        wait_for(lambda: not here.processes())
        reported |= set(re.findall(r"^FAILED .*\((.*)\)$", run.out, re.MULTILINE))
        stored, problems = read_all([here.corpus] * here.corpus.exists())
        assert not problems and reported <= {item.id for item in stored}, (problems, reported)
        killed += run.status == -signal.SIGKILL
        if not Checkpoint.stored(here.corpus) and run.report:  # which also reads each
            assert run.report["ops"] == whole.report["ops"]
            assert {item.id for item in stored} == {finding["id"] for finding in whole.findings}
            finished, reported = finished + 1, set()
            shutil.rmtree(here.corpus)
    print(f"{killed} kills left no unreadable file or process, and lost no reported finding")
    print(f"{finished} runs ended, each with the counts and the {len(whole.findings)} findings of an unbroken one")


def corpus(here: Workspace) -> None:
    streams, seconds = [Stream(op, size="small") for op in ("add", "exp", "sum", "gather", "matmul")], {}
    for count in (1000, 10_000):
        for index in range(count):
            Case(streams[index % len(streams)].case(index).calls).save(here.folder / f"{count}/{index}.json")
        for command in ("corpus", "list"), ("replay", "--backend", "torch"):
            started = time.monotonic()
            assert here.run(*command, "--corpus", count).status == 0  # forked, so that imports flatter no ratio
            seconds.setdefault(" ".join(command), []).append(time.monotonic() - started)
    for command, (few, many) in seconds.items():
        print(f"{command}: {few:.2f} s, then {many:.2f} s: {many / few:.1f} times")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder).resolve())
        workspace.run("ops")  # starts the process that the others are forked from
        {"memory": memory, "kills": kills, "corpus": corpus}[sys.argv[1]](workspace, *sys.argv[2:])
