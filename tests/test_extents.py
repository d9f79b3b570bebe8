"""Any axis of any tensor argument can be pinned, and the rest of the call stays varied."""

import itertools

import pytest

from opsieve.backends.declaration import contract_of
from opsieve.case import Tensor, leaves
from opsieve.errors import UsageError
from opsieve.fuzz.generate.generator import Generator
from opsieve.fuzz.generate.sizes import MOST
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference import ops
from opsieve.reference.op import CATALOGUE, OPS, Op
from opsieve.reference.oracle import invalidity

ATTENTION = "scaled_dot_product_attention"
# The axes that no valid call has at most lengths, with the lengths that it may have.
BOUND = {
    ("grid_sample", "grid", -1): (2, 3),  # a coordinate for each spatial axis
    ("multinomial_from_uniform", "uniform_sample", -1): (1,),  # a column, with one number for each sample
    ("multinomial_from_uniform", "sample_indices", -1): (1,),  # likewise
    ("native_layer_norm_backward", "mean", -1): (1,),  # one number for each row
    ("native_layer_norm_backward", "rstd", -1): (1,),  # likewise
}


def _stream(op, size="small", **declared):
    return Stream(op, [contract_of(ops.named(op), declared)], size, seed=1)


def _calls(op, count, size="small", **declared):
    return [case.calls[0].args for case in map(_stream(op, size, **declared).case, range(count))]


