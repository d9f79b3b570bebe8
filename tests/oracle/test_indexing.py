import math

import numpy as np
import pytest
import torch

from opsieve import Case
from opsieve.errors import Invalid
from opsieve.fuzz.judge.compare import compare
from opsieve.fuzz.judge.opinion import torch_kernel
from opsieve.reference.oracle import oracles
from tests.oracle.harness import TORCH, backend_of, kills_torch, outputs_of, verdict_on

T = torch.tensor


def value(op, *args, **kwargs):
    """The reference's answer, once torch is seen to agree with it."""
    verdict = verdict_on(TORCH, op, *args, **kwargs)
    assert verdict.outcome == "passed" and not verdict.disputed
    return reference(op, *args, **kwargs)


def reference(op, *args, **kwargs):
    return oracles(Case.from_call(op, *args, **kwargs))[0].values[0]


def passes(answer, op, *args, **kwargs):
    verdict = verdict_on(backend_of(op, lambda *_, **__: answer, arrays="torch"), op, *args, **kwargs)
    assert not verdict.unlisted and (verdict.outcome in ("passed", "failed") or verdict.excused)
    return not verdict.failure


def blames_torch(op, *args, **kwargs):
    """Whether torch is wrong, and a listed dispute keeps that from being a finding."""
    (oracle,), verdict = oracles(Case.from_call(op, *args, **kwargs)), verdict_on(TORCH, op, *args, **kwargs)
    try:
        is_wrong = kills_torch(Case((oracle.call,))) or compare(oracle, outputs_of(torch_kernel(op), oracle.call))
    except RuntimeError:
        is_wrong = True
    return is_wrong and verdict.outcome != "failed" and verdict.disputed and not verdict.unlisted


def test_squeeze_leaves_a_long_axis_and_takes_a_dim_at_rank_zero():
    assert value("squeeze", torch.ones(2), 0).tolist() == [1, 1]
    assert value("squeeze", T(3.0), -1).tolist() == 3
    assert value("squeeze", torch.ones(1, 2, 1), 0).shape == (2, 1)
    assert not passes(torch.ones(2), "squeeze", torch.ones(1, 2, 1), 0)


@pytest.mark.parametrize(
    "call", [("index_put", torch.zeros(1), (T([0, 0]),)), ("scatter", torch.zeros(1), 0, T([0, 0]))]
)
def test_any_duplicate_write_may_win(call):
    assert [answer for answer in (0.0, 1.0, 2.0, 3.0) if passes(T([answer]), *call, T([1.0, 2.0]))] == [1, 2]


def test_negative_positions_wrap_only_in_index():
    assert value("index", T([4, 9]), (T([-1]),)).tolist() == [9]
    assert not passes(T([4]), "index", T([4, 9]), (T([-1]),))
    for op in ("gather", "index_select"):
        with pytest.raises(Invalid, match="out of range"):
            reference(op, T([4, 9]), 0, T([-1]))


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_a_uint8_index_is_a_mask_and_int8_is_refused():
    mask = T([1, 0], dtype=torch.uint8)
    assert value("index", T([4, 9]), (mask,)).tolist() == [4]
    assert not passes(T([9, 4]), "index", T([4, 9]), (mask,))
    with pytest.raises(Invalid):
        reference("index", T([4, 9]), (T([1, 0], dtype=torch.int8),))


@pytest.mark.parametrize("integer", [0, T(0)])
def test_an_integer_drops_its_axis_before_lists_are_placed(integer):
    call = "index", torch.arange(24).reshape(2, 3, 4), (integer, None, T([0, 1]))
    assert value(*call).tolist() == [[0, 1], [4, 5], [8, 9]]
    assert not passes(T([[0, 4, 8], [1, 5, 9]]), *call)


def test_overlapping_arguments_are_read_before_any_write():
    x = T([1.0, 1.0, 1.0, 1.0])
    call = "index_add", x[1:], 0, T([0, 1, 2]), x[:-1]
    assert value(*call).tolist() == [2, 2, 2]
    assert not passes(T([2.0, 3.0, 4.0]), *call)
    x = T([1, 2, 3, 4])
    assert value("copy", x[1:], x[:-1]).tolist() == [1, 2, 3]
    assert not passes(T([1, 1, 1]), "copy", x[1:], x[:-1])


def test_an_input_that_overlaps_itself_takes_each_write_once():
    windows = T([1, 2, 3]).unfold(0, 2, 1)
    assert value("scatter", windows, 0, T([[0, 0]]), 0).tolist() == [[0, 0], [2, 3]]
    assert reference("select_scatter", windows, T([0, 0]), 0, 0).tolist() == [[0, 0], [2, 3]]
    assert blames_torch("select_scatter", windows, T([0, 0]), 0, 0)


def test_as_strided_reads_the_storage_around_its_input():
    inner = torch.arange(6)[2:4]
    assert value("as_strided", inner, (2, 2), (1, 2)).tolist() == [[2, 4], [3, 5]]
    assert value("as_strided", inner, (2,), (1,), 0).tolist() == [0, 1]
    with pytest.raises(Invalid, match="too short"):
        reference("as_strided", inner, (5,), (1,))


def test_view_needs_strides_that_allow_it():
    assert value("view", torch.arange(8)[::2], (2, -1)).tolist() == [[0, 2], [4, 6]]
    assert value("view", T([1.0]), torch.int32).tolist() == [0x3F800000]
    with pytest.raises(Invalid, match="no view"):
        reference("view", torch.ones(2, 3).T, (6,))


