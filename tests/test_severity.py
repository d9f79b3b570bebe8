"""Each failure is ranked by its harm, and every report leads with the worst."""

import re
from math import inf, nan
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import tensor

from opsieve import Case
from opsieve.fuzz.judge.judge import judge
from opsieve.fuzz.triage.severity import severity
from tests.oracle.harness import backend_of

ones = torch.ones


def raising(error):
    def kernel(*_):
        raise error

    return kernel


@pytest.mark.parametrize(
    ("expected", "op", "args", "kernel"),
    [
        ("wrong", "exp", [ones(1)], torch.zeros_like),
        ("wrong", "exp", [ones(1)], lambda x: x * nan),
        ("wrong", "exp", [ones(1)], lambda x: x.exp().double()),
        ("wrong", "exp", [ones(1)], lambda x: x[5]),
        ("wrong", "neg", [tensor([1000])], lambda x: 1 - x),
        ("wrong", "tanh", [tensor([1000.0])], torch.zeros_like),
        ("wrong", "softmax", [torch.zeros(1000), 0], lambda x, dim: torch.zeros_like(x)),
        ("wrong", "softmax", [tensor([100.0, 0]), 0], lambda x, dim: x.exp() / x.exp().sum()),
        ("wrong", "sum", [ones(1000, dtype=torch.bfloat16)], lambda x: x[0] * 0),
        ("wrong", "layer_norm", [torch.arange(512.0).bfloat16(), (512,)], lambda x, shape: x * 0),
        ("wrong", "neg", [tensor([1.0, 2, 3])], lambda x: x * tensor([-1.0001, -1, 1])),  # the worst element counts
        ("edge", "relu", [tensor([nan])], torch.zeros_like),
        ("edge", "log", [tensor([-1.0])], torch.zeros_like),
        ("edge", "erf", [tensor([0.0])], lambda x: -x),
        ("edge", "exp", [tensor([-100.0])], torch.zeros_like),
        ("edge", "mul", [tensor([1e30]), tensor([1e-30])], lambda a, b: a * inf),
        ("edge", "abs", [tensor([-(2**40)])], lambda x: x.int().long()),
        ("edge", "sum", [ones(0)], lambda x: tensor(1.0)),
        ("edge", "exp", [ones(1)], raising(ValueError("only matrices"))),
        ("inexact", "exp", [ones(1)], lambda x: x.exp() * 1.001),
        ("inexact", "exp", [tensor([1.0, nan])], lambda x: x.exp() * 1.001),
        ("inexact", "gelu", [tensor([-4.0])], lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
        ("inexact", "abs", [tensor([0.0])], lambda x: x + 1e-45),
        ("inexact", "expm1", [tensor([1e-9])], lambda x: x.exp() - 1),
        ("inexact", "sum", [tensor([100.3, -100.0])], lambda x: x.bfloat16().float().sum()),
        ("inexact", "sum", [ones(1000, dtype=torch.bfloat16)], lambda x: x[0] * 256),  # it stalls in 16 bits
    ],
)
def test_rule(expected, op, args, kernel):
    case = Case.from_call(op, *args)
    assert str(severity(case, judge(case, backend_of(op, kernel, arrays="torch")).failure)) == expected


def test_error_is_in_ulps_and_relative_to_the_output():
    case = Case.from_call("neg", np.float32([1, 4]))
    failure = judge(case, backend_of("neg", lambda x: -x - np.float32([3 * 2**-23, 0]))).failure
    assert failure.error[:3] == (3, pytest.approx(3 * 2**-23 / 4, 0.01), 1)


THREE = """
    opsieve.implements("abs", dtypes=["float32"], finite=True)(lambda x: np.abs(x) * np.float32(0.9999))
    opsieve.implements("exp", dtypes=["float32"])(lambda x: np.exp(np.where(x != x, 0, x).astype(float)).astype("f"))
    opsieve.implements("neg", dtypes=["int8"])(lambda x: -x if x.size < 20 else x * 0)
"""


def test_terminal_and_reports_lead_with_the_worst_and_count_what_each_spoiled(here):
    run = here.fuzz(here.backend(THREE), "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert [(f["op"], f["severity"]) for f in run.findings] == [("neg", "wrong"), ("exp", "edge"), ("abs", "inexact")]
    assert all(finding["spoiled"] == run.report["ops"][finding["op"]]["failed"] > 0 for finding in run.findings)
    assert run.findings[1]["error"] == {"ulps": None, "relative": None}
    assert run.findings[2]["error"]["relative"] == pytest.approx(1e-4, 0.01)
    for text in (run.out, *((here.folder / name).read_text() for name in ("r.xml", "r.md", "r.html"))):
        assert list(dict.fromkeys(re.findall(r"(\w+)-value-", text))) == ["neg", "exp", "abs"]
        assert f"made {run.findings[0]['spoiled']} cases fail" in text and "ULPs" in text
    blocks = [block.splitlines() for block in re.split("\n\n+", run.out) if block.startswith("FAILED")]
    assert "declare" not in "".join(blocks[0]) and len(blocks) == 3
    assert all(sum(not line.startswith("  - ") for line in block) <= 5 for block in blocks[1:])


def test_fail_on_sets_what_is_red(here):
    kernel = here.backend(THREE)
    cases = {finding["severity"]: finding["case"] for finding in here.fuzz(kernel, cases=60).findings}
    for least, statuses in {"wrong": [1, 0, 0], "edge": [1, 1, 0], "inexact": [1, 1, 1]}.items():
        flags = "--backend", kernel, "--fail-on", least
        assert [here.run("replay", case, *flags).status for case in cases.values()] == statuses
    here.write("pyproject.toml", '[tool.opsieve]\nfail-on = "edge"')
    run = here.fuzz(kernel, "--op", "abs", "--junit", "r.xml", cases=60)
    assert (run.status, len(run.findings)) == (0, 1) and "FAILED" not in run.out
    assert not list(ElementTree.parse(here.folder / "r.xml").iter("failure"))


def test_refusing_every_call_is_not_green_under_fail_on(here):
    run = here.fuzz(here.kernel("raise NotImplementedError"), "--fail-on", "wrong", cases=20)
    assert run.status == 2 and run.report["untested"]


def test_gross_fault_is_found_beside_a_small_one_and_stays_gross_when_minimized(here):
    source = """
        @opsieve.implements("sum", dtypes=["float32"], ranks=1, finite=True, absent=["dim"])
        def total(x):
            return np.float32(x[:1024].astype(float).sum() * 1.0001)
    """
    first, second = here.run("fuzz", "--backend", here.backend(source), "--seed", 1, "--cases", 100).findings[:2]
    assert (first["severity"], first["elements"], first["error"]["relative"]) == ("wrong", 1025, 1)
    assert "passes with 1,024 columns, and fails with 1,025" in first["facts"] and second["severity"] == "inexact"


@pytest.mark.parametrize(
    ("condition", "declaration"),
    [
        ("x.ndim == 2", "ranks=[2]"),
        ("x.size", "empty=False"),
        ("x.ndim == 0 or x.shape[-1] <= 16", "extents={-1: range(1, 17)}"),
        ("x.dtype == np.float32", 'dtypes=["float32"]'),
        ("dim in (-1, x.ndim - 1)", 'fixed={"dim": -1}'),
    ],
)
def test_refusal_is_no_crash_and_names_the_declaration_that_covers_it(here, condition, declaration):
    source = f"""
        @opsieve.implements("cumsum", **dict(dtypes=["float32", "float64"]) | dict(DECLARED))
        def cumsum(x, dim):
            assert {condition}, "not for this"
            return torch.cumsum(torch.tensor(x), dim).numpy()
    """
    run = here.fuzz(here.backend(source.replace("DECLARED", "")), cases=60)
    assert "refused a valid call" in run.out and "crash" not in run.out and f"declare {declaration}" in run.out
    assert {(finding["severity"], finding["refused"]) for finding in run.findings} == {("edge", True)}
    assert here.fuzz(here.backend(source.replace("DECLARED", declaration), "declared.py"), cases=60).status == 0


def test_default_that_differs_from_torchs_is_named(here):
    source = """
        @opsieve.implements("leaky_relu", arrays="torch", dtypes=["float32"])
        def leaky_relu(x, negative_slope=0.2):
            return F.leaky_relu(x, negative_slope)
    """
    run = here.fuzz(here.backend(source), cases=40)
    remark = "the kernel's default for negative_slope is 0.2, and torch's is 0.01"
    assert run.out.count(remark) == 2 and run.report["notes"] == [f"leaky_relu: {remark}"]
