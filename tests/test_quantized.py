"""float8 and the wider unsigned integers: their values, where they are drawn, and references that quantize."""

import numpy as np
import pytest
import torch

import opsieve
from benchmarks.quantized.planted import FAULTS, SOURCES
from opsieve import Case
from opsieve.backends.contract import Contract
from opsieve.backends.kernel import Backend, collecting
from opsieve.backends.opencl import ops as opencl_ops
from opsieve.backends.opencl.tensor import empty
from opsieve.case.dtypes import BFLOAT16, E4M3, E5M2, FLOAT8S, FLOAT16, FLOAT32, FLOAT64, RARE, UINT64
from opsieve.corpus.store import read_all
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.ops import OPS, every_op
from tests.oracle.harness import TORCH, backend_of, fuzz, kills_torch, verdict_on

OPENCL = Backend(opencl_ops.kernels())
each_float8 = pytest.mark.parametrize("dtype", FLOAT8S, ids=str)


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def ladder(dtype):
    """The finite values from zero up, by the format's definition, and then the one that would come next."""
    digits, bias, count = (3, 7, 127) if dtype == E4M3 else (2, 15, 124)
    field, fraction = np.divmod(np.arange(count + 1), 2**digits)
    return (fraction / 2**digits + (field > 0)) * 2.0 ** (np.maximum(field, 1) - bias)


def around_ties(dtype):
    """Numbers on and beside each tie, with the code that each must get. The last code is an overflow."""
    steps, codes = ladder(dtype), np.arange(len(ladder(dtype)) - 1)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(FLOAT32)
    values = np.concatenate([steps[:-1].astype(FLOAT32), np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    wanted = np.concatenate([codes, codes, codes + codes % 2, codes + 1])
    wanted = np.minimum(wanted, 0x7E)  # E4M3 saturates
    return np.concatenate([values, -values]), np.concatenate([wanted, wanted + 0x80]).astype(np.uint8)


@each_float8
def test_reference_converts_every_value_both_ways(dtype):
    wide, steps = opsieve.reference.evaluate("to", every_value(dtype), FLOAT32), ladder(dtype)[:-1]
    assert wide[: len(steps)].tolist() == steps.tolist() == (-wide[128:][: len(steps)]).tolist()
    assert str(wide[len(steps) : 128]) == ("[nan]" if dtype == E4M3 else "[inf nan nan nan]")
    values, codes = around_ties(dtype)
    with np.errstate(all="ignore"):
        assert opsieve.reference.evaluate("to", values, dtype).view(np.uint8).tolist() == codes.tolist()


@each_float8
@pytest.mark.parametrize("backend", [TORCH, OPENCL], ids=["torch", "opencl"])
def test_backend_converts_every_value_both_ways(backend, dtype):
    values = np.append(around_ties(dtype)[0], np.float32([np.inf, -np.inf, np.nan, 1e30, 1e-30]))
    for other in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16, *FLOAT8S):
        with np.errstate(all="ignore"):
            calls = (every_value(dtype), other), (values.astype(other), dtype)
        for verdict in (verdict_on(backend, "to", *call) for call in calls):
            assert verdict.is_plain_pass and not verdict.unjudged, verdict


@each_float8
def test_each_neighbouring_code_fails(dtype):
    values, codes = around_ties(dtype)
    for step in (1, 255):
        wrong = backend_of(
            "to", lambda x, dtype, step=step: (codes + np.uint8(step)).view(dtype), dtypes=[FLOAT32, dtype]
        )
        passes_as_nan = 2 * (dtype == E4M3 and step == 1)  # the two that overflow
        assert verdict_on(wrong, "to", values, dtype).failure.wrong.error.elements == values.size - passes_as_nan


@each_float8
def test_generator_reaches_every_value_and_every_tie(dtype):
    stream, seen = Stream("to", [Contract().asked_for([FLOAT32, dtype])], seed=1), {FLOAT32: set(), dtype: set()}
    for call in (stream.case(index).calls[0] for index in range(300)):
        if (x := call.args["input"]).dtype != call.args["dtype"]:
            seen[x.dtype].update(np.unique(x.values.view(f"u{x.dtype.itemsize}")).tolist())
    assert len(seen[dtype]) == 256 and seen[FLOAT32] >= set(around_ties(dtype)[0].view(np.uint32).tolist())


@pytest.mark.parametrize(
    ("dtype", "saturate", "right"),
    [
        (E4M3, None, "448.0 nan"),
        (E4M3, True, "448.0"),
        (E4M3, False, "nan"),
        (E5M2, None, "inf"),
        (E5M2, False, "inf"),
        (E5M2, True, "57344.0"),
    ],
)
def test_overflow_follows_the_declared_convention(dtype, saturate, right):
    def passes(answer):
        kernel = backend_of("to", lambda x, dtype: answer, dtypes=[FLOAT32, dtype], saturate=saturate)
        return not verdict_on(kernel, "to", np.float32([1e6]), dtype).failure

    answers = {str(float(x[0])) for x in every_value(dtype).reshape(-1, 1) if passes(x.copy())}
    assert answers == set(right.split())


@pytest.mark.parametrize("backend", [TORCH, OPENCL], ids=["torch", "opencl"])
def test_rare_dtypes_give_no_finding_in_any_op_that_has_them(backend):
    for op in every_op():
        if len(op.every_dtype) > len(op.dtypes):
            stream = Stream(op.name, [Contract().asked_for([*RARE, FLOAT32] if op.destinations else RARE)], "small", 1)
            verdicts = [judge(case, backend) for case in map(stream.case, range(8)) if not kills_torch(case)]
            assert not [(op.name, each) for each in verdicts if each.failure or each.unlisted]
            assert any(each.outcome == "passed" for each in verdicts), op.name


def drawn(op, contract):
    return {t.dtype for index in range(100) for t in Stream(op, [contract], "small").case(index).tensors} & RARE


def test_rare_dtypes_are_drawn_only_where_they_are_declared_or_asked_for():
    def contract(op, **declared):
        return backend_of(op, lambda *args, **keywords: None, **declared).contracts[op][0]

    assert not drawn("cat", contract("cat")) and not drawn("to", TORCH.contracts["to"][0])
    assert drawn("cat", contract("cat", dtypes=["uint16", "float32"])) == {np.dtype("uint16")}
    assert drawn("cat", contract("cat").asked_for([E5M2])) == {E5M2}
    assert drawn("scaled_mm", contract("scaled_mm")) == set(FLOAT8S)
    assert not contract("relu", dtypes=[E4M3]).takes.suits(OPS["relu"])
    with collecting() as kernels:
        opsieve.compiler()(lambda program, inputs: program)
    assert "scaled_mm" not in Backend(kernels).contracts


@pytest.mark.parametrize("size", [256, 2048])
def test_case_file_keeps_every_bit(tmp_path, size):
    tensors = [*map(every_value, FLOAT8S), np.array([2**64 - 1, 2**63], UINT64)]
    for number, values in enumerate(np.resize(each, size) for each in tensors):
        Case.from_call("clone", values).save(path := tmp_path / f"{number}.json")
        (stored,) = read_all([path])[0]
        assert stored.entry.case.tensors[0].array.tobytes() == values.tobytes()


@each_float8
def test_unwritten_float8_is_nan(dtype):
    def unwritten(x):
        seen.append(out := torch.empty_like(x))
        return out

    seen, plausible = [], np.uint8([0x7B]).view(dtype)
    assert verdict_on(backend_of("clone", unwritten, arrays="torch", dtypes=[dtype]), "clone", plausible).failure
    assert seen[0].isnan().all() and np.isnan(empty((3,), dtype).numpy()).all()


@pytest.mark.parametrize("declared", [{"accumulate": 3}, {"accumulate": "float16"}, {"saturate": "yes"}])
def test_bad_declaration_is_refused(declared):
    with pytest.raises(UsageError, match=next(iter(declared))):
        opsieve.implements("scaled_mm", **declared)


def with_zero_point(x):
    return ((x / (x.abs().amax() / 127)).round() + 128).clamp(0, 255).to(torch.uint8)


def to_float8(x):
    return (x / (x.abs().amax() / 448)).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("reference", "x", "allowed"),
    [
        (with_zero_point, [127, 2.5, 2.499, 2.501, 3], [[255], [130, 131], [130], [131], [131]]),
        (to_float8, [448, 17, 16.99, 17.01, 18], [[126], [88, 89], [88], [89], [89]]),
    ],
)
def test_only_a_value_at_a_tie_may_go_either_way(reference, x, allowed):
    def kernel(x):
        (out := reference(x)).view(torch.uint8)[place] = code
        return out

    backend = backend_of(reference, kernel, example=(torch.randn(5),))
    for place, codes in enumerate(allowed):
        passing = []
        for code in range(codes[0] - 2, min(codes[-1] + 3, 256)):
            passing += [code] * (not verdict_on(backend, reference.__name__, np.float32(x)).failure)
        assert passing == codes, place


