"""A finding says what matters, and the same facts keep faults apart."""

import json
from pathlib import Path

import pytest
import torch

from opsieve import Case
from opsieve.fuzz.triage.diagnosis.sentences import ANY_DTYPE, ANY_FLOAT, ANY_VALUES, CONTIGUOUS, OTHER_AXES
from tests.conftest import BACKENDS, Workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    here = Workspace(tmp_path_factory.mktemp("facts"))
    run = here.run("fuzz", "--backend", BACKENDS / "telling_faults.py", "--seed", 3, "--cases", 120)
    assert len(run.findings) == 5 and "what matters:\n  - " in run.out
    return {finding["op"]: finding["facts"] for finding in run.findings}


@pytest.mark.parametrize(
    ("op", "facts"),
    [
        ("softmax", ["passes with 256 columns, and fails with 257", ANY_FLOAT, CONTIGUOUS, ANY_VALUES]),
        ("neg", ["the output is wrong only in the last element of each row", ANY_DTYPE]),
        ("mul", ["the failure needs `other` to be broadcast along the last axis", ANY_DTYPE, CONTIGUOUS]),
        (
            "abs",
            ["fails when `input` is offset, and passes when it is contiguous, transposed, padded, strided or expanded"],
        ),
        ("floor", ["fails in bfloat16; passes in integers, float32, float64, float16"]),
    ],
)
def test_fact_is_told(told, op, facts):
    assert set(facts) <= set(told[op])


def _needs(run):
    return sorted((finding["needs"], finding["accepted"]) for finding in run.findings)


def test_fault_at_one_end_of_every_row_does_not_hide_another(here):
    kernel = here.write(
        "k.py",
        """
        import numpy as np, opsieve

        @opsieve.implements("neg", dtypes=["float32"], ranks=[1, 2])
        def neg(x):
            out = np.where(np.isnan(x), np.float32(0), -x)
            out[..., -1:] = 77
            return out
        """,
    )
    assert _needs(here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 200)) == [([], False), (["NaN"], False)]


def test_stride_that_matters_on_an_axis_of_length_1_is_shown_and_told(here):
    kernel = here.write(
        "k.py",
        """
        import opsieve

        @opsieve.implements("neg", arrays="torch", dtypes=["float32"], ranks=1)
        def neg(x):
            return -x * (x.stride(0) if len(x) == 1 else 1)
        """,
    )
    Case.from_call("neg", torch.ones(1)).save(path := here.folder / "case.json")
    stored = json.loads(path.read_text())
    stored["calls"][0]["args"]["input"]["strides"] = [3]
    path.write_text(json.dumps(stored))
    out = here.run("minimize", "case.json", "--backend", kernel).out
    assert "as_strided((1,), (3,), 0)" in out and CONTIGUOUS not in out
    assert "fails when `input` has an unusual stride on an axis of length 1" in out


def test_dtype_that_a_kernel_must_have_does_not_join_its_faults(here):
    kernel = here.write(
        "k.py",
        """
        import numpy as np, opsieve

        @opsieve.implements("neg", dtypes=["float16"])
        def neg(x):
            return np.where(np.isnan(x) | (x.size > 32), np.float16(77), -x)
        """,
    )
    run = here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 300)
    assert _needs(run) == [(["NaN"], False), (["more than 8 elements"], False)]


@pytest.mark.nightly
def test_accepted_fault_does_not_cover_a_later_one_with_the_same_needs(here):
    kernel = here.write(
        "k.py",
        """
        import os, numpy as np, opsieve

        @opsieve.implements("abs", dtypes=["float32"])
        def ignores_the_offset(x):
            if "WORSE" in os.environ and x.ndim == 2 and x.strides[0] < x.strides[1]:
                return abs(x.T).copy().reshape(x.shape)
            return abs(np.ndarray(x.shape, x.dtype, x.base, 0, x.strides))
        """,
    )
    fuzz, view = ("fuzz", "--backend", kernel, "--cases", 100), "a strided or offset view"
    here.run("corpus", "accept", here.run(*fuzz, "--seed", 1).findings[0]["id"], "--reason", "known")
    assert _needs(here.run(*fuzz, "--seed", 2)) == [([view], True)]
    worse = here.run(*fuzz, "--seed", 3, env={"WORSE": "1"})
    since = "a call that did better when a finding like it was accepted"
    assert (worse.status, _needs(worse)) == (1, [([since, view], False), ([view], True)])
    here.run("corpus", "accept", worse.findings[0]["id"], "--reason", "known too")
    assert here.run(*fuzz, "--seed", 4, env={"WORSE": "1"}).status == 0


def test_flaky_failure_keeps_its_rate_and_does_not_hide_a_steady_one(here):
    kernel = here.kernel("""
        if np.isnan(x).any(): return np.zeros_like(x)
        if os.urandom(1)[0] < 64: return np.full_like(x, -1)
    """)
    run = here.run("fuzz", "--backend", kernel, "--seed", 3, "--cases", 300, "--size", "small")
    flaky, steady = sorted(run.findings, key=lambda finding: finding["kind"])
    assert (flaky["kind"], steady["needs"], steady["rate"]) == ("nondeterminism", ["NaN"], 1)
    assert 0.02 < flaky["rate"] < 0.7 and "flaky: fails in " in run.out
    assert json.loads((here.folder / flaky["case"]).read_text())["finding"]["rate"] == flaky["rate"]
    assert [f["kind"] for f in here.run("replay", flaky["case"], "--backend", kernel).findings] == ["nondeterminism"]
    assert here.run_repro(flaky["case"], kernel).returncode == 1


def test_acceptance_from_format_version_1_still_covers_its_fault(here):
    """That release counted a kernel's only dtype among the needs."""
    accepted = Path(__file__).with_name("formats") / "version-1-accepted.json"
    here.write("opsieve-corpus/old.json", accepted.read_text())
    source = "import opsieve\nopsieve.implements('sum', dtypes=['int64'])(lambda x: x.ravel()[:32].sum())"
    run = here.run("fuzz", "--backend", here.write("k.py", source), "--seed", 2, "--cases", 100)
    assert (run.status, [finding["id"] for finding in run.findings]) == (0, ["old"])


def test_accepted_limit_on_columns_does_not_cover_a_later_one_on_rows(here):
    kernel = here.write(
        "k.py",
        """
        import os, opsieve

        @opsieve.implements("mm", dtypes=["int64"], contiguous=True, empty=False)
        def mm(a, b):
            out = a @ b
            out[:, 16:] = 0
            out[16:] *= "WORSE" not in os.environ
            return out
        """,
    )
    fuzz = "fuzz", "--backend", kernel, "--cases", 100, "--size", "small"
    (finding,) = here.run(*fuzz, "--seed", 1).findings
    assert {"passes with 16 columns, and fails with 17", OTHER_AXES} <= set(finding["facts"])
    here.run("corpus", "accept", finding["id"], "--reason", "known")
    assert (here.run(*fuzz, "--seed", 2).status, here.run(*fuzz, "--seed", 2, env={"WORSE": "1"}).status) == (0, 1)
