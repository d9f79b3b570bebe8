"""What is written for ops in general works for each of them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from opsieve.backends.contract import Constraints, Contract
from opsieve.backends.eager import torch_function
from opsieve.corpus.causes import Cause, Severity
from opsieve.corpus.entry import Entry
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.fuzz.judge.verdict import Failure, Verdict
from opsieve.fuzz.minimize.reduce import reduce
from opsieve.fuzz.minimize.scale import descale
from opsieve.fuzz.minimize.search import Search, simplicity
from opsieve.fuzz.triage.diagnosis.ablation import Ablation, Subject
from opsieve.fuzz.triage.features import of_case
from opsieve.fuzz.triage.variations import dtypes_of
from opsieve.reference.large.parts import has_parts
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import invalidity, oracles
from opsieve.reference.source import show_case
from opsieve.reports.repro import script
from tests.oracle.harness import TORCH

WRITING = ["add_", "addmm_", "copy_", "cumsum_", "eq_", "index_put_", "add out", "amax out", "cat out", "gather out"]
each_op = pytest.mark.parametrize("op", [*sorted(OPS), *WRITING])


def _undisputed(op, count):
    op, _, out = op.partition(" ")
    cases = (
        Stream(op, [Contract(Constraints(out=out and "always"))], "small", seed=2).case(index) for index in range(200)
    )
    tiny = (case for case in cases if all(storage.size <= 64 for storage in case.storages))
    passing = (case for case in tiny if judge(case, TORCH).is_plain_pass)
    return [next(passing) for _ in range(count)]


@each_op
def test_shown_call_is_torch_code(op):
    for case in _undisputed(op, 4):
        *setup, call = show_case(case)
        names = {"torch": torch, "F": torch.nn.functional, "nan": math.nan, "inf": math.inf}
        if op in OPS and OPS[op].composed:
            names[op] = torch_function(OPS[op])
        exec("\n".join(setup), names)
        result = eval(call, names)
        shapes = [tuple(output.shape) for output in (result if isinstance(result, tuple) else [result])]
        assert shapes == [value.shape for value in oracles(case)[0].values]


@each_op
def test_reproducer_passes_on_torch_and_fails_on_a_wrong_value(op, capsys):
    told = 0
    for case in _undisputed(op, 4):
        text = script(Entry(case), SimpleNamespace(backend="torch", contracts=TORCH.contracts), None)
        exec(text, {})
        assert capsys.readouterr().out == "right\n"
        (oracle,) = oracles(case)
        if oracle.values and oracle.wrong([_off(value) for value in oracle.values]):
            assert text.count("values = host(output)") == 1
            with pytest.raises(SystemExit, match="expected a value in"):
                exec(text.replace("values = host(output)", "values = off(host(output))"), {"off": _off})
            told += 1
    assert told


def _off(values):
    """Each element is far from what it was."""
    return np.where(abs(values.astype(float)) < 0.5, 100, 0).astype(values.dtype)


@pytest.mark.nightly
@each_op
def test_reducer_makes_a_case_simpler_and_its_facts_tell_the_dtype_that_a_fault_needs(op):
    case = max(_undisputed(op, 3), key=lambda case: (case.elements, len(repr(case))))
    search = Search(case, lambda other: bool(other.elements or not case.elements), of_case)
    reduce(search)
    least, failure = search.best, Failure("value", "wrong")
    assert not invalidity(least) and simplicity(least, search.features) < simplicity(case, of_case(case))

    def fit(other):
        return None if other.elements > 300 or invalidity(other) else other

    def judge_by_dtype(other):
        return Verdict("failed", failure) if dtypes_of(other) == dtypes_of(least) else Verdict("passed")

    cause = Cause(op, "value", "", search.features, Severity.EDGE)
    facts = Ablation(Subject(least, failure, cause, fit, judge_by_dtype)).facts()
    has_others = least.tensors and op not in ("int_mm", "one_hot", "scaled_mm")  # of the usual dtypes
    assert {variation.of for variation in facts.passes} == ({"dtype"} if has_others else set())


@pytest.mark.nightly
@pytest.mark.parametrize("op", sorted(name for name, op in OPS.items() if has_parts(op)))
def test_huge_case_is_cut_to_the_size_that_matters(op):
    case = next(case for case in map(Stream(op, size="huge", seed=6).case, range(20)) if case.elements > 2**16)

    def fails(candidate):
        return any(tensor.size > 5000 for tensor in candidate.tensors)

    descale(search := Search(case, fails, of_case))
    assert not invalidity(search.best) and 5000 < max(tensor.size for tensor in search.best.tensors) < 10_000


@pytest.mark.parametrize("op", ["add", "cat", "conv2d", "gather", "layer_norm", "matmul", "topk"])
def test_some_calls_are_made_invalid(op):
    stream = Stream(op, size="small", invalid=True)
    assert 0 < sum(bool(invalidity(stream.case(index))) for index in range(200)) < 70
