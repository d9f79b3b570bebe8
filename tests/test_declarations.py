"""What a kernel declares holds for every case that it is sent."""

import numpy as np
import pytest
import torch

import opsieve
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.ops import OPS
from tests.oracle.harness import backend_of, fuzz, outputs_of, verdict_on


def _sent(op, count=150, size="mixed", **declared):
    """The arguments of each call, by name, as the kernel gets them."""
    calls = []

    def kernel(*args, **kwargs):
        calls.append(dict(zip(OPS[op].required, args, strict=True)) | kwargs)
        raise opsieve.Unsupported

    backend = backend_of(op, kernel, **declared)
    stream = Stream(op, backend.contracts[op], size, seed=1)
    for index in range(count):
        backend.offers.taking(call := stream.case(index).calls[0])
        with pytest.raises(opsieve.Unsupported):
            outputs_of(backend.kernels[0], call)
    return calls


def test_matrices_in_whole_tiles():
    calls = _sent("matmul", ranks=2, multiple_of=(16, 8), contiguous=True, dtypes=[torch.float16])
    tensors = [tensor for call in calls for tensor in call.values()]
    assert all(t.ndim == 2 and t.flags.c_contiguous and t.dtype == np.float16 for t in tensors)
    assert all(t.size and t.shape[0] % 16 == t.shape[1] % 8 == 0 for t in tensors)
    assert len({t.shape for t in tensors}) > 20


def test_operands_of_one_shape_and_dtype():
    calls = _sent("add", broadcast=False, mixed_dtypes=False, empty=False, absent="alpha")
    assert all(call.keys() == {"input", "other"} for call in calls)
    assert all((c["input"].shape, c["input"].dtype) == (c["other"].shape, c["other"].dtype) for c in calls)
    assert all(call["input"].size for call in calls) and len({call["input"].dtype for call in calls}) == 10


def test_listed_extents_and_fixed_keywords():
    declared = {"ranks": 4, "extents": {-1: [32, 64]}, "fixed": {"is_causal": True}, "absent": ["enable_gqa"]}
    calls = _sent("scaled_dot_product_attention", 60, **declared)
    assert {call[name].shape[-1] for call in calls for name in ("query", "key", "value")} == {32, 64}
    assert all(call["is_causal"] is True and call["value"].ndim == 4 for call in calls)


def test_ranks_by_argument_and_present_keywords():
    calls = _sent("layer_norm", ranks={"input": [2, 3], "normalized_shape": 1}, present=["weight", "bias"])
    assert {call["input"].ndim for call in calls} == {2, 3}
    assert all(call["weight"].shape == call["bias"].shape == call["input"].shape[-1:] for call in calls)


@pytest.mark.parametrize(("declared", "most"), [({"finite": True}, np.inf), ({"between": (-4, 4)}, 4.001)])
def test_values_stay_in_range(declared, most):
    calls = _sent("mul", 300, dtypes=["float32", "bfloat16", "int32"], broadcast=False, **declared)
    greatest = [abs(tensor.astype(np.float64)).max(initial=0) for call in calls for tensor in call.values()]
    assert all(value < most for value in greatest) and max(greatest) >= min(most - 1, 1e38)


def test_tiles_are_aimed_at_and_are_no_limit():
    lengths = [call["input"].shape[-1] for call in _sent("exp", 300, tiles=96, ranks=[1, 2])]
    assert {95, 96, 97, 192, 193, 1, 2} <= set(lengths)


def test_small_cases_stay_small_within_a_declaration():
    assert all(call["input"].size <= 256 for call in _sent("exp", size="small", multiple_of=64, tiles=128))


@pytest.mark.parametrize("op", sorted(OPS))
def test_every_op_can_be_narrowed(op):
    for call in _sent(op, 6, "small", contiguous=True, finite=True, empty=False):
        tensors = [x for value in call.values() for x in (value if type(value) is tuple else [value])]
        tensors = [x for x in tensors if isinstance(x, np.ndarray)]
        assert all(t.flags.c_contiguous and t.size and np.isfinite(t.astype(np.float64)).all() for t in tensors)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: torch.softmax(x, 0),
        lambda x, axis: torch.softmax(x, axis),
        lambda x, dtype=None: torch.softmax(x, 0, dtype=dtype),
    ],
)
def test_fixed_argument_is_sent_only_where_the_function_has_a_place_for_it(kernel):
    tally = fuzz(backend_of("softmax", kernel, arrays="torch", fixed={"dim": 0}), "softmax", 60)
    assert not tally.complaints and tally.counts["passed"] > 55


def _flushed(x):
    return np.where(abs(x) < np.finfo(np.float32).smallest_normal, np.float32(0), x)


