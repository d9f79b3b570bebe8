"""The gradients of every op that has one. benchmarks/oracle.py runs the same at length."""

import numpy as np
import pytest
import torch
from torch import ones, tensor

from opsieve import Case
from opsieve.case import Tensor
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference import disputes
from opsieve.reference.disputes.table import DISPUTES
from opsieve.reference.gradients.calls import differentiated, forward, has_backward, with_backward
from opsieve.reference.oracle import Oracle, invalidity
from tests.gradients import checks
from tests.oracle import opinfo
from tests.oracle.harness import TORCH, backend_of, fuzz

each_op = pytest.mark.parametrize("op", checks.DIFFERENTIABLE)


def stream(op):
    return Stream(op, TORCH.contracts[op], "small", grad=True)


@each_op
def test_gradients_agree_with_central_differences_of_the_numpy_reference(op):
    compared, complaints = checks.central_differences(op, 12)
    assert compared and not complaints, complaints[:1]


def test_central_differences_show_a_gradient_that_is_slightly_off():
    assert checks.central_differences("softmax", 12, gradients=lambda oracle: [oracle.values[-1] * 1.001])[1]


@pytest.mark.nightly
@each_op
def test_torch_gives_no_finding_and_no_unlisted_dispute(op):
    tally = fuzz(TORCH, op, 12, seed=1, size="small", grad=True)
    assert not tally.complaints, tally.smallest()
    if op in opinfo.infos():
        counts, complaints = checks.opinfo_samples(op, [torch.float32], most=5)
        assert counts and not complaints, complaints[:1]


def test_ops_that_are_said_to_have_no_gradient_get_no_backward_pass():
    for op in checks.WITHOUT_GRADIENTS:
        assert not any(has_backward(stream(op).case(index).calls[0]) for index in range(8)), op


def backward_of(op, names, *args, **kwargs):
    (call,) = Case.from_call(op, *args, **kwargs).calls
    return with_backward(call, names, [Tensor.of(np.ones_like(value)) for value in Oracle(call).values])


# For the disputes that small random calls seldom meet.
RARE = {
    "an expanded index in a backward pass": backward_of(
        "scatter_add", ["src"], ones(2, 2), 0, tensor([[1], [0]], dtype=torch.int32).expand(2, 2), ones(2, 2)
    ),
    "gradient of a scaling that keeps the size": backward_of(
        "interpolate", ["input"], ones(1, 1, 3, 3), scale_factor=1.1, mode="bicubic"
    ),
    "gradient of an empty group": backward_of("group_norm", ["weight"], ones(2, 1, 0), 1, ones(1)),
    "gradient of a power that is NaN": backward_of("pow", ["input"], tensor([-2.0, 2.0]), tensor([1e-10, 3.0])),
    "channels-last group norm without the input's gradient": backward_of(
        "group_norm", ["weight"], torch.arange(8.0).view(1, 2, 2, 2).permute(0, 3, 1, 2), 1, ones(2)
    ),
}
# torch has no answer in any layout, so these calls get no backward pass.
FATAL = {
    "gradient of a window in the padding": backward_of("max_pool1d", ["input"], ones(1, 1), 2, padding=1, dilation=2),
    "distances of no points": backward_of("pdist", ["input"], ones(0, 3)),
}


def test_odd_operands_have_a_gradient():
    for call in (
        backward_of("remainder", ["other"], tensor([True]), tensor([0.3])),
        backward_of("cdist", ["x1"], ones(2, 0), ones(3, 0), p=np.inf),
    ):
        assert judge(Case((call,)), TORCH).outcome == "passed"


def _giving(call, outputs):
    """A backend whose kernel gives these outputs, and then these gradients."""
    count = len(outputs) - len(differentiated(call))

    def as_tensor(x):
        return torch.tensor(x.astype(np.float64) if x.dtype.kind in "fV" else x).to(getattr(torch, x.dtype.name))

    class Giving(torch.autograd.Function):
        forward = staticmethod(lambda ctx, *leaves: tuple(map(as_tensor, outputs[:count])))
        backward = staticmethod(lambda ctx, *given: tuple(map(as_tensor, outputs[count:])))

    def kernel(*args, **kwargs):
        return Giving.apply(*dict.fromkeys(x for x in (*args, *kwargs.values()) if getattr(x, "requires_grad", False)))

    return backend_of(call.op, kernel, arrays="torch")


@pytest.mark.parametrize("op", ["var", "std"])
def test_spread_has_a_gradient_to_judge_while_any_freedom_is_left(op):
    x = tensor([[1.0, 3.0], [2.0, 8.0]])
    assert "degrees of freedom" in invalidity(Case((backward_of(op, ["input"], x, dim=1, correction=2),)))
    for correction in (1, 1.5):
        value, gradient = Oracle(call := backward_of(op, ["input"], x, dim=1, correction=correction)).values
        outcomes = [judge(Case((call,)), _giving(call, [value, gradient * by])).outcome for by in (1, 1.001)]
        assert outcomes == ["passed", "failed"]


@pytest.mark.parametrize("op", ["var", "std"])
def test_spread_without_freedom_still_has_its_forward_result_judged(op):
    case = Case.from_call(op, np.float32([1]))
    backends = (backend_of(op, lambda x, answer=answer: np.float32(answer)) for answer in (np.nan, 0))
    assert [judge(case, backend).outcome for backend in backends] == ["passed", "failed"]


@pytest.mark.parametrize("dispute", [each for each in DISPUTES if each.is_backward], ids=lambda dispute: dispute.name)
def test_wrong_gradient_is_caught_where_a_dispute_applies(dispute):
    def applies(call):
        return dispute in disputes.applying([call], has_answer=dispute.has_answer)

    if call := FATAL.get(dispute.name):
        assert applies(call) and not applies(forward(call)) and "no answer" in invalidity(Case((call,)))
        return
    drawn = (stream(dispute.ops[index % len(dispute.ops)]).case(index).calls[0] for index in range(1000))
    plain = (call for call in drawn if applies(call) and call.tensors[0].size and not Oracle(call).unjudged())
    call = RARE.get(dispute.name) or next(plain)
    assert applies(call) and not applies(forward(call))
    *values, last = Oracle(call).values
    assert judge(Case((call,)), _giving(call, [*values, last])).outcome == "passed"
    assert judge(Case((call,)), _giving(call, [*values, np.full_like(last, -12345)])).outcome == "failed"
