"""The generator reaches every class of input that it promises, and stays inside a kernel's contract."""

import itertools
import math

import numpy as np
import pytest

from opsieve.backends.contract import Constraints, Contract
from opsieve.case import Tensor, dtypes
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import oracles


@pytest.fixture(scope="module")
def adds():
    return [Stream("add").case(index).calls[0].args for index in range(6000)]


@pytest.fixture(scope="module")
def tensors(adds):
    return [value for args in adds for value in args.values() if isinstance(value, Tensor)]


def test_every_pair_of_dtypes_and_every_kind_of_scalar(adds):
    pairs = {(args["input"].dtype, getattr(args["other"], "dtype", type(args["other"]))) for args in adds}
    assert len(pairs) == len(dtypes.ALL) * (len(dtypes.ALL) + 3)


def test_ranks_sizes_and_edges(tensors):
    assert {tensor.ndim for tensor in tensors} == set(range(7))
    extents, sizes = {n for tensor in tensors for n in tensor.shape}, [tensor.size for tensor in tensors]
    assert extents >= {0, 1, 31, 32, 33, 127, 128, 129, 255, 256, 257, 768, 1023, 1024, 1025}
    assert {tensor.size for tensor in tensors if max(tensor.shape, default=0) < tensor.size} >= {255, 256, 1024}
    assert 2**16 < max(sizes) <= 2**17 and np.median(sizes) < 16


def test_every_broadcast_pattern_of_two_axes(adds):
    shapes = [(args["input"].shape, args["other"].shape) for args in adds if isinstance(args["other"], Tensor)]
    patterns = {tuple(tuple(n == 1 for n in shape) for shape in pair) for pair in shapes if max(map(len, pair)) <= 2}
    assert len(patterns) == 7 * 7


def test_layouts(adds, tensors):
    matrices = [tensor for tensor in tensors if tensor.ndim == 2 and min(tensor.shape) > 1]
    assert any(0 < t.strides[0] < t.strides[1] for t in matrices) and any(0 in t.strides for t in matrices)
    assert any(min(t.strides) > 1 for t in matrices) and any(t.offset for t in matrices)
    assert any(getattr(args["other"], "storage", None) is args["input"].storage for args in adds)


def test_special_values(tensors):
    def held(dtype):
        return {repr(x) for t in tensors if t.dtype == dtype and t.size < 300 for x in t.array.reshape(-1).tolist()}

    assert held(dtypes.FLOAT32) >= {
        "nan",
        "inf",
        "-inf",
        "-0.0",
        "0.5",
        repr(2.0**-149),
        repr(math.ldexp(2**24 - 1, 104)),
    }
    assert held(dtypes.INT64) >= {repr(n) for n in (-(2**63), 2**63 - 1, 2**24 + 1, 2**53 + 1)}


def test_values_land_on_boundaries():
    calls = [
        Stream("bucketize", [Contract(Constraints(frozenset([dtypes.FLOAT32])))]).case(i).calls[0].args
        for i in range(300)
    ]
    hits = [np.isin(a["input"].array, a["boundaries"].array).any() for a in calls if isinstance(a["input"], Tensor)]
    assert 0.2 < np.mean(hits) < 0.9


def test_keywords_come_in_every_combination():
    calls = [Stream("sort").case(index).calls[0].args for index in range(600)]
    assert len({(a.get("descending"), a.get("stable"), a["dim"] < 0 if "dim" in a else None) for a in calls}) == 27


@pytest.mark.parametrize("name", sorted(OPS))
def test_small_cases_are_valid_and_inside_any_contract(name):
    op = OPS[name]
    for place, dtype in enumerate(op.dtypes):
        contract = Contract(Constraints(frozenset([dtype]), frozenset(list(op.defaults)[place % 3 :: 3])))
        for index in range(12):
            case = Stream(name, [contract], "small", seed=place).case(index)
            assert contract.takes.holds(op, case.calls[0])
            assert all(tensor.size <= 256 for tensor in case.tensors)
            assert oracles(case)


def test_sorted_tensor_may_lie_in_a_storage_past_the_size_of_a_huge_one():
    assert Stream("searchsorted", seed=4242).case(214).storages[0].size > 2**20


@pytest.mark.parametrize(("is_tiled", "cases"), [(False, 500), (True, 1000)])
def test_aimed_cases_have_every_triple_of_levels_under_every_trial(is_tiled, cases):
    stream = Stream("sort", aims=True)
    aims = {index: aim for index in range(cases) if (aim := stream.aim(index)) and aim.is_tiled == is_tiled}
    for factors in itertools.combinations(range(5), 3):
        assert len({tuple(aim[factor] for factor in factors) for aim in aims.values()}) == 125
    assert len({(index % 5, aim.size) for index, aim in aims.items()}) == 25 and len({i % 4 for i in aims}) == 4


