"""A reference in torch gets all that an op of the catalogue does."""

import json
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings

import opsieve
from benchmarks.fused.__main__ import KERNELS, fuzzed
from opsieve.case.dtypes import BFLOAT16, FLOAT32
from opsieve.errors import UsageError
from opsieve.ops import real, reference_of
from tests.conftest import EXAMPLES

WITHOUT_OPSIEVE = "import sys; sys.modules['opsieve'] = None"
RIGHT = (EXAMPLES / "fused_norm.py").read_text()
WITHOUT_TAIL = RIGHT.replace("h.split(32, -1)", "h.split(32, -1)[: h.shape[-1] // 32 or 1]")
QUICK = {"cases": 60, "size": "small", "seed": 1}


@pytest.mark.slow
def test_tail_fault_is_found_minimized_replayed_and_reproduced(here):
    run = here.fuzz(kernel := here.write("norm.py", WITHOUT_TAIL), "--html", "page.html", "--junit", "junit.xml")
    finding, case = run.findings[0], here.folder / run.findings[0]["case"]
    assert (run.status, finding["op"], finding["severity"]) == (1, "add_norm", "wrong")
    assert 'shapes={"x": "... a", "residual": "... a", "weight": "a"}' in run.out + run.err
    assert "passes on the example" in run.out and "33" in run.out and finding["elements"] <= 3 * 33
    assert all("add_norm" in (here.folder / name).read_text() for name in ("page.html", "junit.xml"))
    assert "rms_norm" not in case.read_text()
    assert here.run("minimize", case, "--backend", kernel, "--output", "again.json").status == 1
    assert here.run("replay", "again.json", "--backend", kernel).status == 1
    assert "expected a value in" in here.run_repro(case, kernel, WITHOUT_OPSIEVE).stderr
    assert "add_norm(" in here.run("corpus", "show", finding["id"]).out
    assert here.run("corpus", "accept", "add_norm", "--backend", kernel, "--reason", "known").status == 0
    assert here.run("replay", "--backend", kernel).status == 0
    again = here.fuzz(kernel, "--seed", 2, cases=40)
    assert again.status == 0 and "survey" not in again.out + again.err

    here.write(kernel, RIGHT)
    assert here.run("replay", "--backend", kernel).report["now_passing"]
    assert here.run_repro(case, kernel).stdout == "right\n"


def test_right_kernel_passes_and_the_lengths_tried_are_shown(here):
    source = RIGHT + '\nopsieve.implements("neg", arrays="torch", dtypes=["int8"])(torch.neg)\n'
    run = here.fuzz(here.write("norm.py", source))
    assert run.status == 0 and run.report["ops"]["add_norm"]["passed"] > 140
    lengths = {each["op"]: each["lengths"] for each in run.report["axes"]}
    assert lengths["add_norm"]["a"][1] > 64 and lengths["neg"]["-1"][1] > 64
    assert "add_norm on norm.py was tried with" in run.out and "neg on norm.py was tried with" in run.out


@pytest.mark.nightly
def test_argument_that_the_reference_writes_is_judged_and_another_must_stay(here):
    source = """
        def step(p, grad, lr):
            p.sub_(grad, alpha=lr)

        @opsieve.implements(step, example=(torch.randn(8), torch.randn(8), 0.1))
        def kernel(p, grad, lr):
            {}
    """
    bodies = "p.copy_(p - lr * grad)", "p.copy_(p - 0.1 * grad)", "p.sub_(grad.mul_(lr))"
    runs = [here.fuzz(here.backend(source.format(body), f"k{k}.py"), cases=40) for k, body in enumerate(bodies)]
    assert [run.findings[0]["kind"] if run.findings else None for run in runs] == [None, "value", "mutation"]


def test_backend_that_patches_torch_does_not_change_its_reference(here):
    source = """
        torch.tanh = lambda x: x.clamp(-1, 1)
        opsieve.implements(lambda x: torch.tanh(x) * x, example=torch.randn(4), name="f")(lambda x: torch.tanh(x) * x)
    """
    assert here.fuzz(here.backend(source), "--minimize", "1s", cases=20).status == 1


