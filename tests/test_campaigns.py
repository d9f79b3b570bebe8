"""Runs that last: stopped and resumed, sharded, sharing a corpus, short of disk, and leaking."""

import json
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from opsieve.corpus.store import read_all
from opsieve.fuzz.campaign.schedule import Target, adaptive_units
from opsieve.fuzz.execute.combinations import UNKNOWN
from opsieve.fuzz.execute.executor import Progress
from opsieve.fuzz.generate.stream import Stream
from tests.conftest import wait_for

pytestmark = pytest.mark.slow

FORMATS = Path(__file__).with_name("formats")
TWO_FAULTS = """
    if x.ndim == 5: raise ValueError("five axes")
    if x.ndim == 4: return np.exp(x)[None]
"""
LOGGED = 'open(os.environ["LOG"], "a").write(f"{x.shape} {x.strides} {hash(tuple(x.tobytes()))}\\n")'
SMALL = "--size", "small", "--seed", 3


def lines(here, name):
    return (here.folder / name).read_text().splitlines() if (here.folder / name).exists() else []


def progress(here):
    paths = here.corpus.glob(".checkpoints/*/checkpoint")
    return sum(done for path in paths for done, *_ in json.loads(path.read_text())["lanes"].values())


def summary(run):
    return run.status, run.report["ops"], [(f["id"], f["elements"], f["minimized"]) for f in run.findings]


@pytest.mark.nightly
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_resumed_run_ends_as_an_unbroken_one_and_skips_what_was_done(here, sent):
    kernel = here.kernel(f"    {LOGGED}{TWO_FAULTS}    time.sleep(float(os.environ.get('SLOW', 0)))")
    flags = "--backend", kernel, *SMALL, "--cases", 600, "--jobs", 1
    whole = here.run("fuzz", *flags, "--corpus", "unbroken", env={"LOG": "whole"})

    running = here.start("fuzz", *flags, "--junit", "stopped.xml", env={"LOG": "before", "SLOW": "0.01"})
    wait_for(lambda: progress(here) > 100)
    running.send(sent)
    stopped, done = running.wait(), progress(here)
    wait_for(lambda: not here.processes())
    if sent != signal.SIGKILL:
        assert stopped.report["interrupted"] and stopped.report["cases"] == done and "--resume" in stopped.out
        assert "<failure" in (here.folder / "stopped.xml").read_text()

    resumed = here.run("fuzz", "--resume", "--backend", kernel, env={"LOG": "after"})
    assert summary(resumed) == summary(whole) and len(whole.findings) == 2
    assert done < 600 and 600 - done <= len(lines(here, "after")) <= len(lines(here, "whole")) - done + 10
    assert sorted(path.name for path in here.corpus.iterdir()) == sorted(f"{f['id']}.json" for f in whole.findings)


@pytest.mark.parametrize("version", [1, 2])
def test_checkpoint_of_each_version_resumes(here, version):
    shutil.copytree(sample := FORMATS / f"checkpoint-{version}", here.corpus)
    flags = "--backend", here.kernel(TWO_FAULTS)
    assert here.run("fuzz", "--resume").refused("kernel.py", "--backend")
    assert here.run("fuzz", "--resume", *flags, "--seed", 4).refused("--seed was 3")
    run = here.run("fuzz", "--resume", *flags)
    assert "Resuming" in run.out and run.report["seed"] == 3 and run.report["cases"] == 600
    assert {finding["id"] for finding in run.findings} == {path.stem for path in sample.glob("*.json")}


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"version": 3}, "upgrade"), ({"lanes": {"exp": "far"}}, "'lanes[...]'"), ({"counts": 3}, "'counts'")],
)
def test_damaged_checkpoint_is_refused_and_kept(here, changes, words):
    shutil.copytree(FORMATS / "checkpoint-1", here.corpus)
    (path,) = here.corpus.glob(".checkpoints/*/checkpoint")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert here.run("fuzz", "--resume", "--backend", here.kernel(TWO_FAULTS)).refused(words) and path.exists()