def test_flushing_subnormals_passes_only_when_declared():
    def flushing(x, y):
        return _flushed(_flushed(x) * _flushed(y))

    narrow = {"dtypes": ["float32"], "broadcast": False}
    assert fuzz(backend_of("mul", flushing, **narrow), "mul", 500, until_failure=True).complaints
    assert not fuzz(backend_of("mul", flushing, subnormals=False, **narrow), "mul", 500).complaints


def test_declared_accuracy_applies_without_the_flag():
    def fast(x):
        return np.exp2(x * np.float32(np.log2(np.e)), dtype=np.float64).astype(np.float32)

    x = np.float32([80.1, 70.3, 60.7])
    assert verdict_on(backend_of("exp", fast), "exp", x).outcome == "failed"
    assert verdict_on(backend_of("exp", fast, accuracy="relaxed"), "exp", x).outcome == "passed"


def test_case_outside_the_declaration_is_unsupported_with_the_reason():
    verdict = judge(opsieve.Case.from_call("exp", np.ones((2, 3)).T), backend_of("exp", np.exp, contiguous=True))
    assert verdict.outcome == "unsupported" and "contiguous" in verdict.reason


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"contigous": True}, "did you mean 'contiguous'"),
        ({"contiguous": "yes"}, "True or False"),
        ({"ranks": "two"}, "whole numbers"),
        ({"multiple_of": 0}, "whole numbers from 1"),
        ({"extents": {0: [4]}}, "from the back"),
        ({"fixed": {"dimm": 0}}, "did you mean 'dim'"),
        ({"fixed": ["dim"]}, "must be a dict"),
        ({"absent": ["dim"]}, "optional argument of softmax 'dim'"),
        ({"absent": ["dtype"], "present": ["dtype"]}, "absent and also given"),
        ({"between": (1, 0)}, "the least and the greatest"),
        ({"accuracy": "loose"}, "unknown accuracy"),
        ({"device": "cuda"}, 'arrays="torch"'),
    ],
)
def test_bad_declaration_is_refused(declared, message):
    with pytest.raises(UsageError, match=message):
        opsieve.implements("softmax", **declared)


def test_declaration_that_no_call_fits_is_an_error(here):
    kernel = here.write("k.py", "import opsieve\nopsieve.implements('mm', ranks=3)(lambda a, b: a @ b)")
    assert here.run("fuzz", "--backend", kernel).refused("no valid call of mm fits", "ranks")


def test_device_that_is_not_there_is_an_error(here):
    source = "import opsieve\nopsieve.implements('exp', arrays='torch', device='cuda:77')(lambda x: x.exp())"
    assert here.run("fuzz", "--backend", here.write("k.py", source)).refused("cannot start")


def test_finding_is_minimized_within_the_declaration_and_the_report_names_what_was_not_sent(here):
    kernel = here.write(
        "k.py",
        """
        import numpy as np, opsieve

        @opsieve.implements("sum", dtypes=["int64"], ranks=2, multiple_of=24, contiguous=True, fixed={"dim": -1})
        def stops_at_48(x):
            assert x.ndim == 2 and x.shape[1] % 24 == 0 and x.flags.c_contiguous
            return x[:, :48].sum(-1)
        """,
    )
    run = here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 100)
    (finding,) = run.findings
    assert (finding["elements"], finding["needs"]) == (72, [])
    assert "passes with 48 columns, and fails with 72" in finding["facts"]
    assert run.report["not_sent"] == {"sum": ["dtype", "keepdim"]} and not run.report["ops"]["sum"]["unsupported"]
    assert "expected a value in" in here.run_repro(finding["case"], kernel).stderr


def test_wide_rows_come_several_at_a_time_and_no_larger_than_they_must():
    shapes = {call["input"].shape for call in _sent("rms_norm", 60, "small", ranks=[2, 3], extents={-1: [768, 4096]})}
    assert max(map(np.prod, shapes)) == 3 * 768


def test_extents_by_argument():
    calls = _sent("conv2d", 20, "small", ranks=4, extents={"weight": {-1: 3, -2: 3}})
    assert {call["weight"].shape[-2:] for call in calls} == {(3, 3)} and len({c["input"].shape for c in calls}) > 10


def test_norm_without_a_normalized_shape_gets_the_last_axis():
    def kernel(x, weight, eps):
        return torch.rms_norm(x, x.shape[-1:], weight, eps)

    tally = fuzz(backend_of("rms_norm", kernel, arrays="torch", present=["weight"]), "rms_norm", 60, size="small")
    assert not tally.complaints and tally.counts["passed"] > 55


def test_module_is_called_by_the_signature_of_its_forward():
    backend = backend_of("softmax", torch.nn.Softmax(-1), arrays="torch", fixed={"dim": -1})
    tally = fuzz(backend, "softmax", 60, size="small")
    assert not tally.complaints and tally.counts["passed"] > 55