@pytest.mark.parametrize(
    ("reference", "kernel", "words"),
    [
        ("lambda x: F.dropout(x)", "lambda x: x", ["draws random numbers"]),
        ("lambda x: x[9]", "lambda x: x", ["raises IndexError"]),
        ("lambda x: x", "lambda x, y: x", ["the kernel cannot be called as", "'y'"]),
    ],
)
def test_bad_declaration_ends_the_run_with_one_line(here, reference, kernel, words):
    source = f"opsieve.implements({reference}, example=(torch.randn(4),), name='f')({kernel})"
    assert here.fuzz(here.backend(source)).refused(*words)


def test_op_without_a_rule_on_a_branch_that_the_example_misses_is_named(here):
    source = """
        def f(x, flag):
            return x.lgamma() if flag else x.exp()

        opsieve.implements(f, example=(torch.randn(4), False))(f)
    """
    assert here.fuzz(here.backend(source)).refused("no rule for aten.lgamma")


def gated(gate, up):
    return F.silu(gate) * up


def test_check_takes_a_function():
    example = torch.randn(4, 8), torch.randn(4, 8)
    opsieve.check(gated, lambda a, b: a * a.sigmoid() * b, example=example, **QUICK)
    with pytest.raises(AssertionError, match=r"gated\(gate, up\)") as raised:
        opsieve.check(gated, lambda a, b: a * (1.702 * a).sigmoid() * b, example=example, **QUICK)
    assert "wrong only" not in str(raised.value)  # though it is grossly wrong only for some values


def test_check_gives_both_modules_the_same_parameters():
    class Mine(torch.nn.Module):
        def __init__(self, uses_bias):
            super().__init__()
            self.uses_bias = uses_bias
            self.weight, self.bias = (torch.nn.Parameter(torch.randn(shape)) for shape in [(3, 5), 3])

        def forward(self, x):
            return x @ self.weight.T + self.bias if self.uses_bias else x @ self.weight.T

    reference = torch.nn.Linear(5, 3)
    torch.nn.init.zeros_(reference.bias)
    opsieve.check(reference, Mine(True), example=(torch.randn(2, 5),), **QUICK)
    with pytest.raises(AssertionError, match="bias = "):
        opsieve.check(reference, Mine(False), example=(torch.randn(2, 5),), **QUICK)
    assert not reference.bias.any()


def test_check_takes_a_sampler_in_place_of_an_example():
    def sample(g):
        shape, dtype = g.shape(1, 2), g.dtype()
        return {"gate": g.tensor(shape, dtype), "up": g.tensor(g.broadcastable(shape), dtype)}

    declared = {"sample": sample, "dtypes": ["float32"], **QUICK}
    opsieve.check(gated, lambda a, b: a * a.sigmoid() * b, **declared)
    with pytest.raises(AssertionError, match="shape"):
        opsieve.check(gated, lambda a, b: (a * a.sigmoid() * b).flatten(), **declared)


def test_kernel_on_numpy_arrays_can_have_a_reference_in_torch():
    declared = {"example": (torch.randn(4), torch.randn(4)), "arrays": "numpy", "name": "fma", **QUICK}
    opsieve.check(lambda a, b: a * b + a, lambda a, b: a * b + a, **declared)


def test_strategy_gives_cases_to_verify():
    @settings(database=None, deadline=None, derandomize=True, max_examples=20)
    @given(opsieve.strategies.cases(gated, example=(torch.randn(4, 8), torch.randn(4, 8))))
    def holds(kernel, case):
        args, kwargs = case.arguments("torch")
        case.verify(kernel(*args, **kwargs))

    holds(gated)
    with pytest.raises(AssertionError, match="expected"):
        holds(lambda gate, up: gated(up, gate))


