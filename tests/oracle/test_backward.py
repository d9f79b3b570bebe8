"""What the backward ops add to the rules: saved tensors, masks, and calls without an answer."""

import numpy as np
import pytest
import torch

from opsieve.backends.contract import Constraints, Contract
from opsieve.case.dtypes import FLOAT64
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference import evaluate
from tests.oracle.harness import backend_of, verdict_on

MASKED = ["convolution_backward", "native_group_norm_backward", "native_layer_norm_backward"]


def _calls(op, count=60):
    stream = Stream(op, [Contract(Constraints(frozenset([FLOAT64]), between=(-1e3, 1e3), empty=False))], "small")
    return [stream.case(index).calls[0].arrays for index in range(count)]


def test_drawn_indices_are_those_of_the_maxima():
    for call in _calls("max_pool2d_with_indices_backward"):
        sizes = (call[name] for name in ("kernel_size", "stride", "padding", "dilation", "ceil_mode"))
        _, indices = torch.ops.aten.max_pool2d_with_indices(torch.tensor(call["input"]), *sizes)
        np.testing.assert_array_equal(call["indices"], indices)


@pytest.mark.parametrize("op", MASKED[1:])
def test_drawn_statistics_are_those_of_the_input(op):
    for call in _calls(op):
        rows = call["input"].reshape(*call["mean"].shape, -1)
        np.testing.assert_allclose(call["mean"], rows.mean(-1), atol=1e-9)
        eps = call["rstd"] ** -2 - rows.var(-1)
        assert np.ptp(eps) < 1e-8 and -1e-8 < eps.min() < 2.001


@pytest.mark.parametrize(("op", "undo"), [("softmax_backward_data", np.abs), ("log_softmax_backward_data", np.exp)])
def test_drawn_probabilities_add_up_to_one(op, undo):
    for call in _calls(op):
        np.testing.assert_allclose(undo(call["output"]).sum(call["dim"]), 1)


@pytest.mark.parametrize("op", MASKED)
def test_every_mask_that_asks_for_something_is_drawn(op):
    stream = Stream(op, size="small")
    masks = {stream.case(index).calls[0].args["output_mask"] for index in range(400)}
    assert len(masks) == 7 and all(map(any, masks))


def test_gradients_that_are_not_wanted_are_left_out():
    ones, sizes = np.ones((1, 1, 2)), ([1], [0], [1], False, [0], 1)
    args = 3 * ones, 5 * ones, np.full((1, 1, 1), 7.0), [1], *sizes
    assert [x.tolist() for x in evaluate("convolution_backward", *args, [True, False, True])] == [[[[21, 21]]], [6]]
    assert [x.tolist() for x in evaluate("convolution_backward", *args, [False, True, False])] == [[[[30]]]]


def test_gradient_through_a_long_filter_needs_no_table_of_taps_by_elements():
    """Such a table would take a terabyte."""
    weight = np.arange(2.0**20).reshape(1, 1, -1)
    args = np.full((1, 1, 1), 2.0), weight, weight, None, [1], [0], [1], False, [0], 1, [True, False, False]
    assert np.array_equal(*evaluate("convolution_backward", *args), 2 * weight)


@pytest.mark.parametrize(("row", "fails"), [(0, False), (1, True)])
def test_gradient_of_a_norm_may_be_nan_only_where_its_terms_can_overflow_both_ways(row, fails):
    def kernel(*args):
        gradient = evaluate("native_layer_norm_backward", *args)[0].copy()
        gradient[row, 1] = np.nan
        return (gradient,)

    op, x, grad = "native_layer_norm_backward", np.array([[-2.33, -0.71]] * 2), np.array([[0.6, 0.6], [0.6, 0.3]])
    saved, weight = (x.mean(1, keepdims=True), 1 / x.std(1, keepdims=True)), np.array([-2, np.finfo(float).min])
    verdict = verdict_on(backend_of(op, kernel), op, grad, x, [2], *saved, weight, None, [True, False, False])
    assert bool(verdict.failure) == fails and not verdict.unlisted


ROW, ONE = np.ones((1, 1, 2)), np.ones((1, 1, 1))


@pytest.mark.parametrize(
    ("op", "args", "reason"),
    [
        ("max_pool2d_with_indices_backward", (ROW, ROW, 1, (), 0, 1, False, np.int64([[[1, 1]]])), "its window"),
        ("avg_pool2d_backward", (ONE, ROW, 1, (), 0, False, True, None), "forward result's shape"),
        ("embedding_dense_backward", (ROW, np.int64([[2]]), 2, -1, False), "out of range"),
        ("native_layer_norm_backward", (ROW, ROW, [2], ONE, ONE, None, None, [True, True, False]), "absent"),
        ("native_group_norm_backward", (ROW, ROW, ONE[0], ONE[0], None, 1, 1, 3, 1, [True, False, False]), "HxW"),
        ("softmax_backward_data", (ROW, ROW, 0, np.float32), "input_dtype"),
    ],
)
def test_call_without_an_answer_is_refused(op, args, reason):
    with pytest.raises(ValueError, match=reason):
        evaluate(op, *args)
