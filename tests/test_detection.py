"""The detection benchmark runs, and the generator and the minimizer keep the reach that it rests on."""

import numpy as np
import pytest

from benchmarks.detection import peers, sieve
from benchmarks.detection.faults import FAULTS
from opsieve import Case
from opsieve.backends.contract import Constraints, Contract
from opsieve.case import Call, dtypes
from opsieve.corpus.entry import Entry
from opsieve.corpus.format import read_entry, write_entry
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.minimize.reduce import reduce
from opsieve.fuzz.minimize.search import Search
from opsieve.fuzz.triage.features import of_case
from opsieve.reference.shapes import is_channels_last


def _calls(op, count, **stream):
    return [Stream(op, **stream).case(index).calls[0].args for index in range(count)]


@pytest.mark.nightly
@pytest.mark.parametrize("name", [name for name, fault in FAULTS.items() if fault.size != "huge"])
def test_fault_is_found_where_its_control_passes(name):
    found = sieve.detect(FAULTS[name], seed=1)
    assert found and not sieve.false_alarms(FAULTS[name], 8, [found.case])


@pytest.mark.nightly
@pytest.mark.parametrize(
    "name", ["addcdiv_writes_to_a_copy", "mm_raises_leading_dimension", "conv_skips_descriptor_when_empty"]
)
def test_fault_is_found_and_minimized(name):
    found = sieve.detect(FAULTS[name], seed=1, most=2000, minimize=True)
    assert found.minimized.elements <= 32 and not sieve.false_alarms(FAULTS[name], 0, [found.case, found.minimized])


def test_peers_find_a_plain_fault_and_miss_a_long_one():
    for peer in (peers.fixed_shapes, peers.flash_attentions_rule, peers.plain_hypothesis):
        trial = peer(FAULTS["add_drops_alpha"], 1, seconds=60)
        assert trial.is_found and not trial.is_false_alarm
    assert not peers.fixed_shapes(FAULTS["argmin_index_in_16_bits"], 1, seconds=0.3).is_found


@pytest.fixture(scope="module")
def tensors():
    return [
        args["input"] for args in _calls("exp", 4000, contracts=[Contract(Constraints(frozenset([dtypes.FLOAT32])))])
    ]


def test_values_come_sorted_clustered_and_in_runs(tensors):
    rows = [t.storage.data for t in tensors if 100 < t.storage.size < 5000]
    varied = [row for row in rows if len(np.unique(row)) > 50 and np.isfinite(row).all()]
    assert any((row[1:] <= row[:-1]).all() for row in varied)
    assert any(abs(row - 1).max() < 2**-5 for row in varied)
    assert any((row[:32] == -np.inf).all() and np.isfinite(row).any() for row in rows)


def test_layouts_overlap_and_have_channels_last(tensors):
    assert any(t.ndim == 2 and min(t.shape) > 1 and t.strides == (1, 1) for t in tensors)
    images = [t.array for t in tensors if t.ndim == 4 and min(t.shape[1:]) > 1]
    assert np.mean([is_channels_last(image) for image in images]) > 0.06


def test_sorted_values_and_outliers_survive_a_case_file(tensors):
    for field in ("sort", "last"):
        tensor = next(t for t in tensors if t.size > 1024 and getattr(t.storage.recipe, field, None))
        case = Case((Call("exp", {"input": tensor}),))
        assert read_entry(write_entry(Entry(case))).case.tensors[0].array.tobytes() == tensor.array.tobytes()


def test_shapes_are_long_on_every_axis_at_once():
    assert any(min(*a["input"].shape, *a["mat2"].shape) >= 64 for a in _calls("mm", 800))
    assert any(
        min(*a["query"].shape[-2:], a["key"].shape[-2]) > 32 for a in _calls("scaled_dot_product_attention", 800)
    )


def test_counts_are_small_beside_long_axes_and_lists_are_long():
    assert any(2 < a["k"] < 64 and a["input"].shape[a.get("dim", -1)] > 2000 for a in _calls("topk", 1500))
    assert any(len(a["tensors"]) > 64 for a in _calls("stack", 800, size="small"))


def test_huge_shape_goes_to_any_axis_and_any_argument():
    calls = _calls("conv1d", 300, size="huge")
    assert any(a["input"].ndim == 3 and a["input"].shape[0] > 65_535 for a in calls)
    assert any(a["weight"].shape[0] > 65_535 > a["input"].size for a in calls)


@pytest.mark.parametrize("name", ["cumsum_offset_in_32_bits", "softmax_row_offset_in_32_bits"])
def test_shape_that_overflows_an_offset_is_drawn(name):
    fault = FAULTS[name]
    stream = Stream(fault.op, fault.backend(bug=True).contracts[fault.op], "huge", seed=1)
    assert any(fault.overflows(stream.case(index).calls[0]) for index in range(2000))


@pytest.mark.parametrize(
    ("op", "args", "keywords"),
    [
        ("view", [np.ones(400), (20, 20)], {}),
        ("fold", [np.ones((6, 16)), (6, 5), (3, 2)], {}),
        ("mul", [np.ones(90), np.ones(90)], {"out": np.ones(90)}),
    ],
)
def test_arguments_that_go_together_are_minimized(op, args, keywords):
    case = Case.from_call(op, *args, **keywords)
    search = Search(
        case, lambda other: other.tensors[0].size > 1 and keywords.keys() <= other.calls[0].args.keys(), of_case
    )
    reduce(search)
    assert search.best.elements <= 8
