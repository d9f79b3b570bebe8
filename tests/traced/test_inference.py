"""From one example to a family of calls."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor

from benchmarks.fused.attention import _PAGES, _append, _paged, _varlen
from opsieve import values
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference import ops
from tests.oracle.harness import backend_of


def drawn(reference, *example, count=120, **declared):
    """What was inferred, and the arguments of the first cases."""
    ((op, contracts),) = backend_of(
        reference, lambda *_, **__: 0, example=example, name="drawn", **declared
    ).contracts.items()
    stream = Stream(op, contracts, "small", seed=1)
    return ops.named(op).traced.description, [stream.case(index).calls[0].args for index in range(count)]


def add_norm(x, residual, weight, eps=1e-6):
    return F.rms_norm(x + residual, weight.shape, weight, eps)


def gated(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def test_example_comes_first_and_then_everything_varies():
    x = randn(4, 64)
    shown, calls = drawn(add_norm, x, randn(4, 64), randn(64), 1e-5)
    assert shown == 'shapes={"x": "... a", "residual": "... a", "weight": "a"}'
    assert np.array_equal(calls[0]["x"].array, x.numpy()) and calls[0]["eps"] == 1e-5
    assert {args["x"].ndim for args in calls} == {1, 2, 3, 4}
    assert {None, 1e-5, 0.1} < {args.get("eps") for args in calls}
    assert any(not args["weight"].is_plain for args in calls) and any(not args["x"].size for args in calls)
    assert any(np.isinf(args["x"].array).any() for args in calls)


def test_axes_that_are_equal_by_accident_come_apart_and_each_gets_long():
    _, calls = drawn(lambda q, k, v: (q @ k.mT).softmax(-1) @ v, *randn(3, 8, 8, 8), count=300)
    lengths = [(*args["q"].shape[-2:], *args["v"].shape[-2:]) for args in calls]
    assert any(len(set(each)) == 4 for each in lengths) and all(max(axis) > 32 for axis in zip(*lengths, strict=True))


def test_axis_that_python_loops_over_is_mostly_short_and_sometimes_spans_chunks():
    def scan(x, gate):
        state = torch.zeros_like(x[:, 0])
        return torch.stack([state := state * gate[:, t] + x[:, t] for t in range(x.shape[1])], 1)

    lengths = sorted(args["x"].shape[1] for args in drawn(scan, randn(2, 5), randn(2, 5), count=300)[1])
    assert lengths[250] <= 12 and lengths[-1] > 64


def test_example_too_large_to_judge_is_not_sent_and_still_gives_its_width():
    backend = backend_of(lambda x, w: x.mul_(w), lambda x, w: 0, example=(randn(1000, 4200), randn(4200)), name="large")
    traced, stream = ops.named("large").traced, Stream("large", backend.contracts["large"])
    assert "too large to judge" in traced.description and traced.plan["written"] == ["x"]
    tensors = [stream.case(index).calls[0].args["x"] for index in range(60)]
    assert max(x.size for x in tensors) <= 2**17 and any(x.shape[-1] == 4200 for x in tensors)


def test_keys_and_values_of_torchs_own_attention_stay_tied():
    shown, _ = drawn(lambda q, k, v: F.scaled_dot_product_attention(q, k, v), *randn(3, 2, 4, 8, 16), count=0)
    _, k, v = (pattern.split() for pattern in eval(shown.removeprefix("shapes=")).values())
    assert k[-2] == v[-2]


def test_multiples_are_kept():
    shown, calls = drawn(gated, randn(4, 16))
    assert shown == 'shapes={"x": "... 2*a"}' and {2, 6} < {args["x"].shape[-1] for args in calls}
    _, calls = drawn(lambda x, groups: F.group_norm(x, groups), randn(2, 12, 5), 3)
    assert len({(args["groups"], args["x"].shape[1] // args["groups"]) for args in calls}) > 8


def test_shapes_override_what_is_inferred():
    _, calls = drawn(lambda a, b: a @ b, randn(8, 8), randn(8, 8), shapes={"a": "n n", "b": "n 8"})
    assert all(args["a"].shape[0] == args["a"].shape[1] and args["b"].shape[1] == 8 for args in calls)
    assert len({args["a"].shape for args in calls}) > 5


def test_assertion_is_a_precondition():
    def reference(x):
        assert x.shape[-1] % 4 == 0 and x.ndim == 2
        return x.exp()

    shapes = {args["x"].shape for args in drawn(reference, randn(3, 8))[1]}
    assert len(shapes) > 10 and all(len(shape) == 2 and shape[1] % 4 == 0 for shape in shapes)


def test_targets_are_in_range_with_repeats_and_some_ignored():
    shown, calls = drawn(lambda x, target: F.cross_entropy(x, target), randn(4, 9), tensor([1, 2, 3, 4]))
    assert 'index(below="' in shown and "also=[-100]" in shown
    targets = [(args["target"].array, args["x"].shape[1]) for args in calls]
    assert any(-100 in x for x, _ in targets) and any(n - 1 in x and len(set(x)) < len(x) for x, n in targets)


def test_offsets_have_empty_segments_and_their_greatest_length_follows():
    _, calls = drawn(_varlen, *randn(3, 20, 2, 4), tensor([0, 7, 12, 20]), 8, count=40)
    lengths = [np.diff(args["offsets"].array) for args in calls]
    assert all(x.sum() == args["q"].shape[0] for x, args in zip(lengths, calls, strict=True))
    assert [x.max(initial=0) for x in lengths] == [args["max_length"] for args in calls]
    assert any(x.any() and not x.all() for x in lengths)


def test_paged_cache_has_every_length_and_nan_in_the_slots_that_are_not_read():
    _, calls = drawn(_paged, randn(2, 2, 16), *_PAGES, count=80)
    shares = {n / full for a in calls if (full := a["table"].shape[1] * a["keys"].shape[1]) for n in a["lengths"].array}
    assert {0, 1} < shares and max(shares) == 1

    def is_poisoned(args):
        out = _paged(*(torch.from_numpy(x.array.copy()) for x in args.values()))
        return np.isnan(args["values"].array).mean() > 0.3 and out.any() and out.isfinite().all()

    assert any(is_poisoned(args) for args in calls if args["values"].size)


def test_slots_that_are_written_are_distinct():
    _, calls = drawn(_append, randn(3, 2, 8), randn(6, 4, 2, 8), tensor([3, -1, 22]))
    slots = [args["slots"].array for args in calls]
    assert all(len(set(x[x >= 0])) == (x >= 0).sum() for x in slots) and any(-1 in x for x in slots[1:])


def test_packed_bytes_take_all_values_and_a_variance_stays_positive():
    packed = tensor([17, 200, 96], dtype=torch.uint8)
    _, calls = drawn(lambda packed, v: (packed >> 4) * v.sqrt(), packed, randn(3).abs())
    assert {0, 255} < {int(x) for args in calls for x in args["packed"].array.flat}
    assert not any((args["v"].array < 0).any() for args in calls)


def test_example_that_is_all_negative_stays_so():
    _, calls = drawn(lambda x, decay: x * decay.exp(), torch.rand(16), -torch.rand(16))
    assert all((args["decay"].array <= 0).all() for args in calls) and any((a["x"].array < 0).any() for a in calls)


def test_scores_get_long_runs_of_minus_infinity_beside_finite_ones():
    rows = [args["x"].array for args in drawn(lambda x: x.softmax(-1), randn(2, 64), count=300)[1]]
    assert any(x.size and (x[..., :16] == -math.inf).all() and np.isfinite(x[..., -1]).all() for x in rows)


def test_values_override_what_is_inferred():
    declared = {"x": values.between(1, 2), "n": values.lengths(most="d", least=1)}
    _, calls = drawn(lambda x, n: x * n, randn(4).sigmoid() + 1, tensor(2), shapes={"x": "d"}, values=declared)
    assert all(1 <= args["n"].array <= args["x"].size and (abs(args["x"].array - 1.5) <= 0.5).all() for args in calls)


def test_flags_vary_and_each_of_several_examples_is_a_family():
    def reference(x, bias=None, negate=False):
        return (-x if negate else x) + (0 if bias is None else bias)

    ((op, contracts),) = backend_of(
        reference, reference, example=[(randn(4),), (randn(2, 4), randn(4))]
    ).contracts.items()
    calls = [Stream(op, contracts, "small").case(index).calls[0].args for index in range(80)]
    assert len({(args.get("bias") is None, args.get("negate")) for args in calls}) == 6


def test_declaration_may_name_a_tensor_that_only_one_example_has():
    def reference(x, scale=None):
        return x if scale is None else x * scale

    declared = {"example": [(randn(4), None), (randn(4), torch.ones(4))], "shapes": {"x": "d", "scale": "d"}}
    ((op, contracts),) = backend_of(
        reference, reference, values={"scale": values.between(1, 2)}, **declared
    ).contracts.items()
    scales = [Stream(op, contracts, "small").case(index).calls[0].args.get("scale") for index in range(30)]
    assert None in scales and all(((x.values >= 1) & (x.values <= 2)).all() for x in scales if x is not None)
    with pytest.raises(UsageError, match="scales"):
        backend_of(reference, reference, values={"scales": values.between(1, 2)}, **declared)


def test_modules_parameters_are_drawn_like_inputs():
    _, calls = drawn(torch.nn.LayerNorm(6), randn(2, 6))
    assert len({args["weight"].array.tobytes() for args in calls}) > 60


@pytest.mark.parametrize(
    ("reference", "declared", "words"),
    [
        (lambda x: x @ x, {}, "it raises RuntimeError: mat1 and mat2"),
        (lambda x: F.dropout(x), {}, "it draws random numbers"),
        (lambda x: x + torch.randn_like(x), {}, "it draws random numbers, in aten.randn_like"),
        (lambda x: x.sum().item(), {}, "it returns a float"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), {}, "outside torch"),
        (lambda x: tensor(x.tolist()).exp(), {}, "outside torch"),
        (lambda x: None, {}, "it returns no tensor"),
        (lambda x: torch.fft.fft(x).abs(), {}, "no rule for complex numbers"),
        (lambda x, y: x, {}, "the example lacks y"),
        (torch.exp, {"example": None}, "it needs either an example"),
        (lambda x: x, {"shapes": {"y": "a"}}, "'y'"),
        (lambda x: x, {"shapes": {"x": "a a"}}, "the example does not fit `shapes`"),
        (lambda x: x, {"shapes": {"x": "a b-1"}}, "'b-1' is no axis"),
        (lambda x: x, {"values": {"x": values.index(below="v")}}, "name the axis v"),
        (lambda x: x, {"values": {"x": values.between(5, math.inf)}}, "x must hold between"),
        (lambda x: x, {"name": "relu"}, "built-in op"),
    ],
)
def test_bad_reference_is_refused_in_one_line(reference, declared, words):
    with pytest.raises(UsageError) as raised:
        backend_of(reference, reference, **{"example": (randn(2, 3),)} | declared)
    assert words in str(raised.value) and "\n" not in str(raised.value)
