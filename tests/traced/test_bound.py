"""What passes against a reference in torch. Wherever a second answer passes, a wrong one beside it still fails."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, tensor

from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference import disputes, ops
from opsieve.reference.context import Rules
from opsieve.reference.examples.function import as_numpy
from opsieve.reference.op import CATALOGUE
from opsieve.reference.oracle import Oracle
from opsieve.reference.programs.derived import derived
from opsieve.reference.programs.spans import Opaque
from opsieve.reference.traced.analysis import Analysis
from opsieve.reference.traced.bound import Derived
from opsieve.reference.traced.recording import record

INF, NAN = math.inf, math.nan


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape))).to(dtype)


def expected(reference, *args, rules=Rules()):
    def recorded(forced):
        given = [x.clone() for x in args]
        return record(lambda: [reference(*given)], forced)

    tape, (result,) = recorded({})
    return Derived(as_numpy(result), Analysis(tape, lambda forced: recorded(forced)[0], rules), 0)


def passes(bound, answer):
    answer = as_numpy(torch.as_tensor(answer, dtype=getattr(torch, bound.value.dtype.name)))
    return bool(bound.accepts(answer, [answer]).all())


def block(x, a, b):
    h = x + (x @ x.T / 8).softmax(-1) @ x
    return h + F.gelu(F.layer_norm(h, h.shape[-1:]) @ a / 8) @ b / 8


@pytest.mark.parametrize(("dtype", "slip"), [(torch.float32, 2e-3), (bfloat16, 0.5), (torch.float64, 1e-10)])
def test_bound_through_a_transformer_block_is_tight_enough_to_see_one_element_slip(dtype, slip):
    args = randn(16, 64, dtype=dtype), randn(64, 128, dtype=dtype), randn(128, 64, dtype=dtype)
    bound, wide = expected(block, *args), block(*(x.double() for x in args))
    assert passes(bound, wide) and not bound.unjudged()
    wide[3, 5] += slip * 2
    assert not passes(bound, wide)


def test_reference_in_float64_does_not_ask_that_of_a_kernel():
    x = randn(8, 300)
    bound = expected(lambda x: x.double().softmax(-1).float(), x)
    assert passes(bound, x.exp() / x.exp().sum(-1, keepdim=True)) and not passes(bound, x.softmax(-1) * 1.001)


def test_kernel_may_round_to_16_bits_only_where_the_reference_does():
    x, y = randn(500, dtype=bfloat16) * 100, randn(500, dtype=bfloat16) / 3
    wide, narrow = x.float() + y.float() - x.float(), x + y - x
    assert passes(expected(lambda x, y: x + y - x, x, y), wide)
    assert not passes(expected(lambda x, y: (x.float() + y.float() - x.float()).to(x.dtype), x, y), narrow)


@pytest.mark.parametrize(
    "reference",
    [lambda x: x.sum(-1), lambda x: x @ x.T, lambda x: torch.cat([x.flip(0) / 7, x])[2:], lambda x: x * x + x * 2],
    ids=["sum", "product", "movement", "pointwise"],
)
def test_what_needs_no_rounding_is_exact(reference):
    x = torch.arange(1.0, 201).view(2, 100)
    right = reference(x)
    assert not passes(expected(reference, x), torch.nextafter(right, right + 1))


def test_product_of_zero_and_an_inexact_constant_is_not_taken_for_exact():
    m = tensor([9.0])
    bound = expected(lambda m, g: m.lerp(g, 1 - 0.9), m, m)
    assert passes(bound, [8.999999]) and not passes(bound, [8.99999])


def test_product_that_is_exact_only_in_the_order_of_the_reference_may_be_multiplied_out():
    a, b, c = tensor([2.0**20 + 1]), tensor([-(2.0**20)]), tensor([257.0])
    bound = expected(lambda a, b, c: (a + b) * c, a, b, c)
    assert a * c + b * c != 257 and passes(bound, a * c + b * c) and not passes(bound, [514])


def test_kernel_may_overflow_in_one_step_of_the_reference_and_not_in_another():
    def step(p, m, g):
        return p - m.lerp(g, 0.5) / (g * g).sqrt()

    args = tensor([5.0]), tensor([torch.finfo().min]), tensor([1e23])
    assert [passes(expected(step, *args), [answer]) for answer in (1.7014117e15, 5, -1e15)] == [True, True, False]


def test_kernel_may_add_a_chain_of_terms_in_another_order():
    x = torch.cat([torch.full((40,), 2.0**-24 * 0.9), tensor([1.0])])
    bound = expected(sum, x)
    assert sum(x.flip(0)) != sum(x) and passes(bound, sum(x.flip(0))) and not passes(bound, 1.00001)


def test_bound_goes_through_a_tensor_that_is_written_in_part_and_then_whole():
    def reference(x):
        out = torch.zeros_like(x)
        out[:1] = x[:1] / 3
        return out.copy_(x / 7)

    bound, right = expected(reference, randn(4)), reference(randn(4).double())
    assert passes(bound, right) and not passes(bound, right * 1.001)


def test_integers_are_exact_and_wrap():
    bound = expected(lambda x: (x >> 4) * 17 + x, tensor([255, 3], dtype=torch.uint8))
    assert passes(bound, [254, 3]) and not passes(bound, [255, 3])


def _clipped(x):
    return x / 2 if x.sum() > 0.6 else x


@pytest.mark.parametrize(
    ("reference", "x", "right", "wrong"),
    [
        (lambda x: (x * 0.1 * 5).round(), [1.0, 1.2], [[0, 1], [1, 1]], [[2, 1], [0, 0]]),
        (lambda x: (x / 3 * 3).to(torch.int8), [1.0, 2.5], [[0, 2], [1, 2]], [[1, 3], [2, 2]]),
        (lambda x: x / 3 * 3 >= 1, [1.0, 2.0], [[True, True], [False, True]], [[True, False]]),
        (lambda x: torch.where(x / 3 * 3 >= 1, 5.0, 7.0), [1.0, 2.0], [[5, 5], [7, 5]], [[5, 7], [9, 5]]),
        (lambda x: (x / 3).argmax(), [1.0, 1.0000001, 0.5], [0, 1], [2]),
        (lambda x: x.argmax(), [1.0, 1.0000001, 0.5], [1], [0]),
        (lambda x: x.long().max() * x, [2.0, 2.0], [[4, 4]], [[2, 2]]),
        (lambda x: x.topk(2).indices, [3.0, 3.0, 0.0, 5.0], [[3, 0], [3, 1]], [[0, 1], [3, 2]]),
        (lambda x: x.topk(2).indices.int(), [3.0, 0.0, 3.0, 3.0], [[3, 0], [2, 3]], [[0, 1], [2, 2], [0, 4]]),
        (_clipped, [0.1, 0.2, 0.3], [[0.1, 0.2, 0.3], [0.05, 0.1, 0.15]], [[0.2, 0.4, 0.6]]),
        (_clipped, [0.1, 0.2, 0.4], [[0.05, 0.1, 0.2]], [[0.1, 0.2, 0.4]]),
    ],
)
def test_either_branch_passes_only_where_rounding_can_tip_it(reference, x, right, wrong):
    bound = expected(reference, tensor(x))
    assert [passes(bound, answer) for answer in (*right, *wrong)] == [True] * len(right) + [False] * len(wrong)


def _masked(x):
    return (x[0] + tensor([0, 0, -INF])).softmax(-1) @ x[1]


@pytest.mark.parametrize(
    ("reference", "x", "right", "wrong"),
    [
        (lambda x: x * x.square().mean().rsqrt(), [3e20, 3e20], [[1, 1], [0, 0]], [[2, 2], [-1, -1]]),
        (lambda x: x * x.square().mean().rsqrt(), [3e5, 3e5], [[1, 1]], [[0, 0], [NAN, NAN]]),
        (_masked, [[1, 1, NAN], [2, 4, 9]], [NAN, 3], [5, 0]),
        (_masked, [[1, 1, 1], [2, 4, NAN]], [NAN, 3], [3.01, 0]),
        (_masked, [[1, 1, 1], [NAN, 4, 9]], [NAN], [4, 2]),
        (_masked, [[-INF, -INF, 1], [2, 4, 9]], [NAN, 0], [3]),
        (lambda x: (x[0] + x[1]).exp(), [[NAN, 0], [-INF, 1e-20]], [[NAN, 1], [INF, 1]], [[0, 1]]),
        (lambda x: x.log_softmax(-1), [-INF, 2], [[-INF, 0]], [[NAN, 0], [INF, 0], [-3e38, 0]]),
        (lambda x: x[0] * (x[1] + x[2]), [-INF, 2, -1], [-INF, NAN], [0]),
        (lambda x: x.sum(-1).relu(), [[3e38, 3e38, -3e38, -3e38, 1e38], [1] * 5], [[0, 5], [INF, 5]], [[0, 0]]),
        (lambda x: x.softmax(-1), [1e30, 3e30], [[0, 1]], [[0, 0.8], [0.5, 0.5]]),
        (lambda x: x[0] / 3 * x[1] * x[2], [3e30, 1e-25, 1e-25], [1e-20, 0], [1e-18]),
        (lambda x: x[0] * x[1] * x[2], [1e30, 1e-15, 1e-15], [1], [0, 0.999]),
        (lambda x: x[0] @ x[1] @ x[2], [[[1e-30]], [[1e38]], [[9]]], [[[9e8]], [[INF]]], [[[0]]]),
        (lambda x: x[0] @ x[1] @ x[2], [[[1e-3]], [[1e9]], [[9]]], [[[9e6]]], [[[INF]]]),
        (
            lambda x: F.conv_transpose1d(x, x[..., :1], stride=2),
            [[[NAN, 1]]],
            [[[[NAN, NAN, NAN]]]],
            [[[[NAN, 1, NAN]]]],
        ),
        (lambda x: x[0] @ x[1] @ x[2], [[[1e36]], [[1e-18]], [[1e-30]]], [[[1e-12]], [[0]]], [[[1e-9]]]),
        (lambda x: x[0] * x[1], [1e30, 1e-30], [1], [INF, NAN]),
        (torch.sigmoid, [600.0, -600.0], [[1, 0]], [[0.9999, 0], [1, 1e-30]]),
    ],
)
def test_overflow_and_a_nan_that_is_masked_may_go_either_way_and_no_other(reference, x, right, wrong):
    bound = expected(reference, tensor(x, dtype=torch.float32))
    assert [passes(bound, answer) for answer in (*right, *wrong)] == [True] * len(right) + [False] * len(wrong)


def test_token_whose_expert_is_in_doubt_leaves_the_others_judged():
    def experts(scores):
        out, chosen = torch.zeros(len(scores)), scores.topk(1).indices[:, 0]
        for expert in range(scores.shape[1]):
            if (tokens := chosen == expert).any():
                out[tokens] = scores[tokens].sum(1) * (expert + 0.1)
        return out

    bound = expected(experts, tensor([[1.0, 2, 0], [3, 0, 3], [0, 1, 4]]))
    assert passes(bound, [3.3, 0.6, 10.5]) and passes(bound, [3.3, 12.6, 10.5]) and bound.unjudged() == 1
    assert not passes(bound, [3.3, 0.6, 5.5])


def test_ill_conditioned_element_is_counted_as_unjudged():
    assert expected(lambda x: (x * 1.1).softmax(-1), tensor([[1e9, 1e9], [1, 2]])).unjudged() == 2


def test_writes_through_views_carry_their_errors():
    def reference(x):
        x[:, ::2] *= 0.3
        x.T[1:].add_(x.T[:1].exp())
        return x

    x = randn(4, 6)
    bound = expected(reference, x)
    assert passes(bound, reference(x.double())) and not passes(bound, reference(x.double()) * 1.0001)


def test_right_answer_is_not_torchs_where_it_reads_stray_memory():
    x = tensor([1.0, 5, 9])
    assert passes(expected(lambda x: x[:1].expand(3).median(0).values + 1, x), 2)


def test_declared_accuracy_reaches_the_bound():
    a, b = randn(8, 64), randn(64, 8)
    rounded = a.half().float() @ b.half().float()  # as TF32 does
    assert passes(expected(torch.mm, a, b, rules=Rules(tf32=True)), rounded)
    assert not passes(expected(torch.mm, a, b), rounded)
    assert not passes(expected(torch.mm, a, b, rules=Rules(tf32=True)), rounded + 0.2)


def test_bound_is_the_same_every_time():
    args = randn(4, 16), randn(16, 8), randn(8, 16)
    assert expected(block, *args).ranges((1, 2)) == expected(block, *args).ranges((1, 2))


@pytest.mark.parametrize("reference", [torch.linalg.eigvalsh, torch.linalg.svdvals])
def test_spectrum_is_judged_to_the_error_of_a_stable_method(reference):
    x = randn(3, 12, 12)
    bound, right = expected(reference, x), reference(x.double())
    assert passes(bound, right) and not bound.unjudged()
    right[1, 4] += 1e-3
    assert not passes(bound, right)


def test_bound_goes_past_a_sum_into_integers():
    x = randn(5) * 4
    bound = expected(lambda x: x.exp() + x.exp().sum(dtype=torch.int64), x)
    assert not passes(bound, bound.value + 0.25)


def test_op_without_a_rule_is_named():
    with pytest.raises(UsageError, match=r"no rule for aten\.lgamma"):
        expected(torch.lgamma, randn(3))
    with pytest.raises(UsageError, match="no rule for eigenvectors"):
        expected(lambda x: torch.linalg.eigh(x).eigenvectors * 2, randn(3, 3))


@np.errstate(all="ignore")
def test_every_op_of_the_catalogue_has_a_rule_that_its_numpy_reference_passes():
    ops.named("add")
    without_rule, other, judged = set(), [], 0
    for name in CATALOGUE:
        for call in (Stream(name, size="small", seed=1).case(index).calls[0] for index in range(8)):
            oracle = Oracle(call)
            if not oracle.unjudged() and not any(disputes.applying([call], has_answer=x) for x in (False, True)):
                try:
                    judged += not sum(each.unjudged() for each in derived([call], oracle.values, Rules()))
                except Opaque as reason:
                    without_rule.add(str(reason).split()[-1]) if "no rule" in str(reason) else other.append(name)
    without_rule -= {"aten._adaptive_avg_pool2d_backward", "aten.avg_pool2d_backward", "aten.convolution_backward"}
    assert without_rule <= {"aten.grid_sampler_3d", "aten._upsample_bilinear2d_aa", "aten._upsample_bicubic2d_aa"}
    assert not other and judged > 7 * len(CATALOGUE)
