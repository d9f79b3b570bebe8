"""What an op says of itself holds for its reference. Where that can be told, what it leaves unsaid does not hold."""

import contextlib
import functools
from dataclasses import replace

import numpy as np
import pytest

from opsieve.backends.buffers import DeviceBuffers, as_tuple
from opsieve.case import Call, Case, Tensor
from opsieve.case.dtypes import FLOAT64, is_float
from opsieve.errors import Invalid
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference import large
from opsieve.reference.bounds.expected import same
from opsieve.reference.context import Rules
from opsieve.reference.large.parts import has_parts
from opsieve.reference.op import CATALOGUE, OPS, Is
from opsieve.reference.oracle import Oracle
from tests.oracle.harness import TORCH, kills_torch

ABOVE_ZERO = np.geomspace(0.01, 30, 120)


def having(properties):
    return sorted(name for name in CATALOGUE if OPS[name].has(properties))


@functools.cache
def calls_of(op, count=60):
    calls = (Stream(op, size="small", seed=4).case(index).calls[0] for index in range(count))
    return [call for call in calls if all(tensor.size for tensor in call.tensors)]


def data_of(call):
    return [leaf for name, leaf in call.leaves() if isinstance(leaf, Tensor) and name not in OPS[call.op].auxiliary]


def answer(call, values):
    """The first output, with these values in place of some tensors."""
    return Oracle(call.replacing({tensor: Tensor.of(np.asarray(new)) for tensor, new in values.items()})).values[0]


def float_calls(op):
    """On float64 tensors, with moderate numbers."""
    for call in calls_of(op):
        numbers = [leaf for _, leaf in call.leaves() if isinstance(leaf, float)]
        is_plain = "dtype" not in call.args or op == "to"
        if is_plain and all(is_float(t.dtype) for t in data_of(call)) and all(abs(n) < 100 for n in numbers):
            yield Call(op, {**call.args, "dtype": FLOAT64}) if op == "to" else call


def varied_in_one_operand(op, grid):
    """The op's answers along a grid, with each other operand held at a number."""
    for call in list(float_calls(op))[:12]:
        unshared = call.map(lambda leaf: replace(leaf) if isinstance(leaf, Tensor) else leaf)
        masks = {tensor: np.resize(tensor.array.ravel()[:1], grid.shape) for tensor in unshared.tensors}
        for operand in data_of(unshared) if not call.args.get("rounding_mode") else ():
            for held in (-1.5, -1.0, 0.0, 0.3, 2.0):
                values = masks | {tensor: np.full(grid.shape, held) for tensor in data_of(unshared)} | {operand: grid}
                with contextlib.suppress(Invalid):
                    yield answer(unshared, values).astype(FLOAT64)


def commutes_with_shuffling(call):
    whole = Oracle(call).values
    try:
        arrays = np.broadcast_arrays(*(tensor.array for tensor in call.tensors))
        if len(whole) != 1 or not arrays or whole[0].shape != arrays[0].shape:
            return False
        order = np.random.default_rng(0).integers(0, whole[0].size, whole[0].size + 1)
        picked = {t: array.ravel()[order] if t.ndim else t.array for t, array in zip(call.tensors, arrays, strict=True)}
        # Any NaN equals any other, because the sign that NumPy gives a NaN depends on its place in the array.
        return not whole[0].ndim or same(answer(call, picked), whole[0].ravel()[order], signed_zero=True).all()
    except (ValueError, Invalid):
        return False


def test_the_ops_that_are_called_pointwise_are_those_that_are():
    found = {op for op in CATALOGUE if all(map(commutes_with_shuffling, calls_of(op)))}
    assert found - {"copy"} == set(having(Is.POINTWISE))  # its input does not broadcast