@pytest.mark.nightly
def test_plugin_replays_the_corpus(here):
    assert here.fuzz(here.write("norm.py", WITHOUT_TAIL), cases=60).status == 1
    here.write("pyproject.toml", '[tool.opsieve]\nbackend = "norm.py"')
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-q"]
    assert " failed" in here.spawn(command).stdout
    here.write("norm.py", RIGHT)
    assert here.spawn(command).returncode == 0


def test_reference_of_says_that_it_does_not_compose():
    x = torch.ones(2).numpy()
    with pytest.raises(UsageError, match="write the reference in torch"):
        reference_of("silu")(real(x, x.dtype) * 2)


@pytest.mark.nightly
@pytest.mark.parametrize("name", KERNELS)
def test_fused_kernel_passes_and_its_twin_does_not(name):
    right, wrong = (KERNELS[name].backend(bug) for bug in (False, True))
    assert not any(fuzzed(right, dtype, 1, 15, 1)[1] for dtype in (FLOAT32, BFLOAT16))
    assert fuzzed(wrong, FLOAT32, 1, 500, 1)[1]


PROBLEM = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.linear = torch.nn.Linear(inputs, outputs)

        def forward(self, x):
            return self.linear(x).relu().sum(1)

    batch_size, in_features, out_features = 2**20, 2**20, 2**20  # terabytes

    def get_inputs():
        return [torch.rand(batch_size, in_features)]

    def get_init_inputs():
        return [in_features, out_features]
"""
SOLUTION = """
    import torch

    class ModelNew(torch.nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.w, self.b = (torch.nn.Parameter(torch.empty(shape)) for shape in [(outputs, inputs), outputs])

        def forward(self, x):
            return torch.addmm(self.b, {}, self.w.T).clamp(min=0).sum(1)
"""


def solve(here, operand, *flags):
    problem, solution = here.write("problem.py", PROBLEM), here.write("solution.py", SOLUTION.format(operand))
    return here.fuzz(solution, "--reference", problem, "--minimize", "5s", *flags, cases=40)


@pytest.mark.nightly
def test_kernelbench_solution_that_assumes_a_sign_is_caught(here):
    assert solve(here, "x").status == 0
    finding = solve(here, "x.abs()").findings[0]
    assert finding["elements"] == 3 and "Model" not in json.dumps((here.folder / finding["case"]).read_text())
    assert here.run("replay", "--backend", "solution.py", "--reference", "problem.py").status == 1
    assert "expected a value in" in here.run_repro(finding["case"], finding["backend"], WITHOUT_OPSIEVE).stderr


@pytest.mark.slow
def test_kernelbench_solution_for_one_size_is_told_so_and_can_be_pinned(here):
    assert "--pin" in solve(here, "x.view(len(x), 24)", "--corpus", "other").out
    assert solve(here, "x.view(len(x), 24)", "--pin", "in_features=24").status == 0
    assert solve(here, "x", "--pin", "in_feature").refused("'in_feature'", "in_features")
    assert solve(here, "x", "--pin", "in_features", "--pin", "out_features").refused("past the limit")


@pytest.mark.nightly
def test_kernelbench_solution_may_rely_on_the_structure_of_its_inputs(here):
    model = "import torch\nclass Model{}(torch.nn.Module):\n    def forward(self, a, b): return {}\n"
    rest = "N = 2**20\nget_init_inputs = list\n"
    rest += "get_inputs = lambda: [torch.rand(N, N).triu(), (b := torch.rand(N, N)) + b.T]"
    flags = "--reference", here.write("problem.py", model.format("", "a @ b") + rest), "--minimize", "2s"
    for answer, status in ("a.triu() @ b.T", 0), ("a.T @ b", 1):
        assert (
            here.run(
                "fuzz", "--backend", here.write("new.py", model.format("New", answer)), *flags, "--cases", 40
            ).status
            == status
        )


def test_file_that_is_no_kernelbench_problem_is_refused(here):
    solution = here.write("solution.py", SOLUTION.format("x"))
    assert here.fuzz(solution, "--reference", solution).refused("has no Model")
    assert here.fuzz(problem := here.write("problem.py", PROBLEM), "--reference", problem).refused("no class ModelNew")
