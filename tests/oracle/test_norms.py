"""Attention, resampling and normalization, where the tempting answer is not torch's."""

import numpy as np
import pytest
import torch

from opsieve import Case
from opsieve.errors import UsageError
from opsieve.reference import disputes
from opsieve.reference.oracle import oracles
from tests.oracle.harness import TORCH, backend_of, verdict_on

ATTENTION = "scaled_dot_product_attention"


def floats(values):
    return np.array(values, np.float32)


def oracle_of(op, *args, **kwargs):
    return oracles(Case.from_call(op, *args, **kwargs))[0]


def passes(oracle, answer):
    (value,) = oracle.values
    return oracle.wrong([np.array(answer, value.dtype).reshape(value.shape)]) is None


def torch_agrees(op, *args, **kwargs):
    verdict = verdict_on(TORCH, op, *args, **kwargs)
    return verdict.outcome == "passed" and not verdict.unlisted


@pytest.mark.parametrize("mask", [np.array([[False]]), floats([[-np.inf]])])
def test_a_query_that_sees_no_key_gives_zero_where_softmax_gives_nan(mask):
    ones = [np.ones((1, 1, 1, 1), np.float32)] * 3
    attention = oracle_of(ATTENTION, *ones, attn_mask=mask)
    assert passes(attention, 0) and not passes(attention, np.nan) and not passes(attention, 1)
    assert torch_agrees(ATTENTION, *ones, attn_mask=mask)
    softmax = oracle_of("softmax", floats([-np.inf, -np.inf]), 0)
    assert passes(softmax, [np.nan, np.nan]) and not passes(softmax, [0, 0])


def test_a_hidden_infinite_value_may_be_skipped_or_multiplied_by_zero():
    oracle = oracle_of(ATTENTION, floats([[1]]), floats([[1], [1]]), floats([[5], [np.inf]]), is_causal=True)
    assert passes(oracle, 5) and passes(oracle, np.nan)
    assert not passes(oracle, np.inf) and not passes(oracle, 2.5)


def test_a_query_with_a_zero_stride_is_judged_by_its_values_and_torch_is_excused():
    query = torch.arange(6.0).as_strided((1, 3, 13, 2), (1, 2, 0, 1))
    key, value = torch.zeros(1, 3, 2, 2), torch.tensor([[1.0, 2.0], [3.0, 6.0]]).repeat(1, 3, 1, 1)
    oracle = oracle_of(ATTENTION, query, key, value)
    assert passes(oracle, [2, 4] * 39) and not passes(oracle, [4, 2] * 39)
    assert disputes.applying([oracle.call], has_answer=False)
    plain = oracle_of(ATTENTION, query.contiguous(), key, value)
    assert not disputes.applying([plain.call], has_answer=False)


@pytest.mark.parametrize("shape", [(1, 1, 2), (1, 1, 200, 2)])
def test_a_factor_that_keeps_the_extent_may_be_used_or_ignored(shape):
    input = np.broadcast_to(floats([4, 9]), shape).copy()
    oracle = oracle_of("interpolate", input, scale_factor=1.25)
    rows = oracle.values[0].size // 2
    assert passes(oracle, [4, 4] * rows) and passes(oracle, [4, 9] * rows) and not passes(oracle, [9, 9] * rows)
    assert torch_agrees("interpolate", input, scale_factor=1.25)


def test_nearest_has_one_answer_where_positions_are_exact():
    oracle = oracle_of("interpolate", floats([[[4, 9]]]), size=4)
    assert passes(oracle, [4, 4, 9, 9]) and not passes(oracle, [4, 4, 4, 9])


def test_antialiasing_to_one_column_weighs_each_row_anew():
    oracle = oracle_of("interpolate", floats([[[[0], [7], [14], [21]]]]), size=(2, 1), mode="bilinear", antialias=True)
    assert passes(oracle, [5, 16]) and not passes(oracle, [5, 5])


def test_the_nearest_sample_rounds_ties_to_even():
    image, grid = floats([[[[1, 2, 3, 4, 5]]]]), floats([[[[-0.75, 0], [-0.25, 0]]]])
    oracle = oracle_of("grid_sample", image, grid, mode="nearest", align_corners=True)
    assert passes(oracle, [1, 3]) and not passes(oracle, [2, 3])


