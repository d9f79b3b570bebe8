"""Faults in OpenCL kernels that the values of one run do not show."""

import json

import numpy as np
import pytest

from opsieve import Case, opencl
from tests.conftest import BACKENDS, EXAMPLES

pytestmark = pytest.mark.slow

FAULTY = BACKENDS / "device_faults.py"


def _fuzz(here, ops, *flags):
    run = here.run("fuzz", "--backend", FAULTY, "--seed", 1, *(f"--op={op}" for op in ops), *flags)
    assert len({finding["op"] for finding in run.findings}) == len(run.findings)
    return {finding["op"]: finding for finding in run.findings}


def test_stray_access_is_found_though_the_answer_is_right_and_a_vector_load_is_not(here):
    found = _fuzz(here, ["neg", "abs", "floor", "trunc"], "--cases", 80)
    right = "\nthe answer is right all the same"
    assert {op: (finding["kind"], finding["message"]) for op, finding in found.items()} == {
        "neg": ("memory", "reads_after reads element 1 of `x`, a buffer of 1" + right),
        "abs": ("memory", "reads_before reads element -1 of `x`, a buffer of 1" + right),
        "floor": ("memory", "writes_after writes element 1 of `out`, a buffer of 1" + right),
    }
    assert len(here.run("replay", "opsieve-corpus", "--backend", FAULTY).findings) == 3
    assert "reads element -1 of `x`" in here.run_repro(found["abs"]["case"], FAULTY).stderr


def test_in_a_launch_by_a_library_a_stray_read_is_found_and_a_vector_load_is_not(here):
    for op in ("trunc", "neg"):
        Case.from_call(op, np.ones(9, np.float32)).save(here.folder / f"{op}.json")
    run = here.run("replay", "trunc.json", "neg.json", "--backend", BACKENDS / "own_launches.py")
    assert [(finding["op"], "SIGSEGV" in finding["message"]) for finding in run.findings] == [("neg", True)]
    assert run.report["ops"]["trunc"]["passed"] == 1


@pytest.mark.nightly
def test_unwritten_output_and_an_assumed_group_size_are_found(here):
    found = _fuzz(here, ["ceil", "clone"], "--cases", 40)
    assert "the poison in memory that nobody wrote" in found["ceil"]["message"]
    assert "fails with work-groups of 4 lanes, and passes with 64" in found["clone"]["facts"]


@pytest.mark.nightly
def test_accumulating_without_atomics_is_a_race_on_threads(here):
    """The threads overlap only when both cores are free at once, so it goes on until they have."""
    flags = "fuzz", "--backend", FAULTY, "--op", "sum", "--cases", 400, "--jobs", 1
    findings = next(filter(None, (here.run(*flags, "--seed", seed).findings for seed in range(20))))
    assert [finding["kind"] for finding in findings] == ["race"]


def test_sanitizer_names_the_line_of_each_fault(here):
    found = _fuzz(here, ["round", "sum", "relu", "sign", "neg", "trunc"], "--cases", 8, "--sanitize")
    wanted = {
        "round": ("race", "data race at local memory", "float mine = lane ? shared[lane - 1] : 0;"),
        "sum": ("race", "data race at global memory", "if (i < n) *out = (ulong)*out + x[i];"),
        "relu": ("race", "divergence", "barrier(CLK_LOCAL_MEM_FENCE);"),
        "sign": ("memory", "uninitialized", "if (i < n && out[i] != NEVER)"),
        "neg": ("memory", "Invalid read", "if (i < n) out[i] = x[i + 1] == NEVER"),
    }
    source = [line.strip() for line in FAULTY.with_suffix(".cl").read_text().splitlines()]
    assert found.keys() == wanted.keys()
    for op, (kind, what, code) in wanted.items():
        line = next(number for number, text in enumerate(source, 1) if text.startswith(code))
        assert found[op]["kind"] == kind and found[op]["elements"] <= 2 and what in found[op]["message"]
        assert f"device_faults.cl, line {line}: {code}" in found[op]["message"]

    case = found["round"]["case"]
    assert json.loads((here.folder / case).read_text())["settings"] == {"sanitize": True}
    assert here.run("replay", case, "--backend", FAULTY).status == 1
    assert "data race at local memory" in here.run_repro(case, FAULTY).stderr


def test_sanitizer_refuses_to_run_where_it_would_check_nothing(here):
    assert here.run("fuzz", "--backend", "torch", "--sanitize").refused("--sanitize is for OpenCL and Triton kernels")
    assert here.run("fuzz", "--sanitize", env={"PATH": ""}).refused("apt-get install oclgrind")


def test_kernel_that_the_sanitizer_cannot_run_is_not_blamed(here):
    here.copy(EXAMPLES / "opencl_kernel.py")
    source = (EXAMPLES / "opencl_kernel.cl").read_text().replace("float total = 0;", "float total = unknown_to_it();")
    here.write("opencl_kernel.cl", "float unknown_to_it(void);\n" + source)
    run = here.run("fuzz", "--backend", "opencl_kernel.py", "--sanitize", "--cases", 3, "--seed", 1)
    assert not run.findings and "Oclgrind cannot run this kernel" in run.err and "unknown_to_it" in run.err


@pytest.mark.parametrize("place", [3, -1])
def test_canaries_show_a_stray_write_where_there_are_no_guard_pages(tmp_path, place):
    (tmp_path / "k.cl").write_text("kernel void poke(global int *x, long at) { x[at] = 0; }")
    program = opencl.Program(tmp_path / "k.cl")
    with opencl.checked(guard=None):
        program.launch("poke", 1, 1, opencl.empty((3,), np.int32), 2)
    with pytest.raises(opencl.DeviceFault, match=f"writes element {place} of `x`"), opencl.checked(guard=None):
        program.launch("poke", 1, 1, opencl.empty((3,), np.int32), place)


def test_faults_of_drivers_are_accepted_cases(here):
    here.copy(EXAMPLES / "driver_faults")
    run = here.run("replay", "opsieve-corpus")
    assert run.status == 0 and len(run.findings) + len(run.report["now_passing"]) == len(list(here.corpus.iterdir()))