def test_the_ops_that_are_called_monotone_are_those_that_are():
    def is_monotone(values):
        values = values[~np.isnan(values)]
        return (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()

    def holds(op):
        sides = [values for sign in (1, -1) for values in varied_in_one_operand(op, sign * ABOVE_ZERO)]
        return sides and all(map(is_monotone, sides))

    # An op that is not on floats, or that is monotone only for some keywords, may leave it unsaid.
    assert [op for op in having(Is.MONOTONE) if not holds(op)] == []
    unary = [op for op in having(Is.POINTWISE) if len(OPS[op].signature.parameters) == 1]
    assert [op for op in unary if holds(op) and not OPS[op].has(Is.MONOTONE)] == []


def test_the_ops_that_are_called_sign_sensitive_are_those_that_are():
    def tells_zeros_apart(op):
        pairs = varied_in_one_operand(op, np.array([0.0, -0.0]))
        return any(not np.array_equal(*pair, equal_nan=True) for pair in pairs)

    assert list(filter(tells_zeros_apart, having(Is.POINTWISE))) == having(Is.SIGN_SENSITIVE)


@pytest.mark.parametrize("op", having(Is.PICKING | Is.ADDING))
def test_picking_and_adding_ops_rise_with_their_data(op):
    calls, generator = list(float_calls(op)), np.random.default_rng(0)
    for call in calls:
        x, y = ({t: generator.random(t.shape) + 200 for t in data_of(call)} for _ in range(2))
        both = {tensor: x[tensor] + y[tensor] for tensor in x}
        if OPS[op].has(Is.ADDING):
            np.testing.assert_allclose(answer(call, both), answer(call, x) + answer(call, y), rtol=1e-9)
            sign = np.sign(call.args.get("divisor_override") or 1)
            assert (sign * answer(call, x) >= 0).all()
        else:
            given = np.concatenate([values.ravel() for values in x.values()])
            picked = answer(call, x)
            assert np.isin(picked[picked >= 200], given).all() and (answer(call, both) >= picked).all()
            assert (answer(call, both) == picked)[picked < 200].all()  # padding
    assert len(calls) > 3


@pytest.mark.parametrize("op", having(Is.POSITION))
def test_position_ops_find_the_extreme_that_they_name(op):
    find = {"max": np.argmax, "min": np.argmin}[OPS[op].fold]
    row = np.random.default_rng(0).random(50)
    assert Oracle(Call(op, {"input": Tensor.of(row)})).values[0] == find(row)


def test_the_ops_that_are_called_views_are_those_that_share_memory_in_torch():
    def shares_memory(op):
        kernel = next(kernel for kernel in TORCH.kernels if kernel.op.name == op)
        for call in calls_of(op)[:30]:
            if not kills_torch(Case((call,))):
                with contextlib.suppress(RuntimeError, ValueError):
                    kernel.run([call], buffers := DeviceBuffers(kernel.arrays))
                    starts = [kernel.arrays.placement(result).address for result in as_tuple(buffers.returned)]
                    if any(start in span for start in starts for _, span in buffers.arguments_memory()):
                        return True
        return False

    assert set(filter(shares_memory, CATALOGUE)) == set(having(Is.VIEW | Is.BY_STRIDES))


@pytest.mark.parametrize("op", sorted(name for name in CATALOGUE if has_parts(OPS[name])))
def test_parts_cover_each_output_once_and_agree_with_the_whole(op):
    for call in calls_of(op)[:20]:
        whole, pieces = Oracle(call), list(large.oracles_in_parts(call, Rules(), room=7))
        assert large.output_shapes(call, pieces[0][1]) == [value.shape for value in whole.values]
        seen, joined = np.zeros(whole.values[0].shape, int), [value.copy() for value in whole.values]
        for place, piece in pieces:
            seen[place] += 1
            assert piece.wrong([value[(*place, ...)] for value in whole.values]) is None
            for output, value in zip(joined, piece.values, strict=True):
                assert output.dtype == value.dtype
                output[place] = value
        assert (seen == 1).all() and whole.wrong(joined) is None