def fake_quantized(x):
    return x.to(torch.float8_e5m2).float()


def test_conversion_to_float8_within_a_reference_is_no_rounding_that_a_kernel_may_skip():
    def verdict(kernel, x, **declared):
        backend = backend_of(fake_quantized, kernel, example=(torch.randn(3),), **declared)
        return verdict_on(backend, "fake_quantized", np.float32([x]))

    def saturating(x):
        return fake_quantized(x.clamp(-57344, 57344))

    assert verdict(torch.clone, 1.1).failure and not verdict(saturating, 1.1).failure
    assert verdict(saturating, 1e6).failure and not verdict(saturating, 1e6, saturate=True).failure
    assert verdict(lambda x: saturating(x) / 2, 1e6, saturate=True).failure


def float8_linear(x, weight, scale):
    return torch._scaled_mm(x, weight.T, scale, scale, out_dtype=torch.bfloat16)


@pytest.mark.parametrize("is_right", [True, False])
def test_reference_takes_float8(is_right):
    def kernel(x, weight, scale):
        return (x.float() @ weight.float().T * scale ** (1 + is_right)).bfloat16()

    example = (*(torch.randn(n, 16).to(torch.float8_e4m3fn) for n in (4, 8)), torch.tensor(0.5))
    backend = backend_of(float8_linear, kernel, example=example, values={"scale": opsieve.values.between(0.01, 4)})
    tally = fuzz(backend, "float8_linear", 60, size="small", until_failure=True)
    assert bool(tally.complaints) != is_right, tally.smallest()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["int4_weights", "mxfp4", "dynamic_rows"])
def test_example_passes(here, name):
    run = here.fuzz(SOURCES["to_int8"].with_stem(name), cases=30)
    assert run.status == 0 and all(op["passed"] == 30 and op["compared"] for op in run.report["ops"].values())


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "undeclared_saturation" else pytest.mark.nightly) for x in FAULTS]
)
def test_planted_fault_is_found_minimized_and_reproduced(here, name):
    kernel = here.write("kernel.py", FAULTS[name].source)
    finding, *_ = here.run("fuzz", "--backend", kernel, "--op", FAULTS[name].op, "--cases", 200, "--seed", 1).findings
    assert finding["minimized"] and finding["elements"] < 300
    assert "expected a value in" in here.run_repro(finding["case"], kernel).stderr
