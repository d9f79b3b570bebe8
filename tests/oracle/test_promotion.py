"""Our promotion rules against torch's, exhaustively."""

import itertools

import numpy as np
import torch

from opsieve.case import dtypes

SCALARS = [True, 1, 1.0]
TENSORS = [np.ones(shape, dtype) for dtype in dtypes.ALL for shape in ((1,), ())]


def _torch_dtype(dtype):
    return getattr(torch, dtype.name)


def _native(operand):
    if isinstance(operand, np.ndarray):
        return torch.ones(operand.shape, dtype=_torch_dtype(operand.dtype))
    return operand


def _disagreements(calls, torch_result_type):
    return [call for call in calls if _torch_dtype(dtypes.result_type(*call)) != torch_result_type(*map(_native, call))]


def test_every_pair_of_dtypes():
    for a, b in itertools.product(dtypes.ALL, repeat=2):
        assert _torch_dtype(dtypes.promote(a, b)) == torch.promote_types(_torch_dtype(a), _torch_dtype(b)), (a, b)


def test_every_pair_of_tensors_and_scalars():
    assert not _disagreements(itertools.product(TENSORS + SCALARS, repeat=2), torch.result_type)


def _of_three(function):
    """torch.result_type takes only two operands, so three go through an op, which has no kernel for bools."""

    def result_type(*operands):
        try:
            return function(*operands).dtype
        except NotImplementedError as error:
            assert "'Bool'" in str(error)
            return torch.bool

    return result_type


def test_every_triple_of_tensors():
    assert not _disagreements(itertools.product(TENSORS, repeat=3), _of_three(torch.addcmul))


def test_every_tensor_with_two_scalars():
    assert not _disagreements(itertools.product(TENSORS, SCALARS, SCALARS), _of_three(torch.clamp))
