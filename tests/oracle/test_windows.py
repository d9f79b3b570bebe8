import numpy as np
import pytest
import torch

from opsieve import Case
from opsieve.case.dtypes import BFLOAT16
from opsieve.errors import Invalid
from opsieve.reference.oracle import Oracle
from tests.oracle.harness import TORCH, backend_of, kills_torch, verdict_on
from tests.oracle.test_linalg import nan, passes


@pytest.mark.filterwarnings("ignore:Using padding")
def test_same_padding_puts_the_odd_element_at_the_end():
    args = np.float32([[1, 2, 3]]), np.float32([[[1, 10]]])
    assert passes([[21, 32, 3]], "conv1d", *args, padding="same")
    assert not passes([[10, 21, 32]], "conv1d", *args, padding="same")


def test_an_infinite_weight_may_make_nan_of_the_padding_only():
    args = np.float32([[1, 2]]), np.float32([[[np.inf, 1]]])
    assert passes([[1, np.inf, np.inf]], "conv1d", *args, padding=1)
    assert passes([[nan, np.inf, np.inf]], "conv1d", *args, padding=1)
    assert not passes([[1, nan, np.inf]], "conv1d", *args, padding=1)


def test_output_padding_uncovers_what_padding_cut_off():
    args = np.float32([[1, 2]]), np.float32([[[1, 10, 100]]])
    assert passes([[10, 102, 20, 200]], "conv_transpose1d", *args, stride=2, padding=1, output_padding=1)
    assert not passes([[10, 102, 20, 0]], "conv_transpose1d", *args, stride=2, padding=1, output_padding=1)


def test_a_transposed_convolution_adds_in_16_bits_only_where_declared():
    args = "conv_transpose1d", np.float16([[2048], [1], [1]]), np.ones((3, 1, 1), np.float16)
    assert passes([[2050]], *args) and not passes([[2048]], *args)
    assert passes([[2048]], *args, accumulate="input") and not passes([[2040]], *args, accumulate="input")


def test_fold_adds_overlaps():
    args = np.float32([[1, 2], [10, 20]]), (1, 3), (1, 2)
    assert passes([[[1, 12, 20]]], "fold", *args)
    assert not passes([[[1, 10, 20]]], "fold", *args)


def test_an_average_counts_padding_but_not_what_ceil_mode_adds():
    args, options = (np.float32([[6, 6, 6, 6]]), 3), {"stride": 2, "padding": 1, "ceil_mode": True}
    assert passes([[4, 6, 3]], "avg_pool1d", *args, **options)
    assert not passes([[4, 6, 2]], "avg_pool1d", *args, **options)
    assert passes([[6, 6, 6]], "avg_pool1d", *args, **options, count_include_pad=False)


def test_ceil_mode_starts_no_window_in_the_padding():
    assert passes([[1, 3]], "max_pool1d", np.float32([[1, 2, 3]]), 2, padding=1, ceil_mode=True)


def test_an_integer_average_rounds_toward_zero():
    assert passes([[-1]], "avg_pool1d", np.int64([[-1, -2]]), 2)
    assert not passes([[-2]], "avg_pool1d", np.int64([[-1, -2]]), 2)


def test_an_integer_average_that_kills_torch_wraps():
    assert passes([[[-(2**63)]]], "avg_pool2d", np.int64([[[-(2**63)]]]), 1, divisor_override=-1)


def test_adaptive_windows_overlap():
    assert passes([[3, 6]], "adaptive_avg_pool1d", np.float32([[2, 4, 8]]), 2)
    assert not passes([[2, 6]], "adaptive_avg_pool1d", np.float32([[2, 4, 8]]), 2)


def test_one_element_dropped_from_a_long_adaptive_window_fails():
    ones = np.ones((1, 150_000), np.float32)
    assert not passes([[149_999 / 150_000]], "adaptive_avg_pool1d", ones, 1)


@pytest.mark.parametrize(
    ("row", "maximum", "right"),
    [([5, 1, 5], 5, [0, 2]), ([nan, 9, nan], nan, [0, 2]), ([-np.inf] * 3, -np.inf, [0, 1, 2])],
)
def test_the_index_of_a_maximum_is_any_tie_and_never_padding(row, maximum, right):
    def accepted(index):
        backend = backend_of("max_pool1d", lambda *_, **__: (np.float32([[maximum]]), np.int64([[index]])))
        return not verdict_on(backend, "max_pool1d", np.float32([row]), 5, padding=1, return_indices=True).failure

    assert [index for index in range(-1, 5) if accepted(index)] == right


