"""What the compilers that start from torch.export share."""

from typing import Any

import numpy as np
import pytest
import torch.nn.functional as F

from opsieve.backends.compilers import exporting
from opsieve.case.dtypes import BFLOAT16

pytestmark = pytest.mark.slow


def ones(*shape: int) -> Any:
    return np.ones(shape, np.float32)


def test_extents_that_were_equal_must_stay_equal() -> None:
    exported = exporting.export(lambda x, y: (x + y,), [ones(3), ones(3)], symbolic=True)
    assert exporting.fits(exported, [ones(4), ones(4)])
    assert not exporting.fits(exported, [ones(4), ones(5)])


def test_an_extent_that_a_decomposition_fixes_no_longer_varies() -> None:
    from opsieve.backends.compilers.onnxruntime import steps

    exported = exporting.export(lambda x: (F.adaptive_avg_pool1d(x, 2),), [ones(2, 4)], symbolic=True)
    steps.to_onnx(exported)
    assert exporting.fits(exported, [ones(3, 4)])
    assert not exporting.fits(exported, [ones(2, 5)])


def test_odd_tensors_cross_into_onnx_runtime_and_back() -> None:
    from opsieve.backends.compilers.onnxruntime import steps

    inputs = [np.array([1.5, -2], BFLOAT16), np.array(True), ones(0, 2)]
    run = steps.load(steps.to_onnx(exporting.export(lambda *xs: tuple(x.clone() for x in xs), inputs)))
    for output, given in zip(run(*inputs), inputs, strict=True):
        np.testing.assert_array_equal(output, given, strict=True)
