"""A kernel can say how it computes. That lets its own rounding pass, and no wrong answer."""

import numpy as np
import pytest

import opsieve
from opsieve.backends.declaration import contract_of
from opsieve.case.dtypes import FLOAT16
from opsieve.defaults import ACCURACIES
from opsieve.errors import UsageError
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.bounds.real import real, staged
from opsieve.reference.ops import OPS
from tests.oracle.harness import backend_of, verdict_on

PLAIN = 'arrays="torch", finite=True, between=(-8, 8), mixed_dtypes=False'
HALVES, F32 = f'{PLAIN}, dtypes=["float16", "bfloat16"]', f'{PLAIN}, dtypes=["float32"]'
TF32 = "(lambda t: (t.contiguous().view(torch.int32) & -(2**13)).view(torch.float32))"
# By the declaration that a kernel needs: its op, what it takes, the kernel, and a wrong one.
KERNELS = {
    'arithmetic="input"': (
        "sigmoid",
        HALVES,
        "lambda x: 1 / (1 + torch.exp(-x))",
        "lambda x: 1 / (1 + torch.exp(-x * 1.1))",
    ),
    'accumulate="input"': (
        "sum",
        HALVES,
        "lambda x: sum(x.flatten(), x.new_zeros(()))",
        "lambda x: sum(x.flatten()[1:], x.new_zeros(()))",
    ),
    'accuracy="cuda"': (
        "exp",
        F32,
        "lambda x: torch.exp2((x * 1.4426950408889634).double()).float()",
        "lambda x: torch.exp(x.double() * (1 + 3e-7)).float()",
    ),
    'accuracy="relaxed"': (
        "sin",
        F32,
        "lambda x: (torch.sin(x) * 4096).round() / 4096",
        "lambda x: (torch.sin(x) * 256).round() / 256",
    ),
    "tf32=True": ("mm", F32, f"lambda a, b: {TF32}(a) @ {TF32}(b)", "lambda a, b: a.bfloat16().float() @ b"),
    "tolerance=(0.001, 0)": ("neg", F32, "lambda x: x * -1.0005", "lambda x: x * -1.005"),
    'overwrites=["input"]': ("neg", F32, "lambda x: x.neg_() if x.is_contiguous() else -x", "lambda x: x.abs_()"),
}


@pytest.mark.nightly
@pytest.mark.parametrize("declaration", KERNELS)
def test_finding_names_the_narrowest_declaration_and_a_wrong_kernel_still_fails(here, declaration):
    op, takes, right, wrong = KERNELS[declaration]

    def fuzzed(name, function, declared=""):
        return here.fuzz(here.backend(f'opsieve.implements("{op}", {takes}, {declared})({function})', name))

    plain = fuzzed("plain.py", right)
    assert declaration in plain.out and declaration in {finding["declaration"] for finding in plain.findings}
    declared = fuzzed("declared.py", right, declaration)
    assert declared.status == 0 and ("widened by its declared tolerance" in declared.out) == (
        "tolerance" in declaration
    )
    assert fuzzed("wrong.py", wrong, declaration).status == 1