def test_reflect_padding_skips_the_edge_and_is_narrower_than_the_axis():
    assert value("pad", T([[1.0, 2.0]]), (1, 0), "reflect").tolist() == [[2, 1, 2]]
    assert not passes(T([[1.0, 1.0, 2.0]]), "pad", T([[1.0, 2.0]]), (1, 0), "reflect")
    with pytest.raises(Invalid, match="narrower"):
        reference("pad", T([[1.0, 2.0]]), (2, 0), "reflect")


def test_circular_padding_crops_first_and_reflect_padding_last():
    row = T([[1, 2, 3, 4]])
    assert value("pad", row, (-2, 3), "reflect").tolist() == [[3, 4, 3, 2, 1]]
    assert value("pad", row, (-1, 2), "circular").tolist() == [[2, 3, 4, 2, 3]]
    assert not passes(T([[2, 3, 4, 1, 2]]), "pad", row, (-1, 2), "circular")


@pytest.mark.parametrize("amounts", [(-2, 3), (-4, 1), (-5, 2)])
def test_circular_padding_wider_than_the_cropped_axis_has_no_answer(amounts):
    with pytest.raises(Invalid, match="cropped"):
        reference("pad", torch.ones(2, 4), amounts, "circular")


def test_a_padding_value_may_pass_through_float64():
    call = "pad", T([7]), (1, 0), "constant", 2**53 + 1
    assert [step for step in (0, 1, 2) if passes(T([2**53 + step, 7]), *call)] == [0, 1]


ZERO, ONES = torch.zeros(1, dtype=torch.bfloat16), torch.ones(512, dtype=torch.bfloat16)
FIRST = torch.zeros(512, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "passing"),
    [
        (("index_put", ZERO, (FIRST,), ONES, True), [256, 512]),
        (("index_add", ZERO, 0, FIRST, ONES), [256, 512]),
        (("scatter_add", ZERO, 0, FIRST, ONES), [512]),
    ],
)
def test_a_bfloat16_running_sum_passes_only_where_torch_keeps_one(call, passing):
    assert reference(*call).tolist() == [512]
    assert [total for total in (256, 512, 4096) if passes(ZERO + total, *call)] == passing


def test_a_product_may_overflow_only_where_some_order_does():
    def passing(*factors):
        call = "scatter_reduce", torch.ones(1), 0, FIRST[: len(factors)], T(factors), "prod"
        return [answer for answer in (0.0, 6.0, 6.00001, math.inf) if passes(T([answer]), *call)]

    assert passing(2.0, 3.0) == [6]
    assert passing(2.0**100, 3.0, 2.0**-99) == [6]
    assert passing(2.0**100, 2.0**100, 0.0) == [0]
    assert passing(2.0**100, 2.0**100) == [math.inf]


def test_an_integer_mean_rounds_down_and_may_wrap():
    assert value("scatter_reduce", T([0]), 0, T([0, 0]), T([-1, -2]), "mean", False).tolist() == [-2]
    call = "scatter_reduce", T([0], dtype=torch.int8), 0, T([0, 0, 0]), T([100] * 3, dtype=torch.int8), "mean"
    assert [mean for mean in (11, 75, 100) if passes(T([mean], dtype=torch.int8), *call)] == [11, 75]


def test_an_expanded_index_that_torch_mishandles_blames_no_backend():
    index = T([[1], [1], [1]])
    assert reference("scatter_add", torch.zeros(2, 17), 0, index.expand(3, 16), torch.ones(3, 16))[0].sum() == 0
    assert blames_torch("scatter_add", torch.zeros(2, 17), 0, index.expand(3, 16), torch.ones(3, 16))
    assert blames_torch("scatter_add", torch.zeros(2, 16), 0, index.int().expand(3, 16), torch.ones(3, 16))
    assert blames_torch("gather", torch.eye(2), 0, T([[1], [0]]).int().expand(2, 2))


def test_a_bag_leaves_padding_out_of_its_mean_and_an_empty_bag_is_zero():
    call = "embedding_bag", T([0, 1, 2]), T([[1.0], [10.0], [4.0]]), T([0, 0])
    assert value(*call, padding_idx=-2).tolist() == [[0], [2.5]]
    assert value(*call, mode="max").tolist() == [[0], [10]]
    assert not passes(T([[0], [5 / 3]]), *call, padding_idx=-2)


def test_a_bag_may_skip_nan_in_its_maximum():
    call = "embedding_bag", T([[0, 1, 2]]), T([[1.0], [math.nan], [2.0]])
    assert np.isnan(reference(*call, mode="max")).all()
    assert [passes(T([[answer]]), *call, mode="max") for answer in (math.nan, 2.0, 1.0)] == [True, True, False]


def test_indices_past_the_last_offset_count_only_as_torch_counts_them():
    call = "embedding_bag", T([0, 1]), T([[2.0], [10.0]]), T([0, 1])
    assert [x for x in (1.0, 2.0, 4.0, 6.0, 12.0) if passes(T([[x]]), *call, include_last_offset=True)] == [1, 2]


def test_indices_without_a_bag_give_no_rows_and_are_kept_from_torch():
    call = "embedding_bag", T([0, 1]), torch.ones(2, 3), T([0])
    assert reference(*call, include_last_offset=True).shape == (0, 3)
    assert kills_torch(Case.from_call(*call, include_last_offset=True))


def test_fast_math_may_keep_a_subnormal_factor_and_round_its_product():
    args = torch.tensor([5e-324], dtype=torch.float64), 0, torch.zeros(2, dtype=torch.int64)
    factors = torch.tensor([0.8, 2.0**1023], dtype=torch.float64)
    assert not verdict_on(TORCH, "scatter_reduce", *args, factors, "prod", relaxed=True).unlisted
    assert not verdict_on(TORCH, "cumprod", torch.cat([args[0], factors]), 0, relaxed=True).unlisted
