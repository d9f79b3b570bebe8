"""Which gradients pass. Wherever a second answer passes, a wrong one beside it still fails."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, tensor

from benchmarks.fused.__main__ import fuzzed
from benchmarks.gradients.__main__ import KERNELS
from opsieve.backends.kernel import register
from opsieve.case import Call, Tensor
from opsieve.case.dtypes import BFLOAT16, FLOAT32
from opsieve.reference.examples.declare import traced_op
from opsieve.reference.examples.function import as_numpy
from opsieve.reference.gradients.calls import with_backward
from opsieve.reference.oracle import Oracle

INF, NAN = math.inf, math.nan


def oracle_of(reference, x, incoming):
    given = {"x": Tensor.of(as_numpy(x))}
    op = register(traced_op(lambda x: reference(x), name="differentiated", sample=lambda g: given))
    return Oracle(with_backward(Call(op.name, given), ["x"], [Tensor.of(as_numpy(incoming))]))


def passes(oracle, gradient):
    answer = as_numpy(torch.as_tensor(gradient, dtype=getattr(torch, oracle.values[-1].dtype.name)))
    return oracle.wrong([oracle.values[0], answer]) is None


def _relu_in_place(x):
    return (x * 1).view(-1).relu_()


def _segment_maximum(x):
    return torch.zeros(1).scatter_reduce(0, tensor([0, 0, 0]), x, "amax", include_self=False)


AT_ZERO = [0.0, -1.0, 2.0], [4.0, 4.0, 4.0]
LIKE_RELU = [[0, 0, 4], [4, 0, 4], [1, 0, 4]], [[5, 0, 4], [-1, 0, 4], [0, 4, 4], [0, 0, 2], [0, 0, 0]]
TIED = [3.0, 1.0, 3.0]
SHARED = [[4, 0, 0], [0, 0, 4], [2, 0, 2], [1, 0, 3]], [[4, 0, 4], [0, 0, 0], [5, 0, -1], [0, 4, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("reference", "x", "incoming", "right", "wrong"),
    [
        (torch.relu, *AT_ZERO, *LIKE_RELU),
        (_relu_in_place, *AT_ZERO, *LIKE_RELU),
        (lambda x: x.clamp(0, 6), *AT_ZERO, *LIKE_RELU),
        (lambda x: torch.where(x > 0, x, 0), *AT_ZERO, *LIKE_RELU),
        (lambda x: torch.maximum(x, torch.zeros(())), *AT_ZERO, *LIKE_RELU),
        (torch.abs, *AT_ZERO, [[0, -4, 4], [-4, -4, 4], [4, -4, 4]], [[5, -4, 4], [0, 4, 4]]),
        (lambda x: F.leaky_relu(x, 0.25), *AT_ZERO, [[1, 1, 4], [4, 1, 4]], [[0, 1, 4], [5, 1, 4]]),
        (lambda x: x.relu().relu(), *AT_ZERO, [[0, 0, 4], [4, 0, 4]], [[40, 0, 4], [0, 4, 4]]),
        (lambda x: x.amax(0, True), TIED, [4.0], *SHARED),
        (lambda x: x.max()[None], TIED, [4.0], *SHARED),
        (lambda x: x.max(0, True).values, TIED, [4.0], *SHARED),
        (lambda x: -(-x).min(0, True).values, TIED, [4.0], *SHARED),
        (lambda x: x.topk(1).values, TIED, [4.0], *SHARED),
        (lambda x: F.max_pool1d(x[None], 3)[0], TIED, [4.0], *SHARED),
        (lambda x: F.adaptive_max_pool1d(x[None], 1)[0], TIED, [4.0], *SHARED),
        (lambda x: x.cummax(0).values[2:], TIED, [4.0], *SHARED),
        (lambda x: torch.maximum(x[:1], x[2:]), TIED, [4.0], *SHARED),
        (_segment_maximum, TIED, [4.0], *SHARED),
        (lambda x: x.sort().values, TIED, [1.0, 2.0, 6.0], [[2, 1, 6], [6, 1, 2], [4, 1, 4]], [[6, 1, 6], [8, 1, 0]]),
        (lambda x: x.amax(0, True), [3.0, 1.0, 2.9], [4.0], [[4, 0, 0]], [[0, 0, 4], [2, 0, 2]]),
    ],
)
def test_any_subgradient_passes_at_a_kink_or_a_tie_and_nothing_else_does(reference, x, incoming, right, wrong):
    oracle = oracle_of(reference, tensor(x), tensor(incoming))
    assert [passes(oracle, answer) for answer in (*right, *wrong)] == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("reference", "x", "right", "wrong"),
    [
        (lambda x: x * x.sqrt(), [0.0, 4.0], [[0, 3], [NAN, 3]], [[1, 3], [0, NAN]]),
        (lambda x: torch.where(x > 1, x.log(), 0), [0.0, 4.0], [[0, 0.25], [NAN, 0.25]], [[1, 0.25]]),
        (lambda x: torch.where(x > 1, x.sqrt(), 0), [-1.0, 4.0], [[0, 0.25], [NAN, 0.25]], [[1, 0.25]]),
        (torch.sqrt, [0.0, -1.0], [[INF, NAN]], [[0, NAN], [INF, 0]]),
    ],
)
def test_finite_gradient_passes_only_where_the_nan_comes_of_a_zero_factor(reference, x, right, wrong):
    oracle = oracle_of(reference, tensor(x), torch.ones(2))
    assert [passes(oracle, answer) for answer in (*right, *wrong)] == [True] * len(right) + [False] * len(wrong)


def test_subgradient_may_be_rounded_in_each_element_by_itself():
    weights, incoming = tensor([[7.0], [9.0]], dtype=bfloat16), tensor([0.73828125], dtype=bfloat16)
    oracle = oracle_of(lambda x: (x @ weights).relu(), torch.zeros(2, dtype=bfloat16), incoming)
    assert passes(oracle, weights[:, 0] * incoming) and not passes(oracle, [5.15, 3.3])


def test_overflow_at_a_kink_frees_only_the_gradients_that_it_reaches():
    oracle = oracle_of(lambda x: x.expand(3, 2).relu(), torch.zeros(2), tensor([[2e38, 1.0]] * 3))
    assert [passes(oracle, answer) for answer in ([INF, 3], [0, INF])] == [True, False]
    weights = tensor([[3e38, 0], [3e38, 0], [-3e38, 0], [-3e38, 0], [-1e38, 0], [0, 1]])
    oracle = oracle_of(lambda x: (x @ weights).relu(), torch.ones(6), torch.ones(2))
    assert [passes(oracle, [*weights[:5, 0], last]) for last in (1, 0)] == [True, False]


def test_limit_of_nan_allows_either_slope_and_no_other():
    oracle = oracle_of(lambda x: F.hardtanh(x, NAN, NAN), tensor([1.0]), tensor([4.0]))
    assert [passes(oracle, answer) for answer in ([0], [4], [8])] == [True, True, False]


def test_infinite_gradient_of_a_sample_leaves_only_its_own_image_open():
    grid = torch.zeros(2, 1, 1, 2)
    oracle = oracle_of(lambda x: F.grid_sample(x, grid), torch.ones(2, 1, 1, 1), tensor([INF, 2]).view(2, 1, 1, 1))
    assert [passes(oracle, tensor(x).view(2, 1, 1, 1)) for x in ([INF, 2], [INF, 3])] == [True, False]


def test_float64_leaves_open_only_the_elements_that_pass_its_range():
    x, incoming = torch.ones(3, dtype=torch.float64), tensor([5e-324, 1e308, 1e10], dtype=torch.float64)
    oracle = oracle_of(lambda x: x * 0.25 * 3, x, incoming)
    answers = [5e-324, 7.5e307, 7.5e9], [0, 7.5e307, 7.6e9]
    assert [passes(oracle, answer) for answer in answers] == [True, False] and oracle.unjudged() == 2


def test_kernel_may_scale_a_finished_gradient_by_the_infinite_one_of_a_loss():
    oracles = (oracle_of(lambda x: x[:0].sum(), torch.ones(1), tensor(incoming)) for incoming in (INF, 2.0))
    assert [[passes(each, [answer]) for answer in (0, NAN, 1)] for each in oracles] == [[1, 1, 0], [1, 0, 0]]


def test_tied_gradients_that_differ_by_more_than_float64_holds_leave_only_their_tie_open():
    x, incoming = tensor([[1, 1, 2], [1.5e308, -1.5e308, 3]], dtype=torch.float64)
    oracle = oracle_of(lambda x: x.sort().values, x, incoming)
    assert [passes(oracle, [-1.5e308, 1.5e308, last]) for last in (3, 4)] == [True, False]


def test_group_norm_may_lose_what_underflows_before_the_weight_and_no_more():
    x, weight = tensor([[[0.0, 1.0, 3.0]]]), tensor([2.0**40])
    for size, may_be_lost in (2.0**-130, True), (2.0**-100, False):
        oracle = oracle_of(lambda x: F.group_norm(x, 1, weight), x, tensor([[[size, 0, 0]]]))
        assert passes(oracle, torch.zeros(1, 1, 3)) == may_be_lost


def test_kernel_may_multiply_an_infinite_gradient_by_a_mask():
    oracle = oracle_of(torch.relu, tensor([-1.0, -1.0]), tensor([INF, 1.0]))
    assert [passes(oracle, answer) for answer in ([0, 0], [NAN, 0], [1, 0], [0, NAN])] == [True, True, False, False]


def test_kernel_may_multiply_an_infinite_gradient_by_a_triangle_or_by_where_the_maximum_is():
    oracle = oracle_of(torch.tril, torch.ones(2, 2), tensor([[1.0, INF], [1.0, 1.0]]))
    assert passes(oracle, [[1, NAN], [1, 1]]) and not passes(oracle, [[1, 0], [NAN, 1]])
    oracle = oracle_of(lambda x: x.max(1).values, tensor([[1.0, 0.0], [1.0, 0.0]]), tensor([INF, 1.0]))
    assert passes(oracle, [[INF, NAN], [1, 0]]) and not passes(oracle, [[INF, 0], [1, NAN]])


@pytest.mark.parametrize(
    ("reference", "x", "incoming"),
    [
        (torch.tril, [[1.0, 1.0]], [[INF, INF]]),
        (torch.triu, [[1.0], [1.0]], [[INF], [INF]]),
        (torch.relu, [1.0, -1.0], [INF, INF]),
        (lambda x: x.max(0, True).values, [1.0, 0.0], [INF]),
    ],
)
def test_infinite_gradient_may_leave_nan_under_a_mask_but_may_not_get_through_it(reference, x, incoming):
    oracle, shape = oracle_of(reference, tensor(x), tensor(incoming)), tensor(x).shape
    right, wrong = [[INF, 0], [INF, NAN]], [[INF, INF], [INF, -INF], [INF, 1], [0, 0], [NAN, 0], [-INF, 0]]
    assert [answer for answer in right + wrong if passes(oracle, tensor(answer).view(shape))] == right


@pytest.mark.parametrize("reference", [torch.relu, lambda x: x.clamp(0, 6), lambda x: torch.where(x > 0, x, 0)])
def test_infinite_gradient_may_get_through_a_kink(reference):
    oracle = oracle_of(reference, tensor([0.0, -1.0]), tensor([INF, INF]))
    assert [passes(oracle, answer) for answer in ([0, 0], [NAN, 0], [INF, 0], [INF, INF])] == [True, True, True, False]


def test_copysign_has_a_kink_at_zero():
    call = Call("copysign", {"input": Tensor.of(as_numpy(tensor([0.0, 2.0]))), "other": -1.0})
    oracle = Oracle(with_backward(call, ["input"], [Tensor.of(as_numpy(tensor([3.0, 3.0])))]))
    assert passes(oracle, [3, -3]) and passes(oracle, [-3, -3])
    assert not passes(oracle, [4, -3]) and not passes(oracle, [0, 3])


@pytest.mark.parametrize(("dtype", "slip"), [(torch.float32, 2e-3), (bfloat16, 0.7)])
def test_bound_through_attention_and_a_norm_is_tight_enough_to_see_one_element_slip(dtype, slip):
    def block(x):
        return F.layer_norm(x + (x @ x.T / 8).softmax(-1) @ x, x.shape[-1:])

    x, incoming = torch.randn(2, 16, 64, generator=torch.Generator().manual_seed(0)).to(dtype)
    oracle, wide = oracle_of(block, x, incoming), x.double().requires_grad_()
    block(wide).backward(incoming.double())
    assert passes(oracle, wide.grad) and not oracle.unjudged()
    wide.grad[3, 5] += slip
    assert not passes(oracle, wide.grad)


def test_flash_attention_may_round_the_logarithm_of_its_total():
    """Scores near 4,096 leave it an error of 2^-12, which the weights get and the inner sum does not."""
    values = tensor([[2.0], [0.0]])
    oracle = oracle_of(lambda x: x.softmax(-1) @ values, torch.full((1, 2), 4096.0), torch.ones(1, 1))
    assert [passes(oracle, tensor([[0.5, -0.5]]) * (1 + slip)) for slip in (2**-12, 2**-6)] == [True, False]


def test_kernel_may_save_a_result_in_16_bits():
    x, incoming = tensor([3.0, 3.5], dtype=bfloat16), torch.ones(2, dtype=bfloat16)
    oracle, y = oracle_of(lambda x: x.float().tanh().to(x.dtype), x, incoming), x.tanh().float()
    assert passes(oracle, 1 - y * y) and not passes(oracle, 1.03 - y * y)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("flash_attention", marks=pytest.mark.nightly),
        "row_max",
        "linear_relu",
        "cross_entropy",
        "add_rms_norm",
    ],
)
def test_right_backward_pass_gives_no_finding_and_each_planted_fault_does(name):
    subject = KERNELS[name]
    for dtype in (FLOAT32, BFLOAT16):
        assert not fuzzed(subject.backend("", grad=True), dtype, 1, 15, 1)[1]
    for bug in subject.faults:
        assert fuzzed(subject.backend(bug, grad=True), FLOAT32, 1, 100, 1)[1], bug