def test_tolerance_is_in_every_report_and_leaves_infinities_and_integers_exact(here):
    source = (
        'opsieve.implements("neg", dtypes=["float32", "int32"], tolerance=(0.5, 2))(lambda x: np.nan_to_num(1 - x))'
    )
    run = here.fuzz(here.backend(source), "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert {"integers", "infinity"} <= {need for finding in run.findings for need in finding["needs"]}
    assert run.report["tolerances"] == {"neg": [0.5, 2]}
    assert all("declared tolerance" in (here.folder / name).read_text() for name in ("r.xml", "r.md", "r.html"))


@pytest.mark.parametrize("tolerance", [0.1, (1,), (-1, 0), (float("nan"), 0), ("a", "b")])
def test_bad_tolerance_is_refused(tolerance):
    with pytest.raises(UsageError, match="tolerance takes"):
        opsieve.implements("neg", tolerance=tolerance)


@pytest.mark.parametrize(
    ("op", "x", "error", "least"),
    [
        ("exp", 40, 2**-23 * 40 * np.exp(40) / 2, "cuda"),
        ("exp", 40, 2**-23 * 70 * np.exp(40) / 1.6, "relaxed"),
        ("log", 1.001, 2**-21.5, "cuda"),
        ("log", 1.001, 2**-21.1, "relaxed"),
        ("sin", 3.1, 2**-21.5, "cuda"),
        ("sin", 3.1, 2**-20, "relaxed"),
        ("sqrt", 1e-40, -np.sqrt(float(np.float32(1e-40))), "cuda"),
        ("neg", 1e-40, float(np.float32(1e-40)), "relaxed"),
        ("tanh", 0.5, 2**-14, "relaxed"),
    ],
)
def test_cuda_lies_between_strict_and_relaxed(op, x, error, least):
    x = np.float32([x])
    answer = (opsieve.reference.evaluate(op, x.astype(np.float64)) + error).astype(np.float32)
    case, backend = opsieve.Case.from_call(op, x), backend_of(op, lambda x: answer)
    passing = [accuracy for accuracy in ACCURACIES if not judge(case, backend, accuracy).failure]
    assert passing == list(ACCURACIES[ACCURACIES.index(least) :])


def test_cuda_is_the_default_on_a_cuda_device_and_leaves_float64_strict():
    on_cuda, strict = {"arrays": "torch", "device": "cuda:1"}, {"accuracy": "strict"}
    assert [contract_of(OPS["exp"], on_cuda | own).rules().accuracy for own in ({}, strict)] == ["cuda", "strict"]
    case = opsieve.Case.from_call("exp", np.float64([40]))
    assert judge(case, backend_of("exp", lambda x: np.exp(x) * (1 + 2**-52 * 20)), "cuda").failure


def test_python_factor_may_be_rounded_to_16_bits_only_by_a_kernel_that_computes_in_them():
    x, slope = np.float16([-1000]), 2.0**-20 * 1.03  # float16 holds few bits of it

    def fails(factor, **declared):
        backend = backend_of("leaky_relu", lambda x, negative_slope: x * np.float16(factor), **declared)
        return bool(judge(opsieve.Case.from_call("leaky_relu", x, negative_slope=slope), backend).failure)

    assert fails(slope) and not fails(slope, arithmetic="input") and fails(slope * 0.9, arithmetic="input")


@pytest.mark.parametrize(
    ("op", "mirrored", "args"),
    [
        ("sigmoid", lambda x: 1 - 1 / (1 + np.exp(x)), [np.linspace(0.01, 20, 99, dtype=np.float32)]),
        (
            "binary_cross_entropy_with_logits",
            lambda x, t: np.mean(np.logaddexp(x, np.float32(0)) - x * t),
            [np.float32([9.7]), np.float32([0.999])],
        ),
    ],
)
def test_mirrored_formula_passes_and_a_small_slip_does_not(op, mirrored, args):
    case = opsieve.Case.from_call(op, *args)
    case.verify(np.asarray(mirrored(*args)))
    with pytest.raises(AssertionError):
        case.verify(np.asarray(mirrored(*args) * np.float32(0.999)))


@pytest.mark.parametrize(("x", "outcome"), [(10, "passed"), (-10, "failed")])
def test_sigmoid_may_be_mirrored_only_where_that_does_not_cancel(x, outcome):
    backend = backend_of("sigmoid", lambda x: 1 - 1 / (1 + np.exp(x)))
    assert verdict_on(backend, "sigmoid", np.float32([x])).outcome == outcome


@pytest.mark.parametrize(("x", "answer", "fails"), [(20, 0, False), (20, 1e-5, True), (12, 0, True)])
def test_binary_loss_may_cancel_to_a_few_ulps_of_its_logit_and_no_more(x, answer, fails):
    backend = backend_of(op := "binary_cross_entropy_with_logits", lambda *args: np.float32(answer))
    assert bool(verdict_on(backend, op, np.float32([x]), np.float32([1])).failure) == fails


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("past_the_tie", "may_go_back"), [(2.0**-25, True), (2.0**-23, False)])
def test_step_may_round_to_the_further_neighbour_only_if_float32_sees_a_tie(side, past_the_tie, may_go_back):
    x = staged(real(np.float16([1]), FLOAT16)).exactly(np.float64([side * (1 + 2**-11 + past_the_tie)]))
    least, most = sorted(abs(end.item()) for end in (x.rounded().low, x.rounded().high))
    assert (least, most) == (1 if may_go_back else abs(x.value.item()), 1 + 2**-10)


@pytest.mark.parametrize(("answer", "is_right"), [(1607, False), (1608, True), (1609, True), (1610, False)])
def test_step_that_may_round_to_16_bits_may_round_to_float32_first(answer, is_right):
    x, target, weight = np.float16([[254.75], [0.47314453125], [11.984375]])  # the loss is 1608.500036
    options = {"pos_weight": weight, "reduction": "none"}
    case = opsieve.Case.from_call("binary_cross_entropy_with_logits", x, target, weight, **options)
    backend = backend_of(case.calls[0].op, lambda *args, **keywords: np.float16([answer]))
    assert (judge(case, backend).outcome == "passed") == is_right


@pytest.mark.parametrize(("weight", "outcome"), [(-0.0, "undecided"), (0.0, "failed"), (1.0, "failed")])
def test_mean_by_weights_that_add_up_to_zero_is_judged_unless_its_sign_is_free(weight, outcome):
    arguments = np.zeros((1, 2), np.float32), np.int64([0]), np.float32([weight, 1])
    case = opsieve.Case.from_call("cross_entropy", *arguments, label_smoothing=0.5)
    assert judge(case, backend_of("cross_entropy", lambda *args, **keywords: np.float32(-np.inf))).outcome == outcome


@pytest.mark.parametrize(
    ("targets", "outcome"), [([1, 1], "undecided"), ([1, -100], "undecided"), ([0, 0], "failed"), ([0, 1], "failed")]
)
def test_weight_of_negative_zero_frees_the_sign_only_if_every_target_has_it(targets, outcome):
    arguments = np.zeros((2, 3), np.float32), np.int64(targets), np.float32([0.0, -0.0, 1])
    case = opsieve.Case.from_call("cross_entropy", *arguments, label_smoothing=0.5)
    assert judge(case, backend_of("cross_entropy", lambda *args, **keywords: np.float32(-np.inf))).outcome == outcome