def test_padding_over_half_the_kernel_is_invalid():
    with pytest.raises(Invalid, match="half"):
        verdict_on(TORCH, "max_pool1d", np.ones((1, 9)), 3, padding=2, dilation=2)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("conv1d", (np.ones((1, 0, 4)), np.ones((2, 0, 2)), np.ones(2))),
        ("max_pool3d", (np.ones((2, 2, 2, 4))[..., :2].transpose(0, 3, 1, 2), 1)),
        ("max_pool2d", (np.ones((1, 8, 16, 2), np.int8).transpose(0, 3, 1, 2), 1)),
    ],
)
def test_bugs_in_torch_are_listed(op, args):
    verdict = verdict_on(TORCH, op, *args)
    assert not verdict.failure and not verdict.unlisted


def test_small_image_that_keeps_its_size_is_copied_and_a_row_may_be_resampled():
    assert passes([[[[4, 9]]]], "interpolate", np.float32([[[[4, 9]]]]), scale_factor=1.25)
    assert not passes([[[[4, 4]]]], "interpolate", np.float32([[[[4, 9]]]]), scale_factor=1.25)
    assert all(passes([[row]], "interpolate", np.float32([[[4, 9]]]), scale_factor=1.25) for row in ([4, 4], [4, 9]))


def test_convolution_of_padding_alone_is_kept_from_torch():
    weight = np.ones((1, 3, 1, 4), np.float32).transpose(0, 3, 1, 2)
    args = np.ones((3, 4, 1, 1), np.float32), weight, np.ones(1, np.float32)
    assert kills_torch(Case.from_call("conv2d", *args, stride=2, padding=1))
    assert not kills_torch(Case.from_call("conv2d", *args, padding=1))


def test_right_answers_stand_where_torch_is_wrong_on_some_cpus():
    def is_right(answer, op, *args, **kwargs):
        """By the reference alone, since torch's own wrong answer would be excused."""
        oracle = Oracle(Case.from_call(op, *args, **kwargs).calls[0])
        return oracle.wrong([np.array(answer, args[0].dtype)]) is None

    volume, cube = np.ones((1, 1, 1, 1, 1), BFLOAT16), np.ones((1, 1, 3, 3, 3), BFLOAT16)
    row, taps = np.array([[nan, 1, 2]], BFLOAT16), np.ones((1, 1, 1), BFLOAT16)
    for right, wrong, op, args, kwargs in [
        ([[[[[1]]]]], [[[[[0]]]]], "conv3d", (volume, cube), {"padding": 1}),
        ([[nan, 1, 2]], [[nan, nan, 2]], "conv1d", (row, taps), {}),
        ([np.inf, 0], [nan, 0], "gelu", (np.float32([np.inf, 0]),), {}),
    ]:
        assert passes(right, op, *args, **kwargs) and not is_right(wrong, op, *args, **kwargs)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
def test_a_product_may_flush_a_subnormal_only_where_torch_does(dtype):
    by_torch = torch.conv1d(*(torch.full(shape, n).bfloat16() for shape, n in (((1, 1), 2.0**-130), ((1, 1, 1), 1.0))))
    args = np.array([[2.0**-130]], dtype), np.ones((1, 1, 1), dtype)
    assert passes([[2.0**-130]], "conv1d", *args)
    assert passes([[0]], "conv1d", *args) == (dtype == BFLOAT16 and not by_torch)


def test_index_of_a_window_of_minus_infinity_counts_the_depth():
    volume = np.full((1, 2, 1, 1, 2), -np.inf, np.float32).transpose(0, 4, 1, 2, 3)
    for depths, outcome in ([0, 1], "passed"), ([1, 1], "failed"):
        indices = np.reshape(depths * 2, volume.shape)
        backend = backend_of("max_pool3d", lambda x, *_, found=indices, **__: (x.copy(), found))
        verdict = verdict_on(backend, "max_pool3d", volume, 1, return_indices=True)
        assert (verdict.outcome, verdict.unlisted) == (outcome, "")


def test_a_row_of_taps_striding_down_a_large_image_is_kept_from_torch():
    taps = np.ones((2, 1, 1, 3), np.float32)
    for side, stride, is_kept in (128, 2, True), (128, 1, False), (8, 2, False):
        image = np.ones((1, side, side, 2), np.float32).transpose(0, 3, 1, 2)
        assert kills_torch(Case.from_call("conv2d", image, taps, stride=stride, groups=2)) == is_kept


def test_the_stride_of_a_weights_unit_axis_changes_no_verdict():
    image = np.arange(16, dtype=np.float32).reshape(1, 2, 2, 4).transpose(0, 3, 1, 2)
    weight = np.lib.stride_tricks.as_strided(np.arange(24, dtype=np.float32), (4, 2, 3, 1), (24, 4, 8, 4))
    verdict = verdict_on(TORCH, "conv_transpose2d", image, weight, groups=2)
    assert (verdict.outcome, verdict.disputed, verdict.unlisted) == ("passed", True, "")
