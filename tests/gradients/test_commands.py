"""Gradients get all that forward results do: findings, minimizing, replay and reproducers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import opsieve
from opsieve.backends.kernel import Backend, collecting
from opsieve.case import Tensor
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.gradients.calls import has_backward, incoming, with_backward
from tests.conftest import EXAMPLES
from tests.oracle.harness import TORCH, backend_of

RIGHT = (EXAMPLES / "backward_pass.py").read_text()
WITHOUT_OPSIEVE = "import sys; sys.modules['opsieve'] = None"


@pytest.mark.slow
def test_wrong_gradient_is_found_minimized_replayed_and_reproduced(here):
    source = RIGHT.replace("rows.sum(0)", "rows[: len(rows) // 4 * 4 or 4].sum(0)").replace(", grad=True", "")
    run = here.fuzz(kernel := here.write("norm.py", source), "--grad", "--html", "page.html", cases=40)
    finding, case = run.findings[0], here.folder / run.findings[0]["case"]
    assert (run.status, finding["op"], finding["severity"], finding["elements"]) == (1, "norm", "wrong", 11)
    assert "the gradient of weight is wrong, and the forward result is right" in finding["message"]
    assert "weight.requires_grad_()" in run.out and ".backward(grad_output)" in run.out
    assert "passes with 4 rows" in run.out
    assert here.run("replay", case, "--backend", kernel).status == 1
    assert "expected a value in" in here.run_repro(case, kernel, WITHOUT_OPSIEVE).stderr
    assert here.run("replay", case, "--backend", "opencl").status == 2

    here.write(kernel, RIGHT)
    assert here.run_repro(case, kernel).stdout == "right\n"


@pytest.mark.slow
def test_reproducer_shows_gradients_that_are_no_subgradient_together(here):
    source = """
        @opsieve.implements("maximum", arrays="torch", dtypes=["float32"], grad=True)
        def maximum(a, b):
            return torch.where(a == b, a + b - b.detach(), torch.maximum(a, b))
    """
    (call,) = opsieve.Case.from_call("maximum", torch.ones(1), torch.ones(1)).calls
    opsieve.Case((with_backward(call, ["input", "other"], [call.args["input"]]),)).save(here.folder / "tie.json")
    run = here.run("replay", "tie.json", "--backend", kernel := here.backend(source))
    assert run.status == 1 and "together are none" in run.out
    assert "no subgradient" in here.run_repro("tie.json", kernel).stderr


def test_run_says_whether_gradients_were_checked(here):
    run = here.fuzz(here.write("norm.py", RIGHT), cases=30)
    assert run.status == 0 and run.report["ops"]["norm"]["gradients"] > 20 and "not checked" not in run.out + run.err
    others = 'opsieve.implements("argmax", arrays="torch")(torch.argmax)\n'
    others += 'opsieve.implements("neg", arrays="torch", grad=False)(torch.neg)\n'
    run = here.fuzz(here.write("norm.py", RIGHT.replace(", grad=True", "") + others), cases=10)
    assert run.status == 0 and (run.out + run.err).count("the gradients of norm were not checked") == 1


def test_grad_is_refused_where_there_is_no_autograd(here):
    assert here.fuzz(here.kernel("pass"), "--grad").refused("--grad needs autograd")
    for op, declared, words in [
        ("exp", {"grad": True}, 'grad needs arrays="torch"'),
        ("exp_", {"grad": True, "arrays": "torch"}, "it writes in place"),
        ("exp", {"grad": ["inptu"], "arrays": "torch"}, "did you mean 'input'"),
    ]:
        with pytest.raises(UsageError, match=words):
            opsieve.implements(op, **declared)
    with pytest.raises(UsageError, match="has no gradient to judge by"):
        opsieve.check(lambda x: x.argmax(), lambda x: x.argmax(), example=(torch.ones(3),), name="top", grad=True)


@pytest.mark.nightly
def test_compiled_backward_graph_is_judged(here):
    run = here.fuzz("inductor", "--grad", "--op", "tanh", "--dtype", "float32", cases=2)
    assert run.status == 0 and run.report["ops"]["tanh"]["gradients"]


def test_incoming_gradients_and_the_tensors_that_require_one_vary():
    def drawn(op, **takes):
        stream = Stream(op, [TORCH.contracts[op][0].taking(**takes)], "small", grad=True)
        return [call for index in range(80) if has_backward(call := stream.case(index).calls[0])]

    calls = drawn("mul", contiguous=True)
    gradients = [x for call in calls for x in incoming(call) if x.size > 4]
    assert {call.args["requires_grad"] for call in calls} == {("input",), ("other",), ("input", "other")}
    assert any(not any(x.strides) for x in gradients) and any(all(x.strides) and not x.is_plain for x in gradients)
    assert any(0 < np.count_nonzero(x.array) < x.size / 2 for x in gradients)
    assert any(None in incoming(call) for call in drawn("split"))
    assert {call.args["requires_grad"] for call in drawn("mul", grad=frozenset(["other"]))} == {("other",)}


def _exp(backward):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x, ctx.y, ctx.own = x.data, (y := x.exp()).data, y.clone()
            return y

    Exp.backward = staticmethod(backward)
    return lambda input: Exp.apply(input)


def _raises(ctx, grad):
    return grad * ctx.nothing


@pytest.mark.parametrize(
    ("backward", "kind", "words", "overwrites"),
    [
        (lambda ctx, g: None, "value", "input.grad is None: that gradient is missing", None),
        (lambda ctx, g: (g * ctx.y)[:1], "crash", "in the backward pass, RuntimeError: Function ExpBackward", None),
        (_raises, "crash", "in the backward pass, AttributeError", None),
        (lambda ctx, g: g.data.mul_(ctx.y), "mutation", "its argument 'grad_outputs'", "grad_outputs"),
        (lambda ctx, g: ctx.x.exp_() * g, "mutation", "its argument 'input'", "input"),
        (lambda ctx, g: ctx.y.mul_(g), "mutation", "its result, in the backward pass", "input"),
        (lambda ctx, g: ctx.own.mul_(g).clone(), "value", "not in a second backward pass", "input"),
    ],
)
def test_backward_pass_that_misbehaves_is_a_finding_unless_it_may_overwrite(backward, kind, words, overwrites):
    (call,) = opsieve.Case.from_call("exp", torch.tensor([1.0, 2.0])).calls
    case = opsieve.Case((with_backward(call, ["input"], [Tensor.of(np.float32([3, 4]))]),))
    failure = judge(case, backend_of("exp", _exp(backward), arrays="torch")).failure
    assert failure.kind == kind and words in failure.message
    if overwrites:
        assert judge(case, backend_of("exp", _exp(backward), arrays="torch", overwrites=overwrites)).outcome == "passed"
        doubled = _exp(lambda ctx, g: 2 * backward(ctx, g))
        assert judge(case, backend_of("exp", doubled, arrays="torch", overwrites=overwrites)).outcome == "failed"


def test_wrong_shape_of_the_forward_result_is_the_finding_though_no_backward_pass_can_run():
    (call,) = opsieve.Case.from_call("exp", torch.tensor([1.0, 2.0])).calls
    case = opsieve.Case((with_backward(call, ["input"], [Tensor.of(np.float32([3, 4]))]),))
    assert judge(case, backend_of("exp", lambda x: x[:1].exp(), arrays="torch")).failure.kind == "shape"


def _lacking(ctx, grad):
    raise NotImplementedError("no backward pass")


@pytest.mark.parametrize(
    ("backward", "of_compiler", "of_kernel"),
    [
        (lambda ctx, g: g * ctx.y, "passed", "passed"),
        (lambda ctx, g: g * ctx.x, "failed", "failed"),
        (_raises, "failed", "failed"),
        (_lacking, "unsupported", "failed"),
    ],
)
def test_only_a_compiler_may_lack_a_backward_pass_and_that_is_no_pass(backward, of_compiler, of_kernel):
    (call,) = opsieve.Case.from_call("exp", torch.tensor([1.0, 2.0])).calls
    case = opsieve.Case((with_backward(call, ["input"], [Tensor.of(np.float32([3, 4]))]),))
    with collecting() as kernels:
        opsieve.compiler(ops=["exp"])(lambda program, inputs: lambda x: (_exp(backward)(x),))
    backends = Backend(kernels), backend_of("exp", _exp(backward), arrays="torch")
    assert [judge(case, backend).outcome for backend in backends] == [of_compiler, of_kernel]


@pytest.mark.parametrize(("declines", "status"), [("x.requires_grad", 2), ("x.requires_grad and x.ndim > 1", 0)])
def test_run_that_declines_every_backward_pass_is_not_green(here, declines, status):
    backend = here.backend(f"""
        @opsieve.implements("neg", arrays="torch", dtypes=["float32"], grad=True)
        def neg(x):
            if {declines}:
                raise opsieve.Unsupported("no backward pass")
            return -x
    """)
    run = here.fuzz(backend, cases=60)
    assert run.status == status and run.report["ops"]["neg"]["compared"]
    assert ("cases with a backward pass was judged" in " ".join((run.out + run.err).split())) == bool(status)


def test_parameters_of_a_module_get_gradients_and_its_buffers_do_not():
    module = torch.nn.BatchNorm1d(3).eval()
    backend = backend_of(module, lambda input: module(input), example=(torch.randn(4, 3),), grad=True)
    cases = list(map(Stream("BatchNorm1d", backend.contracts["BatchNorm1d"], "small").case, range(20)))
    assert {name for case in cases for name in case.calls[0].args.get("requires_grad", ())} == {
        "input",
        "weight",
        "bias",
    }
    assert judge(cases[0], backend).outcome == "passed"


def test_strategy_verifies_gradients():
    @settings(max_examples=20, derandomize=True, database=None, deadline=None)
    @given(opsieve.strategies.cases("exp", arrays="torch", dtypes=["float32"], grad=True))
    def run(kernel, case):
        args, kwargs = case.arguments("torch")
        case.verify(kernel(*args, **kwargs))

    run(torch.exp)
    with pytest.raises(AssertionError, match="the gradient of input is wrong"):
        run(_exp(lambda ctx, g: g * ctx.y * 2))
