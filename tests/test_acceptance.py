"""An acceptance covers the fault that was seen, from any seed, and nothing that comes later."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FORMATS = Path(__file__).with_name("formats")
LATER = {"LATER": "1"}
# The op, what it takes, and its result, where `later` says whether the second fault is there too.
PAIRS = {
    "one ULP, then a lost tail": (
        "abs",
        "np.where(later & (np.arange(x.size).reshape(x.shape) >= 64), 0, np.nextafter(abs(x), 99))",
    ),
    "a small error, then a larger one": ("abs", "abs(x) * np.float32(1.001 if later and x.size > 16 else 1.000001)"),
    "long rows, then short ones too": ("neg", "x if x.size > (20 if later else 100) else -x"),
    "some values, then others too": ("neg", "np.where(x < (0 if later else -2), x, -x)"),
    "a refusal, then a crash": ("neg", "-x if x.ndim < 3 else x[(0,) * 9] if later else refuse()"),
}


def planted(here, op, result):
    source = f"""
        later = "LATER" in os.environ

        def refuse():
            raise IndexError("too many axes")

        @opsieve.implements("{op}", dtypes=["float32"], finite=True, between=(-8, 8), empty=False)
        def kernel(x):
            return np.asarray({result}, np.float32)
    """
    return here.backend(source)


def accept_all(here, run):
    assert run.status == 1
    for finding in run.findings:
        assert finding["accepted"] or here.run("corpus", "accept", finding["id"], "--reason", "known").status == 0


@pytest.mark.nightly
@pytest.mark.parametrize("name", PAIRS)
def test_later_fault_is_a_new_finding_that_passes_without_it(here, name):
    kernel = planted(here, *PAIRS[name])
    accept_all(here, here.fuzz(kernel, cases=60))
    assert here.fuzz(kernel, "--seed", 2).status == 0
    run = here.fuzz(kernel, "--seed", 3, env=LATER)
    new = [finding for finding in run.findings if not finding["accepted"]]
    assert run.status == 1 and new[0]["elements"] <= 65
    replay = "replay", new[0]["case"], "--backend", kernel
    before, after = (here.run(*replay, env=env).findings for env in (None, LATER))
    assert after and [(f["severity"], f["message"]) for f in before] != [(f["severity"], f["message"]) for f in after]
    accept_all(here, run)
    assert here.fuzz(kernel, "--seed", 4, env=LATER).status == 0


@pytest.mark.parametrize(
    "result",
    [
        "-x * (1.001 if later else 1.00001)",
        "-x * (0 if later else 1.00001)",
        "-x + (1000 if later else 1)",
        "ctypes.string_at(0) if later else x[(0,) * 9]",
    ],
)
def test_replay_fails_when_the_accepted_answer_gets_worse(here, result):
    kernel = planted(here, "neg", result)
    accept_all(here, found := here.fuzz(kernel, cases=5))
    replay = "replay", found.findings[0]["case"], "--backend", kernel
    assert here.run(*replay).status == 0
    run = here.run(*replay, env=LATER)
    assert run.status == 1 and "worse than before" in run.out
    again = "corpus", "accept", found.findings[0]["id"], "--backend", kernel, "--reason", "so"
    assert here.run(*again, env=LATER).status == 0 and here.run(*replay, env=LATER).status == 0


@pytest.mark.nightly
def test_garbage_that_differs_between_runs_stays_accepted(here):
    kernel = planted(here, "neg", "-x + 2.0 ** (os.getpid() % 20) * (x.size > 8)")
    accept_all(here, here.fuzz(kernel, cases=40))
    assert [here.fuzz(kernel, "--seed", seed, cases=40).status for seed in (2, 3)] == [0, 0]
    assert all(here.run("replay", "opsieve-corpus", "--backend", kernel).status == 0 for _ in range(3))


def test_changed_declaration_outdates_the_survey_and_says_so(here):
    kernel = planted(here, *PAIRS["some values, then others too"])
    accept_all(here, here.fuzz(kernel, cases=60))
    here.write(kernel, (here.folder / kernel).read_text().replace("empty=False", "empty=False, ranks=[0, 1, 2]"))
    run = here.fuzz(kernel, cases=60)
    assert run.status == 0 and "accept the case again" in run.out


OLD = """
    later = "LATER" in os.environ

    @opsieve.implements("sum", dtypes=["float32"], fixed={"dim": -1}, ranks=[1, 2], finite=True)
    def total(x):
        return (x[..., :-1] if later and x.shape[-1] == 1024 else x)[..., :1024].astype(float).sum(-1).astype(x.dtype)

    @opsieve.implements("abs", dtypes=["float32"], finite=True, between=(-8, 8))
    def absolute(x):
        return np.asarray(abs(x) * np.float32(1.001 if later else 1.00001))
"""


def test_acceptances_of_format_3_cover_their_faults_and_no_later_ones(here):
    shutil.copytree(FORMATS / "accepted-3", here.corpus)
    before = {path: path.read_bytes() for path in here.corpus.iterdir()}
    fuzz = "fuzz", "--backend", here.backend(OLD), "--cases", 150, "--seed", 5
    run = here.run(*fuzz)
    assert run.status == 0 and len(run.findings) == 2
    assert {path: path.read_bytes() for path in here.corpus.iterdir()} == before
    assert {finding["op"] for finding in here.run(*fuzz, env=LATER).findings if not finding["accepted"]} == {
        "sum",
        "abs",
    }


@pytest.mark.parametrize("is_accepted", [False, True])
def test_merge_keeps_a_new_fault_that_needs_what_a_fixed_one_did(here, is_accepted):
    kernel = planted(here, "neg", "np.where((x < -5) if later else (x < 0) & (x > -2), x, -x)")
    old = here.fuzz(kernel, cases=60)
    if is_accepted:
        accept_all(here, old)
    night = here.fuzz(kernel, "--corpus", "night", cases=60, env=LATER)
    assert [finding["id"] for finding in night.findings] == [finding["id"] for finding in old.findings]
    assert "added 1 of 1" in here.run("corpus", "merge", "night").out
    assert "added 0 of 1" in here.run("corpus", "merge", "night").out
    assert here.run("replay", "opsieve-corpus", "--backend", kernel, env=LATER).status == 1
    assert sum("accepted" in json.loads(path.read_text()) for path in here.corpus.iterdir()) == is_accepted
