"""The life of a saved case: replay, accept, minimize, repro, merge."""

import json
import shutil
import sys

import numpy as np
import pytest

import opsieve
from opsieve.corpus import files
from opsieve.corpus.store import SHIPPED
from tests.conftest import Workspace

FAULT = "if (x < 0).any(): return x.copy()"
WITHOUT_OPSIEVE = "import sys; sys.path[:] = [p for p in sys.path if p]; sys.modules['opsieve'] = None"


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("found"))
    (finding,) = space.run("fuzz", "--backend", space.kernel(FAULT), "--seed", 1, "--cases", 50).findings
    return space, finding


@pytest.fixture
def found(here, first_run):
    """A finding on kernel.py, in a copy of the folder that it was made in."""
    shutil.copytree(first_run[0].folder, here.folder, dirs_exist_ok=True)
    return first_run[1]


def test_file_says_what_produced_it(here, found):
    finding = json.loads((here.folder / found["case"]).read_text())["finding"]
    assert (finding["backend"], finding["needs"], finding["minimized"]) == ("kernel.py", ["negative"], True)
    assert finding["found_with"].keys() >= {"opsieve", "torch", "numpy", "device", "seed"}
    assert "torch.tensor([-1.0], dtype=torch.float32)" in here.run("corpus", "show", found["id"][:12]).out
    assert found["id"] in here.run("corpus", "list").out


def test_case_fails_until_accepted_and_is_pointed_out_once_fixed(here, found):
    replay = "replay", found["case"], "--backend", here.folder / "kernel.py"
    assert here.run(*replay).status == 1
    assert here.run("corpus", "accept", found["id"]).refused("--reason")
    assert here.run("corpus", "accept", found["case"], "--reason", "waits for a driver").status == 0
    run = here.run(*replay)
    assert (run.status, run.findings[0]["accepted"]) == (0, True) and "waits for a driver" in run.out

    assert here.run("replay", found["case"], "--backend", here.kernel(FAULT, "other.py")).status == 1
    here.kernel("if (x < 0).any(): raise ValueError")
    assert here.run(*replay).status == 1  # another kind of failure is not covered

    here.kernel("pass")
    run = here.run(*replay)
    assert run.status == 0 and "is accepted but now passes" in run.out
    assert here.run("corpus", "accept", found["id"], "--revoke").status == 0
    assert not files.load(here.folder / found["case"]).accepted


def test_acceptance_does_not_pass_to_a_new_fault_that_needs_the_same(here, found):
    here.run("corpus", "accept", found["id"], "--reason", "known")
    here.kernel("if ((x < -1.5) & (x > -3)).any(): return x.copy()")
    run = here.run("fuzz", "--backend", "kernel.py", "--seed", 2, "--cases", 100)
    assert run.status == 1 and len(list(here.corpus.iterdir())) == 2


def test_case_file_alone_imports_nothing(here, found):
    here.write("kernel.py", "open('imported', 'w')\n" + (here.folder / "kernel.py").read_text())
    run = here.run("replay", found["case"])
    assert run.refused("--backend kernel.py") and not (here.folder / "imported").exists()
    here.write("pyproject.toml", '[tool.opsieve]\nbackend = "kernel.py"\n')
    assert here.run("replay", found["case"]).status == 1


def test_module_name_is_a_backend(here, found):
    assert here.run("replay", found["case"], "--backend", "kernel").status == 1


def test_accepting_a_shipped_case_copies_it(here):
    kernel = here.write("k.py", "import opsieve\nopsieve.implements('exp')(lambda x: x)")
    assert here.run("corpus", "accept", "exp-float64", "--backend", kernel, "--reason", "so").status == 0
    run = here.run("replay", "--backend", kernel)
    assert (run.status, [f["case"] for f in run.findings]) == (0, ["opsieve-corpus/exp-float64-near-overflow.json"])


def test_minimize_serves_a_case_that_no_sampler_made_and_keeps_the_original(here):
    x = np.abs(np.random.default_rng(0).normal(size=(40, 30, 7))).astype(np.float32)
    x[17, 22, 3] = -0.37
    opsieve.Case.from_call("exp", x.transpose(2, 0, 1)[:, 1::2]).save(here.folder / "mine.json")
    before = (here.folder / "mine.json").read_bytes()
    assert here.run("minimize", "mine.json", "--backend", here.kernel(FAULT)).status == 1
    assert files.load(here.folder / "mine.json").case.tensors[0].array.tolist() == [-1]
    assert (here.folder / "mine.json.orig").read_bytes() == before
    passing = here.run("minimize", "mine.json", "--backend", "opencl")
    assert passing.status == 0 and "nothing to minimize" in passing.out


def test_two_calls_keep_their_aliasing_and_minimize_to_the_one_at_fault(here):
    kernel = here.write(
        "k.py",
        """
        import numpy as np, opsieve
        opsieve.implements("add")(lambda a, b, alpha=1: a + alpha * b * np.shares_memory(a, b))
        opsieve.implements("mul")(lambda a, b: a * b + 1)
        """,
    )
    shutil.copy(SHIPPED / "add-then-mul-aliased.json", here.folder / "two.json")
    assert [f["op"] for f in here.run("replay", "two.json", "--backend", kernel).findings] == ["mul"]
    assert here.run_repro("two.json", "torch", WITHOUT_OPSIEVE).stdout == "right\n"
    here.run("minimize", "two.json", "--backend", kernel)
    assert [call.op for call in files.load(here.folder / "two.json").case.calls] == ["mul"]


def test_repro_runs_without_opsieve_from_an_awkward_path(here, found):
    kernel = here.kernel(FAULT, 'it\'s "odd" {0}.py')
    failing = here.run_repro(found["id"], kernel, WITHOUT_OPSIEVE)
    assert failing.returncode == 1 and "got -1.0" in failing.stderr
    here.kernel("pass", kernel)
    assert here.spawn([sys.executable, "script.py"]).stdout == "right\n"


def test_merge_drops_duplicates_and_keeps_acceptances(here, found):
    shutil.copytree(here.corpus, here.folder / "theirs")
    here.run("corpus", "accept", found["id"], "--reason", "theirs", "--corpus", "theirs")
    for name in ("a", "b"):
        opsieve.Case.from_call("exp", np.ones(2)).save(here.folder / "theirs" / f"{name}.json")
    for added in (1, 0):
        assert f"added {added} of 3" in here.run("corpus", "merge", "theirs").out
    assert files.load(here.folder / found["case"]).accepted["kernel.py"].reason == "theirs"
