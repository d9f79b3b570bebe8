"""Nothing that a backend does to its process reaches generation, the reference or torch's opinion."""

import numpy as np
import pytest
import torch

import opsieve

# Each is a change of state, an op with a kernel that the change spoils, and a kernel that stays right.
CHANGES = {
    "replaces a function of torch": (
        "F.softplus = lambda input, **_: torch.relu(input)",
        "softplus",
        "lambda x: F.softplus(x)",
        "lambda x: torch.where(x > 20, x, torch.log1p(torch.exp(x.double())).float())",
    ),
    "registers a kernel with torch": (
        'held = torch.library.Library("aten", "IMPL"); held.impl("ceil", lambda x: torch.floor(x) + 1, "CPU")',
        "ceil",
        "torch.ceil",
        "lambda x: -torch.floor(-x)",
    ),
    "replaces a function of NumPy": ("np.floor = np.trunc", "floor", "lambda x: torch.trunc(x)", "torch.floor"),
    "flushes subnormals": (
        "torch.set_flush_denormal(True)",
        "div",
        "lambda a, b: a / b",
        "lambda a, b: (torch.set_flush_denormal(False), a / b, torch.set_flush_denormal(True))[1]",
    ),
    "rounds upward": (
        "ctypes.CDLL('libm.so.6').fesetround(0x800)",
        "add",
        "lambda a, b: a + b",
        "lambda a, b: ((m := ctypes.CDLL('libm.so.6')).fesetround(0), a + b, m.fesetround(0x800))[1]",
    ),
    "sets the default dtype": (
        "torch.set_default_dtype(torch.float64)",
        "sqrt",
        "lambda x: torch.sqrt(x.to(torch.get_default_dtype()))",
        "torch.sqrt",
    ),
}


@pytest.mark.nightly
@pytest.mark.parametrize("name", CHANGES)
def test_kernel_runs_in_the_state_that_it_set_and_the_judges_do_not(here, name):
    change, op, wrong, right = CHANGES[name]
    source = f'{change}\nopsieve.implements("{op}", arrays="torch", dtypes=["float32"], broadcast=False)({{}})'
    assert here.fuzz(here.backend(source.format(wrong)), "--minimize", "2s").status == 1
    run = here.fuzz(here.backend(source.format(right), "right.py"))
    counts = run.report["ops"][op]
    assert (run.status, run.report["unlisted_disputes"], counts["undecided"]) == (0, {}, 0)


def test_backend_does_not_change_which_cases_are_drawn(here):
    source = """
        if os.environ["LOG"] == "changed":
            torch.set_flush_denormal(True)
            np.random.default_rng = np.sort = None

        @opsieve.implements("neg", arrays="torch", dtypes=["float32"])
        def neg(x):
            open(os.environ["LOG"], "a").write(f"{x.contiguous().view(-1).view(torch.int32).tolist()}\\n")
            return -x
    """
    for log in ("plain", "changed"):
        assert here.fuzz(here.backend(source), env={"LOG": log}).status == 0
    assert (here.folder / "plain").read_text() == (here.folder / "changed").read_text()


def test_verify_and_check_judge_in_the_default_mode():
    tiny = torch.full([1], 1e-20)
    case = opsieve.Case.from_call("mul", tiny, tiny)
    right = tiny * tiny
    torch.set_flush_denormal(True)
    try:
        case.verify(right)
        with pytest.raises(AssertionError, match="expected 1e-40, got 0"):
            case.verify(tiny * tiny)
        assert not (tiny * tiny).item()  # the caller's mode is as it was
    finally:
        torch.set_flush_denormal(False)


def test_verify_does_not_ask_the_callers_torch(monkeypatch):
    x = torch.ones(300, dtype=torch.bfloat16) * 1.01
    case, given = opsieve.Case.from_call("prod", x), torch.prod(x)
    monkeypatch.setattr(torch, "prod", lambda input: torch.zeros((), dtype=input.dtype))
    case.verify(given)
    with pytest.raises(AssertionError, match="got 0"):
        case.verify(torch.prod(x))


def test_file_that_changes_during_a_run_is_not_mixed_with_its_old_self(here):
    kernel = here.kernel("""
        if x.ndim == 3 and not os.path.exists("edited"):
            open("edited", "w").close()
            open(__file__, "a").write("# another version\\n")
            ctypes.string_at(0)
    """)
    run = here.fuzz(kernel)
    assert run.status == 2 and "kernel.py changed during the run" in run.err


def test_kernel_that_forks_loses_no_case(here):
    kernel = here.kernel("""
        if not (child := os.fork()):
            return x
        os.waitpid(child, 0)
    """)
    run = here.fuzz(kernel, cases=40)
    assert (run.status, run.report["ops"]["exp"]["passed"]) == (0, 40)


def test_extreme_values_print_no_warning_of_numpy(here):
    source = 'for op in "mul", "sum", "var", "mm", "cumsum": opsieve.implements(op, arrays="torch")(getattr(torch, op))'
    run = here.fuzz(here.backend(source), "--dtype", "float16", "--dtype", "float32", "--html", "page.html")
    assert run.status == 0 and "RuntimeWarning" not in run.err
    huge = np.float32([3e38, 3e38, -3e38])
    with np.errstate(all="raise"):
        opsieve.Case.from_call("var", huge).verify(np.array(np.inf, np.float32))
