"""Triton kernels from the command line. benchmarks/triton runs the same kernels at length."""

import numpy as np
import pytest

from benchmarks.triton.__main__ import BACKENDS, is_found
from benchmarks.triton.planted import FAULTS
from opsieve import Case
from tests.conftest import EXAMPLES

EXP = """
    import triton
    import triton.language as tl

    @triton.jit
    def _exp(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.exp(tl.load(x + at, mask=at < n).to(tl.float32)), mask=at < n)

    @opsieve.implements("exp", arrays="torch", dtypes=["float32", "bfloat16"], contiguous=True, device="cuda")
    def exp(x):
        _exp[(triton.cdiv(x.numel(), 32),)](x, out := torch.empty_like(x), x.numel(), BLOCK=32)
        return out
"""
IN_CI = ["no_other_in_minimum", "split_without_atomic"]


def far_out(here):
    """Where the rounding of exp's scaled argument shows most."""
    Case.from_call("exp", np.linspace(60, 80, 32, dtype=np.float32)).save(here.folder / "far.json")
    return "far.json"


def test_kernel_runs_with_no_gpu_at_tritons_accuracy_and_its_blocks_become_tiles(here):
    run = here.fuzz(here.backend(EXP), env={"TRITON_INTERPRET": "1"})
    assert run.status == 0 and "with Triton in the interpreter" in run.out and "exp: tiles=[32]" in run.out
    for old, new in ('device="cuda"', 'accuracy="strict"'), ("tl.exp(", "1.0001 * tl.exp("):
        run = here.run("replay", far_out(here), "--backend", here.backend(EXP.replace(old, new), "other.py"))
        assert run.status == 1 and run.findings[0]["severity"] == "inexact"
    assert here.run("replay", far_out(here), "--backend", "kernel.py").status == 0


@pytest.mark.slow
def test_stray_load_is_found_with_its_line_and_reproduced_though_the_answer_is_right(here):
    run = here.fuzz(kernel := here.backend(EXP.replace("x + at, mask=at < n", "x + at")), "--sanitize", cases=20)
    (finding,) = run.findings
    assert (finding["kind"], finding["elements"]) == ("memory", 1) and "the answer is right" in finding["message"]
    assert "kernel.py, line 14: tl.store(out + at, tl.exp(tl.load(x + at)" in finding["message"]
    assert "stray load at element 1 of x" in here.run_repro(finding["case"], kernel).stderr
    assert here.run_repro(finding["case"], here.backend(EXP)).stdout == "right\n"


@pytest.mark.nightly
def test_check_runs_a_triton_kernel_of_a_test_module(here):
    check = '\n    opsieve.check("exp", exp, cases=20, size="small")\n'
    ran = here.spawn([here.command()[0], here.backend(EXP.replace("32),)]", "33),)]") + check)])
    assert ran.returncode == 1 and "the poison in memory that nobody wrote" in ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize("module", dict.fromkeys(BACKENDS.values()))
def test_right_kernels_pass(here, module):
    run = here.fuzz(module, cases=25)
    assert run.status == 0 and all(counts["passed"] >= 20 for counts in run.report["ops"].values())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in IN_CI else pytest.mark.nightly) for name in FAULTS]
)
def test_planted_fault_is_found_and_minimized(here, name, request):
    if name == "rows_along_y":
        request.applymarker(pytest.mark.xfail(reason="a default run seldom draws over 65,535 rows for this reference"))
    op, _, _, dtype = FAULTS[name]
    flags = "--op", op, "--dtype", dtype, *["--size", "mixed"] * (name not in IN_CI)
    run = here.fuzz(BACKENDS[op], *flags, cases=50 if name in IN_CI else 1000, env={"PLANTED": name})
    assert any(is_found(name, finding) for finding in run.findings), run.out


@pytest.mark.slow
def test_ligers_kernels_run_forward_and_backward(here):
    run = here.fuzz(EXAMPLES / "liger_kernels.py", cases=15)
    assert run.status == 0 and all(counts["gradients"] >= 10 for counts in run.report["ops"].values())