def test_default_run_takes_each_axis_past_each_cliff_early_with_a_telling_value_at_its_end():
    rows = Contract(Constraints(frozenset([dtypes.FLOAT32]), ranks=(("input", (2,)),)))
    inputs = [Stream("exp", [rows], aims=True).case(index).tensors[0] for index in range(200)]
    for axis in 0, 1:
        assert {x.shape[axis].bit_length() for x in inputs} >= {13, 14, 16, 17}
    long = [x.array.ravel() for x in inputs if x.size >= 2**15]
    assert any(x[-1] > x[:-1].max() for x in long) and any(x[-1] < x[:-1].min() for x in long)


def aimed(name, is_tiled):
    """The arguments of those cases of a default run."""
    stream = Stream(name, aims=True)
    return [stream.case(i).calls[0].args for i in range(1000) if (aim := stream.aim(i)) and aim.is_tiled == is_tiled]


def test_tiled_products_are_ragged_along_no_axis_each_axis_and_every_axis():
    calls = [a for a in aimed("mm", True) if min(*a["input"].shape, *a["mat2"].shape) >= 32]
    ragged = {tuple(int(n % 32 > 0) for n in (*a["input"].shape, a["mat2"].shape[1])) for a in calls}
    assert ragged >= {(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)}
    halves = [(a["input"], a["mat2"]) for a in calls if a["input"].dtype.itemsize == 2]
    assert len({(x.strides[0] == 1, y.strides[0] == 1) for x, y in halves}) == 4


def test_long_axis_comes_at_every_rank_and_with_channels_last():
    inputs = [a["input"] for a in aimed("exp", False)]
    assert {x.ndim for x in inputs if max(x.shape) >= 2**15} == set(range(1, 7))
    images = [a["input"] for a in aimed("max_pool2d", False) if a["input"].ndim == 4 and a["input"].size >= 1024]
    assert sum(x.strides[1] == 1 and x.strides[-1] == x.shape[1] > 1 for x in images) >= 20


def test_long_axis_goes_to_a_later_shape_too():
    assert sum(a["index"].size >= 2**15 > a["input"].size for a in aimed("index_select", False)) >= 10


def test_long_float16_rows_of_one_sign_mostly_have_a_finite_sum():
    inputs = [a["input"] for a in aimed("neg", False)]
    rows = [x.array.astype(float) for x in inputs if x.dtype == dtypes.FLOAT16 and max(x.shape) >= 2**15]
    sums = [np.median(x) * max(x.shape) for x in rows if x.min() > 0]
    assert len(sums) >= 3 and np.median(sums) < 65_504


def test_a_whole_long_row_is_masked():
    inputs = [a["input"].array for a in aimed("softmax", False) if a["input"].size >= 1024]
    assert sum((x == -np.inf).all(np.argmax(x.shape)).any() for x in inputs) >= 4


def test_contiguous_tensor_has_any_stride_on_an_axis_of_one(tensors):
    rows = [t for t in tensors if t.ndim == 2 and t.shape[0] == 1 < t.shape[1] and t.strides[1] == 1]
    assert sum(t.strides[0] == t.storage.size > t.size for t in rows) >= 5


def test_index_is_often_one_list_expanded():
    indices = [Stream("scatter_add").case(i).calls[0].args["index"] for i in range(500)]
    assert sum(x.ndim > 1 and min(x.shape[:2]) > 1 and x.strides == (1, *[0] * (x.ndim - 1)) for x in indices) >= 8


def test_attention_decodes_a_few_queries_against_many_keys():
    calls = aimed("scaled_dot_product_attention", True)
    assert sum(a["query"].shape[-2] <= 8 and min(a["key"].shape[-2:]) >= 32 for a in calls) >= 12


@pytest.mark.parametrize("name", sorted(OPS))
def test_aimed_cases_are_valid_and_within_their_size(name):
    stream = Stream(name, size="small", aims=True)
    for case in map(stream.case, filter(stream.aim, range(40))):
        assert all(tensor.size <= 256 for tensor in case.tensors) and oracles(case)


def test_label_that_a_later_diagonal_repeats_stays_short():
    stream = Stream("einsum", [Contract(Constraints(fixed=(("equation", "i,ii->i"),)))], aims=True)
    assert max(tensor.size for index in range(100) for tensor in stream.case(index).tensors) <= 2**17