@pytest.mark.nightly
def test_shards_share_out_the_cases_and_merge_to_the_same_corpus(here):
    flags = "--backend", here.kernel(f"    {LOGGED}\n    if x.ndim == 4: return np.exp(x)[None]"), *SMALL
    whole = here.run("fuzz", *flags, "--cases", 200, "--corpus", "whole", env={"LOG": "all"})
    shards = [
        here.run("fuzz", *flags, "--cases", 200, "--shard", f"{i}/3", "--corpus", f"part{i}", env={"LOG": "parts"})
        for i in (1, 2, 3)
    ]
    assert sum((Counter(run.report["ops"]["exp"]) for run in shards), Counter()) == +Counter(whole.report["ops"]["exp"])
    passing = [
        sorted(line for line in lines(here, log) if line.split(")")[0].count(",") > 3) for log in ("all", "parts")
    ]
    assert passing[0] and set(passing[0]) <= set(passing[1])

    assert "added 1 of 3" in here.run("corpus", "merge", "part1", "part2", "part3").out
    assert [path.stem for path in here.corpus.iterdir()] == [finding["id"] for finding in whole.findings]
    assert here.run("fuzz", "--shard", "4/3").refused("not a shard")


def test_runs_that_share_a_corpus_keep_each_cause_once(here):
    kernel = here.kernel(TWO_FAULTS)
    started = [
        here.start("fuzz", "--backend", kernel, "--cases", 200, "--size", "small", "--seed", s) for s in (1, 1, 2)
    ]
    runs = [running.wait() for running in started]
    cases = sorted(str(path.relative_to(here.folder)) for path in here.corpus.iterdir())
    assert len(cases) == 2 and all(sorted(finding["case"] for finding in run.findings) == cases for run in runs)


def test_disk_without_room_is_one_clear_error_and_loses_nothing(here):
    kernel = here.kernel(TWO_FAULTS)
    shutil.copytree(FORMATS / "checkpoint-1", here.corpus, ignore=shutil.ignore_patterns(".*", "exp-shape-*"))
    before = {path: path.read_bytes() for path in here.corpus.iterdir()}
    # A limit on the size of files fails a write as a full disk does, and needs no privilege.
    limited = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); import opsieve.cli as c; c.main()"
    )
    done = here.spawn([sys.executable, "-Bc", limited, "fuzz", "--backend", kernel, *map(str, SMALL), "--cases", "600"])
    assert done.returncode == 2 and "cannot write" in done.stderr and "Traceback" not in done.stderr
    assert {path: path.read_bytes() for path in here.corpus.iterdir() if path.is_file()} == before
    assert not read_all([here.corpus])[1]
    assert len(here.run("fuzz", "--resume", "--backend", kernel).findings) == 2


def test_worker_that_leaks_is_replaced_and_blamed_for_nothing(here):
    kernel = here.kernel("""
        open("pids", "a").write(f"{os.getpid()}\\n")
        sys.__dict__.setdefault("held", []).append(b"x" * 2**23)
    """)
    run = here.run("fuzz", "--backend", kernel, *SMALL, "--cases", 250, "--jobs", 1)
    assert run.status == 0 and run.report["cases"] == 250
    assert max(Counter(lines(here, "pids")).values()) < 130  # 1 GiB


def test_timed_run_spends_more_on_an_op_whose_cases_are_still_new():
    targets = [Target("", Stream(op), None) for op in ("exp", "add", "neg")]
    units, spent = adaptive_units(targets), Counter()
    for _, unit in zip(range(300), units, strict=False):
        op = unit.target.stream.op
        tried = Counter(UNKNOWN._replace(size=index * (op == "add")) for index in unit.indices)
        unit.take(Progress(len(unit.indices), tried=tried))
        unit.seconds = len(unit.indices) * (0.01 if op == "neg" else 0.001)
        unit.settle()
        spent[op] += unit.seconds
    assert spent["add"] == pytest.approx(2 * spent["exp"], rel=0.1)
    assert spent["neg"] == pytest.approx(spent["exp"], rel=0.1)  # slow cases get as much time, and no more