def _shapes(value):
    return [leaf.shape for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _axes(op):
    shapes = [(name, s) for call in _calls(op, 60) for name, value in call.items() for s in _shapes(value)]
    return sorted({(name, axis) for name, shape in shapes for axis in range(-len(shape), 0)})


@pytest.mark.nightly
@pytest.mark.parametrize("op", sorted(CATALOGUE))
def test_every_axis_of_every_argument(op):
    # Each axis gets two of the lengths, and each op starts elsewhere among them.
    lengths = itertools.islice(itertools.cycle([48, 7, 3, 1, 128, 768, 48]), sorted(CATALOGUE).index(op), None)
    for index, ((name, axis), size) in enumerate(itertools.product(_axes(op), ["small", "mixed"])):
        length = BOUND[op, name, axis][-1] if (op, name, axis) in BOUND else next(lengths)
        present = [name] * (name in OPS[op].defaults)
        cases = map(_stream(op, size, extents={name: {axis: length}}, present=present).case, range(index, index + 20))
        case = next(case for case in cases if _shapes(case.calls[0].args[name]))  # an operand may be a scalar
        assert {shape[axis] for shape in _shapes(case.calls[0].args[name])} == {length}, (name, axis)
        assert case.elements > 1000 or not invalidity(case), (name, axis)  # large ones take too long to evaluate


@pytest.mark.parametrize("size", ["small", "mixed"])
@pytest.mark.parametrize(
    ("op", "name", "shape", "declared"),
    [
        ("linear", "weight", (48, 768), {"ranks": [2, 3], "present": ["bias"], "contiguous": True}),
        ("conv2d", "weight", (32, 16, 3, 3), {"ranks": 4}),
        ("embedding", "weight", (1000, 64), {}),
        (ATTENTION, "key", (128, 64), {"ranks": 4}),
        ("gather", "index", (7, 48), {}),
        ("add_", "other", (3, 48), {}),
    ],
)
def test_several_pins_at_once(op, name, shape, declared, size):
    stream = _stream(op, size, extents={name: dict(enumerate(shape, -len(shape)))}, **declared)
    cases = [stream.case(index) for index in range(10)]
    assert {case.calls[0].args[name].shape[-len(shape) :] for case in cases} == {shape}
    assert all(stream.contracts[0].takes.holds(ops.named(op), case.calls[0]) for case in cases)
    assert len({tuple(tensor.shape for tensor in case.tensors) for case in cases}) >= 6
    assert not invalidity(min(cases, key=lambda case: case.elements))


def test_lists_and_ranges_are_spread_over():
    calls = _calls("linear", 80, "mixed", extents={"weight": {-2: [7, 48, 128], -1: range(40, 400, 40)}})
    assert {call["weight"].shape[0] for call in calls} == {7, 48, 128}
    widths = {call["weight"].shape[1] for call in calls}
    assert len(widths) > 4 and widths <= set(range(40, 400, 40))


def test_what_is_not_pinned_stays_free():
    calls = _calls("linear", 60, "mixed", extents={"input": {-1: 48}})
    assert len({call["weight"].shape[0] for call in calls}) > 6 and len({call["input"].ndim for call in calls}) > 3
    calls = _calls("group_norm", 40, extents={"weight": {-1: 48}}, present=["weight"])
    assert len({call["num_groups"] for call in calls}) > 4
    assert max(call["k"] for call in _calls("topk", 20, extents={"input": {-1: 128}})) > 64


def test_free_axes_make_room_for_the_pinned_one():
    calls = _calls("embedding", 60, extents={"weight": {-1: 48}})
    assert 48 < max(call["weight"].size for call in calls) <= MOST["small"]
    assert max(call["weight"].size for call in _calls("embedding", 60, extents={"weight": {-1: 768}})) == 3 * 768


@pytest.mark.parametrize(
    ("op", "name", "axis"), [("linear", "bias", -1), (ATTENTION, "attn_mask", -4), ("clamp", "min", -3)]
)
def test_optional_argument_is_mostly_given_and_sometimes_not(op, name, axis):
    given = [shape[axis] for call in _calls(op, 40, extents={name: {axis: 48}}) for shape in _shapes(call.get(name))]
    assert set(given) == {48} and 14 <= len(given) < 40


def test_pin_on_an_absent_argument_is_no_error():
    _stream("linear", extents={"bias": {-1: 48}}, absent=["bias"]).check_drawable()


def test_case_depends_only_on_its_index_and_takes_few_runs(monkeypatch):
    def contents(indices):
        cases = {index: _stream("linear", extents={"weight": {-2: 48, -1: 7}}).case(index) for index in indices}
        return {index: [(t.shape, t.array.tobytes()) for t in case.tensors] for index, case in cases.items()}

    runs, call = [], Generator.call
    monkeypatch.setattr(Generator, "call", lambda generator: runs.append(1) or call(generator))
    assert contents(range(20)) == contents(reversed(range(20)))
    assert len(runs) < 40 * 20


def test_family_shares_its_shapes_and_differs_in_values():
    stream = Stream("linear", [contract_of(OPS["linear"], {"extents": {"weight": {-2: 48}}})], "small", group=4)
    for start in range(0, 20, 4):
        family = [stream.case(index) for index in stream.compile_group(start)]
        assert len({tuple((t.shape, t.dtype) for t in case.tensors) for case in family}) == 1
        assert len({case.tensors[1].array.tobytes() for case in family}) > 1 or not family[0].tensors[1].size


def test_own_op_whose_axis_is_derived(monkeypatch):
    def sample(g):
        rows, heads, width = g.shape(3, 3, least=1)
        dtype, packed = g.dtype(), 3 * heads * width + g.integer(0, 1)
        return {"input": g.tensor((rows, width), dtype), "table": g.tensor((packed, width + 1), dtype)}

    monkeypatch.setitem(OPS, "packed", Op("packed", lambda input, table: input, sample))
    calls = _calls("packed", 20, extents={"table": {-2: 768, -1: 65}})
    assert {(call["table"].shape, call["input"].shape[1]) for call in calls} == {((768, 65), 64)}


@pytest.mark.parametrize(
    ("op", "declared", "part"),
    [
        ("mm", {"extents": {"input": {-1: 48}, "mat2": {-2: 7}}}, "extents"),
        ("mm", {"extents": {"mat2": {-1: 48}}, "ranks": 3}, "ranks"),
        ("linear", {"extents": {"weight": {-1: 2**40}}}, "extents"),
        ("rms_norm", {"extents": {"weight": {-2: 48}}, "ranks": 1}, "extents"),  # it fits only without a weight
        ("softmax", {"extents": {"dim": {-1: 48}}}, "extents of dim"),
    ],
)
def test_pins_that_no_call_meets_are_an_error(op, declared, part):
    with pytest.raises(UsageError, match=rf"no valid call of {op} fits what the kernel declares \({part}\)"):
        _stream(op, **declared).check_drawable()


def test_failure_under_a_pin_is_minimized_within_it(here):
    kernel = here.write(
        "k.py",
        """
        import opsieve

        @opsieve.implements("linear", dtypes=["int64"], extents={"weight": {-2: [48]}})
        def stops_at_2(x, weight):
            assert weight.shape[0] == 48
            return x[..., :2] @ weight[:, :2].T
        """,
    )
    run = here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 40, "--size", "small")
    (finding,) = run.findings
    assert (finding["elements"], finding["needs"]) == (3 + 48 * 3, [])
    assert not run.report["ops"]["linear"]["unsupported"]