def test_rms_norm_of_16_bit_floats_defaults_to_the_eps_of_float32():
    input = np.array([2.0**-5], np.float16)
    oracle = oracle_of("rms_norm", input, (1,))
    assert passes(oracle, 1) and not passes(oracle, 0.5**0.5)
    assert torch_agrees("rms_norm", input, (1,))


def test_training_with_running_statistics_is_refused():
    with pytest.raises(UsageError, match="in place"):
        oracle_of("batch_norm", floats([[1], [2]]), floats([0]), floats([1]), training=True)


def test_far_16_bit_position_samples_zeros_whatever_torch_does():
    image, grid = np.ones((1, 1, 32, 2), np.float16), np.float16([[[[0, 4096]]]])
    zeros = backend_of("grid_sample", lambda input, grid: np.zeros((1, 1, 1, 1), np.float16))
    verdict = verdict_on(zeros, "grid_sample", image, grid)
    assert (verdict.outcome, verdict.disputed, verdict.unlisted) == ("passed", True, "")


def test_infinite_score_in_16_bits_is_a_listed_dispute():
    key = np.ones((1, 1, 32, 1), np.float16)
    key[0, 0, 0] = np.inf
    verdict = verdict_on(TORCH, "scaled_dot_product_attention", key[:, :, 1:2], key, np.ones_like(key))
    assert not verdict.failure and not verdict.unlisted


def test_layer_norm_around_a_large_mean_is_judged():
    x = np.float32([2044, 2047, 2049, 2052])
    verdict = verdict_on(TORCH, "layer_norm", x, (4,))
    assert (verdict.outcome, verdict.unjudged) == ("passed", 0)


def test_channels_last_group_norm_that_cancels_is_a_listed_bug_of_torch():
    x = (4096 + np.sin(np.arange(64, dtype=np.float32))).reshape(1, 4, 4, 4)
    assert verdict_on(TORCH, "group_norm", x, 2).is_plain_pass
    verdict = verdict_on(TORCH, "group_norm", x.transpose(0, 3, 1, 2), 2)
    assert not verdict.failure and not verdict.unlisted and verdict.excused


def test_float32_mask_in_float64_attention_is_judged_by_the_reference_alone():
    ones, value = np.ones((1, 1, 32, 1)), np.arange(32.0).reshape(1, 1, 32, 1)
    mask = np.where(np.arange(32) == 5, 0, -np.inf).astype(np.float32)[None]
    for answer, outcome in ((5.0, "passed"), (15.5, "failed")):
        backend = backend_of("scaled_dot_product_attention", lambda q, k, v, attn_mask, a=answer: np.full_like(q, a))
        verdict = verdict_on(backend, "scaled_dot_product_attention", ones, ones, value, attn_mask=mask)
        assert (verdict.outcome, verdict.unlisted) == (outcome, "")


def test_overflowed_variance_leaves_the_bias_but_no_number_on_the_way():
    x, bias = np.float32([3e38, 0, 0, 0]), np.float32([5, 5, 5, 5])
    (oracle,) = oracles(Case.from_call("layer_norm", x, (4,), bias=bias))
    assert oracle.wrong(oracle.values) is None and oracle.wrong([bias]) is None and not oracle.unjudged()
    assert oracle.wrong([(oracle.values[0] + bias) / 2])[0].all()


def test_fused_attention_that_flushes_a_subnormal_weight_is_a_listed_dispute():
    query, key = np.zeros((1, 1, 1, 2), np.float32), np.zeros((1, 1, 16, 2), np.float32)
    value, mask = np.ones_like(key), np.zeros((1, 16), np.float32)
    value[..., 0, :], mask[0, 0] = 0, 88.7
    verdict = verdict_on(TORCH, "scaled_dot_product_attention", query, key, value, mask)
    assert not verdict.failure and not verdict.unlisted and verdict.excused


def test_empty_attention_that_torch_does_not_broadcast_is_a_listed_bug():
    query, key = np.ones((1, 0, 5), np.float32), np.ones((3, 2, 5), np.float32)
    verdict = verdict_on(TORCH, "scaled_dot_product_attention", query, key, key)
    assert (verdict.outcome, verdict.disputed, verdict.unlisted) == ("undecided", True, "")
