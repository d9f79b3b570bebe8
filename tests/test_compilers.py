"""What all compilers share, and a short slice of each. findings/ holds what long campaigns found."""

import sys

import numpy as np
import pytest
import torch

import opsieve
from opsieve.backends.compilers.route import Route
from opsieve.backends.loading import load
from opsieve.corpus.store import read_all
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.judge.judge import judge
from tests.conftest import BACKENDS, ROOT

pytestmark = pytest.mark.slow

FINDINGS = ROOT / "findings"
WITHOUT_OPSIEVE = "import sys; sys.modules['opsieve'] = None"


def compiler(here, body):
    head = "import ctypes, opsieve\n@opsieve.compiler(ops=['neg'], dtypes=['int32'])\ndef compile(program, inputs):\n"
    return here.write("compiler.py", f"{head}    {body}\n")


@pytest.mark.parametrize(
    ("backend", "op", "needs"),
    [
        ("tvm", "sub", "the keyword alpha"),
        pytest.param("onnxruntime", "amax", "crash", marks=pytest.mark.nightly),
        ("tinygrad", "round", "integers"),
        ("mlx", "logsumexp", "integers"),
    ],
)
def test_real_defect_is_found_and_reproduces_alone_while_a_sound_op_passes(here, backend, op, needs):
    dtype = {"onnxruntime": "float32", "mlx": "uint8"}.get(backend, "int32")
    flags = "--op", op, "--op", "neg", "--dtype", dtype, "--size", "small", "--cases", 30, "--minimize", "5s"
    run = here.run("fuzz", "--backend", backend, *flags, "--seed", 1, "--jobs", 1)
    assert run.report["ops"]["neg"]["passed"] > 20 and {finding["op"] for finding in run.findings} == {op}
    finding = next(finding for finding in run.findings if needs in [*finding["needs"], finding["kind"]])
    if backend == "tinygrad":  # the quickest to start
        assert "expected" in here.run_repro(finding["case"], backend, WITHOUT_OPSIEVE).stderr


def test_jax_runs_forward_and_backward(here):
    run = here.run("fuzz", "--backend", "jax", "--op", "tanh", "--grad", "--size", "small", "--cases", 8, "--seed", 1)
    assert run.status == 0 and run.report["ops"]["tanh"]["gradients"]


def test_inductor_compiles_past_the_recompile_limit_and_never_runs_eager():
    from opsieve.backends.compilers.inductor.steps import Compiled

    backend, _ = load("inductor")
    before = Route.compiles
    for length in range(2, 4 + torch._dynamo.config.recompile_limit):  # a view needs no C++, and so is quick
        assert judge(opsieve.Case.from_call("permute", torch.ones(length, 2), (1, 0)), backend).outcome == "passed"
    assert Route.compiles - before > torch._dynamo.config.recompile_limit

    for value in 0.0, float("nan"):  # Dynamo guards on whether a 0-d float64 is NaN
        case = opsieve.Case.from_call("unsqueeze", torch.tensor(value, dtype=torch.float64), 0)
        assert judge(case, backend).outcome == "passed"

    with pytest.raises(RuntimeError, match="recompile"):
        Compiled(lambda x: (x.t(),), [torch.ones(2, 3)])(torch.ones(2, 4))
    with pytest.raises(torch._dynamo.exc.Unsupported):
        Compiled(lambda x: (print(x) or x.t(),), [torch.ones(2, 3)])


def test_one_compile_serves_a_family():
    backend, _ = load(str(BACKENDS / "eager_compiler.py"))
    (stream,) = Plan([], None, 1, ["add"], cases=480, size="small").streams(backend.contracts)
    cases, before = list(map(stream.case, range(480))), Route.compiles
    assert all(judge(case, backend).outcome == "passed" for case in cases)
    assert Route.compiles - before <= 480 / 20
    assert len({tensor.array.tobytes() for case in cases for tensor in case.tensors}) > 200


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError('lowering')", "in compile, KeyError"),
        ("return lambda x: 1 / 0", "in run, ZeroDivisionError"),
        ("ctypes.string_at(0)", "in compile, the process was killed by SIGSEGV"),
    ],
)
def test_crash_names_its_stage(here, body, message):
    opsieve.Case.from_call("neg", np.ones(2, "int32")).save(here.folder / "case.json")
    (finding,) = here.run("replay", "case.json", "--backend", compiler(here, body)).findings
    assert finding["kind"] == "crash" and finding["message"].startswith(message)


def test_fault_that_an_op_shares_with_its_in_place_form_is_one_finding(here):
    source = """
        import opsieve
        @opsieve.compiler(ops=["neg", "neg_"], dtypes=["int32"])
        def compile(program, inputs):
            return lambda x: program(x.abs_() if "neg_" in program.__code__.co_names else x.abs())
    """
    run = here.run(
        "fuzz", "--backend", here.write("compiler.py", source), "--cases", 40, "--size", "small", "--seed", 1
    )
    assert run.report["ops"]["neg_"]["failed"] and [finding["op"] for finding in run.findings] == ["neg"]


def test_what_a_compiler_says_it_lacks_is_unsupported(here):
    run = here.run("fuzz", "--backend", compiler(here, "raise NotImplementedError('no neg')"), "--cases", 5)
    assert run.refused("no case was judged", "in compile, no neg") and not run.findings


def test_layout_that_the_adapter_would_copy_and_a_documented_convention_are_not_tested(here):
    x = np.ones((2, 3), "int32")
    opsieve.Case.from_call("neg", x.T).save(here.corpus / "transposed.json")
    opsieve.Case.from_call("copysign", x, x).save(here.corpus / "convention.json")
    opsieve.Case.from_call("abs", x).save(here.corpus / "plain.json")
    counts = here.run("replay", here.corpus, "--backend", "tinygrad").report["ops"]
    assert (counts["neg"]["unsupported"], counts["copysign"]["unsupported"], counts["abs"]["passed"]) == (1, 1, 1)


def test_absent_compiler_gets_a_hint_and_none_is_imported_unless_chosen(here):
    hidden = "import sys; sys.modules['tinygrad'] = None; import opsieve.cli as c; c.main()"
    done = here.spawn([sys.executable, "-X", "importtime", "-c", hidden, "fuzz", "--backend", "tinygrad"])
    assert done.returncode == 2 and "pip install tinygrad" in done.stderr
    assert not [line for line in done.stderr.splitlines() if line.split("|")[-1].strip() in ("tvm", "onnxruntime")]
    assert here.run("fuzz", "--backend", "tvm:metal").refused("tvm:metal")


def test_every_kept_finding_is_accepted_for_a_reason_of_its_own():
    cases, problems = read_all([FINDINGS])
    reasons = [stored.entry.accepted[stored.entry.finding.backend].reason for stored in cases]
    assert not problems and len(set(reasons)) == len(reasons) > 0
