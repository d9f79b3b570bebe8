"""Every op, against work that is not ours and in both directions. benchmarks/oracle.py runs the same at length."""

from pathlib import Path

import numpy as np
import pytest
import torch

from opsieve import reference
from opsieve.reference.ops import BACKWARD, OPS
from tests.oracle import mutants, opinfo, variants
from tests.oracle.harness import TORCH, backend_of, fuzz, verdict_on

each_op = pytest.mark.parametrize("op", sorted(OPS))


def test_all_of_core_aten_is_covered():
    names = Path(__file__).with_name("core_aten.txt").read_text().splitlines()[1:]
    assert len(names) == 141
    assert {name for op in OPS.values() if op.name not in BACKWARD for name in op.aten} == set(names)


@each_op
def test_torch_gives_no_finding_and_no_unlisted_dispute(op):
    tally = fuzz(TORCH, op, 150, seed=1)
    assert not tally.complaints, tally.smallest()
    assert tally.counts["passed"] >= (80 if op == "scaled_mm" else 135)  # a CPU has no scales by block


@pytest.mark.parametrize("op", sorted(OPS))
def test_opinfo_samples_agree_or_are_listed_disputes(op):
    if op not in opinfo.infos():
        assert op in opinfo.WITHOUT_SAMPLES
        return
    counts, _, complaints = opinfo.compare(op, most=None if op in opinfo.INEXPRESSIBLE else 60)
    assert not complaints, complaints[0]
    assert counts["agree"]
    assert counts["inexpressible"] == opinfo.INEXPRESSIBLE.get(op, 0)


@each_op
def test_generic_mutants_are_caught(op):
    hunts = {name: mutants.hunt(op, mutate, patience=100) for name, mutate in mutants.mutants(op).items()}
    escaped = [name for name, hunt in hunts.items() if hunt.escaped and (op, name) not in mutants.STILL_RIGHT]
    assert not escaped
    assert hunts["one output element changed"].caught_at


@pytest.mark.nightly
@pytest.mark.parametrize("name", sorted(variants.CORRECT))
def test_correct_but_different_implementation_passes(name):
    tally = variants.CORRECT[name].fuzz(250)
    assert not tally.complaints, tally.smallest()
    assert tally.counts["passed"] > (25 if "interpolate" in name else 125)  # that one declines most modes
    assert tally.counts["passed"] > 9 * tally.counts["undecided"]


@pytest.mark.parametrize("name", sorted(variants.FAULTY))
def test_subtly_wrong_implementation_fails(name):
    assert variants.FAULTY[name].fuzz(2000, until_failure=True).counts["failed"]


def test_reference_is_usable_alone():
    assert reference.evaluate("add", np.int8([100]), np.array(100)).tolist() == [-56]
    values, indices = reference.evaluate("topk", np.float32([1, np.nan, 3]), 2)
    assert (repr(values.tolist()), indices.tolist()) == ("[nan, 3.0]", [1, 2])
    with pytest.raises(ValueError, match="do not broadcast"):
        reference.evaluate("add", np.ones(2), np.ones(3))


def test_unlisted_dispute_is_shown_and_blames_no_backend(monkeypatch):
    monkeypatch.setitem(vars(OPS["mul"]), "reference", lambda input, other: input * other + (input == 2))
    x = np.array([1, 2])
    verdict = verdict_on(backend_of("mul", torch.mul, arrays="torch"), "mul", x, x)
    assert (verdict.outcome, verdict.unjudged) == ("passed", 1) and "expected 5, got 4" in verdict.unlisted
    assert verdict_on(backend_of("mul", lambda a, b: a * b * 0), "mul", x, x).failure.wrong.spans == [(0, 0)]


def test_intermediate_that_may_overflow_leaves_only_its_element_unjudged():
    x = np.float32([[3e38, 3e38, -3e38, -3e38], [1, 2, 3, 4]])
    verdict = verdict_on(TORCH, "sum", x, 1)
    assert (verdict.outcome, verdict.elements, verdict.unjudged) == ("passed", 2, 1)
    assert verdict_on(TORCH, "sum", x[0]).outcome == "undecided"
