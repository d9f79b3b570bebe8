"""In-place ops and `out=`."""

from collections import Counter

import numpy as np
import pytest
import torch

import opsieve
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.op import IN_PLACE, OPS
from opsieve.reference.oracle import invalidity
from opsieve.reference.state import destination
from tests.oracle.harness import TORCH


@pytest.mark.parametrize("op", sorted({*IN_PLACE, *(name for name, op in OPS.items() if op.takes_out)}))
def test_torch_agrees_with_the_reference(op):
    stream = Stream(op, TORCH.contracts[op], "small", seed=4)
    cases = [case for case in map(stream.case, range(12 if op in IN_PLACE else 60)) if destination(case.calls[0])]
    verdicts = [judge(case, TORCH) for case in cases]
    assert cases and not [(v.failure, v.unlisted) for v in verdicts if v.failure or v.unlisted]


@pytest.mark.parametrize("op", ["add_", "add"])
def test_destinations_come_in_every_layout(op):
    seen = Counter()
    for case in map(Stream(op, TORCH.contracts[op], "small").case, range(1000)):
        if (target := destination(case.calls[0])) and target.size > 1:
            steps = [stride for stride, extent in zip(target.strides, target.shape, strict=True) if extent > 1]
            seen["transposed"] += steps != sorted(steps, reverse=True)
            seen["sliced"] += target.end - target.offset > target.size
            seen["offset"] += target.offset > 0
            seen["passed twice"] += case.tensors.count(target) > 1
    assert min(seen.values()) > 2, seen


def test_overlap_that_torch_refuses_or_leaves_undefined_is_invalid():
    x = torch.arange(4.0)
    assert "overlaps" in invalidity(opsieve.Case.from_call("add_", x[1:], x[:-1]))
    assert "share memory" in invalidity(opsieve.Case.from_call("neg_", x[:1].expand(3)))
    assert "cannot be written" in invalidity(opsieve.Case.from_call("add_", torch.arange(4), 0.5))
    assert not invalidity(opsieve.Case.from_call("add_", x, x))
    assert not invalidity(opsieve.Case.from_call("add", x[:2], x[:2], out=x[2:]))


def test_kernel_with_out_is_sent_one_and_must_spare_the_bytes_around_it(here):
    kernel = here.write(
        "kernel.py",
        """
        import numpy as np
        import opsieve

        @opsieve.implements("neg", dtypes=["int32"])
        def neg(x, out=None):
            if out is None:
                return -x
            result = -x
            out.base[...] = 0
            out[...] = result
            return out
        """,
    )
    opsieve.Case.from_call("neg", np.ones(2, "int32"), out=np.ones(2, "int32")).save(here.folder / "whole.json")
    assert here.run("replay", "whole.json", "--backend", kernel).status == 0
    (finding,) = here.run("fuzz", "--backend", kernel, "--size", "small", "--cases", 200, "--seed", 1).findings
    assert finding["kind"] == "mutation" and "outside the view" in finding["message"]
    assert "was changed" in here.run_repro(finding["case"], kernel).stderr
