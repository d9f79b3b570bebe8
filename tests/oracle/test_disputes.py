"""A dispute excuses torch's own answer, and nothing else."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float64, int8, int32, int64, ones, tensor, uint8

from opsieve import Case
from opsieve.backends.arrays import library
from opsieve.backends.buffers import DeviceBuffers
from opsieve.case import Tensor, dtypes
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference import disputes
from opsieve.reference.disputes.table import DISPUTES
from opsieve.reference.oracle import Oracle
from tests.oracle.harness import TORCH, backend_of, verdict_on

ATTENTION = "scaled_dot_product_attention"
call = Case.from_call
heads = ones(1, 1, 2, 2)


def channels_last(*shape, dtype=None):
    return ones(shape, dtype=dtype).contiguous(memory_format=torch.channels_last)


def sampled(image, position):
    return call("grid_sample", ones(image, dtype=float16), tensor([[[[0, position]]]], dtype=float16))


# For the disputes that small random calls seldom meet.
RARE = {
    "empty attention with a broadcast query": call(ATTENTION, ones(1, 2, 5), ones(3, 0, 5), ones(3, 0, 5)),
    "float32 mask in float64 attention": call(ATTENTION, *[heads.double()] * 3, attn_mask=ones(2, 2)),
    "attention without keys": call(ATTENTION, tensor([[torch.inf]]), ones(0, 1), ones(0, 1)),
    "strided scales": call("scaled_mm", *[ones(2, 2).to(torch.float8_e4m3fn)] * 2, ones(2, 2)[:, :1], ones(1, 2)),
    "scaled causal mask": call(ATTENTION, heads, heads, heads, is_causal=True, scale=-1.0),
    "overlapping query": call(ATTENTION, ones(6).as_strided((1, 3, 13, 2), (1, 2, 0, 1)), *[ones(1, 3, 2, 2)] * 2),
    "least integer over -1": call("div", tensor([-(2**31), 6], dtype=int32), -1, rounding_mode="trunc"),
    "powers of a signalling NaN": call("pow", tensor([0x7F800001], dtype=int32).view(torch.float32), tensor([0.0])),
    "truth after promotion": call("logical_and", tensor([1, 0], dtype=int8), tensor(256)),
    "gelu with a zero stride": call("gelu", ones(2).as_strided((1, 1, 1, 1, 1, 2), (0, 2, 2, 2, 2, 1))),
    "an expanded index": call("gather", ones(2, 2), 0, tensor([[1], [0]], dtype=int32).expand(2, 2)),
    "indices without a bag": call(
        "embedding_bag", tensor([0]), ones(1, 1), offsets=tensor([0]), include_last_offset=True
    ),
    "a padding value through float64": call("pad", tensor([1]), (1, 1), value=2**53 + 1),
    "triangle into an uneven batch": call("tril", ones(2, 2, 2, 2), out=ones(2, 3, 2, 2)[:, :2]),
    "convolution by one row": call("conv2d", ones(1, 64, 64, 1).permute(0, 3, 1, 2), ones(1, 1, 1, 2), stride=2),
    "grouped transposed convolution": call(
        "conv_transpose2d", ones(1, 2, 2, 2), ones(8).as_strided((2, 2, 1, 2), (4, 1, 1, 2)), groups=2
    ),
    "convolution of a flat volume": call(
        "conv3d",
        ones(1, 1, 2, 2, 1, dtype=bfloat16).movedim(-1, 1),
        ones(1, 1, 3, 1, 1, dtype=bfloat16),
        padding=(1, 0, 0),
    ),
    "gradient of a channels-last weight": call(
        "convolution_backward",
        *(ones(shape, dtype=float64) for shape in [(1, 7, 5), (1, 1, 2)]),
        ones(14, dtype=float64).as_strided((1, 7, 2), (7, 1, 7)),
        *(None, [1], [0], [3], True, [0], 1, [False, True, False]),
    ),
    "gelu's gradient of an overlapping view": call("gelu_backward", ones(3).as_strided((2, 2), (1, 1)), ones(2, 2)),
    "NaN alpha": call("addmm", ones(2, 2), ones(2, 2), ones(2, 2), alpha=torch.nan),
    "16-bit offsets": sampled((1, 1, 200, 200), 0),
    "far 16-bit positions": sampled((1, 1, 32, 2), 4096),
    "16-bit extents": sampled((1, 1, 2049, 2), 0),
    "resizing a strided column": call(
        "interpolate", ones(2, dtype=uint8).as_strided((1, 1, 2, 1), (2, 2, 1, 2)), size=3, mode="bilinear"
    ),
    "float64 positions floored in float32": call(
        "interpolate", ones(1, 1, 4, dtype=float64), scale_factor=1 + 1e-9, mode="linear"
    ),
    "convolution of no channels": call("conv1d", ones(1, 0, 2), ones(2, 0, 1), bias=ones(2)),
    "channels-last index as narrow as the data": call("max_pool2d", channels_last(1, 2, 12, 12, dtype=int8), 2),
    "gradient of a strided 1 by 1 convolution": call(
        "convolution_backward",
        *(ones(1, 2, 32, 32), channels_last(1, 2, 64, 64), ones(2, 2, 1, 1)),
        *(None, [2, 2], [0, 0], [1, 1], False, [0, 0], 1, [False, True, False]),
    ),
    "sums past 2^24 in oneDNN": call("int_mm", ones(1, 600, dtype=int8), ones(600, 1, dtype=int8)),
    "no kernel for a rare dtype": call("flip", ones(2, dtype=torch.uint16), (0,)),
    "least window sum over -1": call("avg_pool2d", tensor([[[-(2**63)]]]), 1, divisor_override=-1),
}


def _calls(dispute):
    """Some on which it applies, each with a narrow bound."""
    drawn = (Stream(dispute.ops[index % len(dispute.ops)], size="small").case(index) for index in range(1500))
    cases = [RARE[dispute.name]] if dispute.name in RARE else drawn
    applying = (case for case in cases if dispute in disputes.applying(case.calls, has_answer=dispute.has_answer))
    found = []
    for case in applying:
        oracle = Oracle(case.calls[0])
        if dispute.name in RARE or (all(value.size for value in oracle.values) and not oracle.unjudged()):
            found.append((case, oracle))
        if len(found) == 3:
            break
    assert found
    return found


def _garbage(value, filler):
    """An array that is unlike the right one in every element. Without any, it has another shape."""
    with np.errstate(all="ignore"):
        filled = np.full(value.shape, filler if dtypes.is_float(value.dtype) else 77).astype(value.dtype)
        other = ~value if value.dtype == bool else np.where(value != value, -77, np.where(value == filled, 33, filled))
    return np.asarray(other, value.dtype) if value.size else np.zeros(3, value.dtype)


def _returning(case, arrays, outputs):
    def kernel(*args, out=None, **kwargs):
        given = tuple(DeviceBuffers(library(arrays)).view(Tensor.of(output)) for output in outputs)
        if out is not None:
            out[...] = given[0]
        return given if len(given) > 1 else given[0]

    return backend_of(case.calls[0].op, kernel, arrays=arrays)


def _raising(*args, out=None, **kwargs):
    raise RuntimeError("not today")


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
@pytest.mark.parametrize(
    "dispute", [each for each in DISPUTES if not each.is_backward], ids=lambda dispute: dispute.name
)
def test_garbage_is_caught_where_a_dispute_applies(dispute, arrays):
    for case, oracle in _calls(dispute):
        assert judge(case, _returning(case, arrays, oracle.values)).outcome == "passed"
        garbage = [_garbage(value, -12345) for value in oracle.values]
        assert judge(case, _returning(case, arrays, garbage)).outcome == "failed"
        assert judge(case, backend_of(case.calls[0].op, _raising, arrays=arrays)).outcome == "failed"


def _constant(op, value, dtype):
    return backend_of(op, lambda *args, **kwargs: value.to(dtype), arrays="torch")


ONES, ZEROS = ones(1000, dtype=bfloat16), torch.zeros(1000, dtype=int64)


@pytest.mark.parametrize(
    ("op", "args", "right", "wrong"),
    [
        ("index_add", (torch.zeros(1, dtype=bfloat16), 0, ZEROS, ONES), 1000, [0, 512, 4096]),
        ("prod", (torch.full([300], 1.01, dtype=bfloat16),), 10.3125, [9, 12]),
        ("log_softmax", (torch.zeros(70_000, dtype=float16), 0), -11.15625, [-11.25, torch.nan]),
        ("grid_sample", (heads.half(), torch.zeros(1, 1, 1, 2).half()), 1, [0, 1.01, torch.nan]),
        ("bucketize", (tensor([5.0]), tensor([1.0, torch.nan])), 1, [0, 3]),
    ],
)
def test_only_what_torch_gives_is_excused_and_that_is_no_plain_pass(op, args, right, wrong):
    given = (getattr(torch, op, None) or getattr(F, op))(*args)
    outcomes = [verdict_on(_constant(op, torch.full_like(given, n), given.dtype), op, *args) for n in (right, *wrong)]
    assert [verdict.outcome for verdict in outcomes] == ["passed", *["failed"] * len(wrong)]
    assert not outcomes[0].excused and not outcomes[0].unjudged
    if (given != right).all():
        verdict = verdict_on(_constant(op, given, given.dtype), op, *args)
        assert (verdict.outcome, verdict.excused, verdict.unjudged) == ("undecided", True, given.numel())


def test_a_wrapped_mean_is_excused_and_unjudged():
    args = torch.zeros(2, dtype=int8), 0, tensor([0, 0, 1]), tensor([100, 100, 7], dtype=int8), "mean"
    for answer, expected in ([100, 7], ("passed", 0)), ([-28, 7], ("passed", 1)), ([-28, 8], ("failed", 1)):
        verdict = verdict_on(
            _constant("scatter_reduce", tensor(answer), int8), "scatter_reduce", *args, include_self=False
        )
        assert (verdict.outcome, verdict.unjudged) == expected and not verdict.is_plain_pass


def test_only_torch_itself_is_excused_where_it_reads_stray_memory():
    x = torch.arange(4.0)[:1].expand(3)
    assert verdict_on(TORCH, "median", x, 0).outcome != "failed"
    assert verdict_on(backend_of("median", torch.median, arrays="torch"), "median", x, 0).outcome == "failed"


@pytest.mark.parametrize(("stride", "applies"), [(4, True), (2, False)])
def test_channels_last_column_is_disputed_only_with_an_odd_stride_and_is_still_judged(stride, applies):
    image = torch.tensor([61, 43, 74, 69], dtype=uint8).as_strided((1, 2, 2, 1), (4, 1, 2, stride))
    case = Case.from_call("interpolate", image, size=(4, 2), mode="bilinear")
    assert bool(disputes.applying(case.calls, has_answer=False)) == applies

    def outcome(error):
        def kernel(input, **options):
            return F.interpolate(input.clone(memory_format=torch.contiguous_format), **options) + error

        return judge(case, backend_of("interpolate", kernel, arrays="torch")).outcome

    assert (outcome(0), outcome(9)) == ("passed", "failed")
