"""What is written for ops in general works for each of them."""

import math
from types import SimpleNamespace

import pytest
import torch

from opsieve.backends.eager import torch_function
from opsieve.backends.scope import Scope
from opsieve.corpus.causes import Cause, Severity
from opsieve.corpus.entry import Entry
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.judge import judge
from opsieve.fuzz.minimize.edits import miniature
from opsieve.fuzz.minimize.reduce import reduce
from opsieve.fuzz.minimize.scale import descale
from opsieve.fuzz.minimize.search import Search
from opsieve.fuzz.repro import script
from opsieve.fuzz.text import show_case
from opsieve.fuzz.triage.ablation import Ablation, Subject
from opsieve.fuzz.triage.features import of_case
from opsieve.fuzz.verdict import Failure, Verdict
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import invalidity, oracles
from opsieve.reference.parts import has_parts
from tests.oracle.harness import TORCH

WRITING = ["add_", "addmm_", "copy_", "cumsum_", "eq_", "index_put_", "add out", "amax out", "cat out", "gather out"]
each_op = pytest.mark.parametrize("op", [*sorted(OPS), *WRITING])


def _undisputed(op, count):
    op, _, out = op.partition(" ")
    cases = (Stream(op, [Scope(out=out and "always")], "small", seed=2).case(index) for index in range(200))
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
def test_reproducer_passes_on_torch(op, capsys):
    for case in _undisputed(op, 4):
        exec(script(Entry(case), SimpleNamespace(backend="torch", scopes=TORCH.scopes), None), {})
        assert capsys.readouterr().out == "right\n"


@each_op
def test_reducer_keeps_a_case_valid_and_makes_it_simpler(op):
    case = max(_undisputed(op, 3), key=lambda case: (case.elements, len(repr(case))))
    search = Search(case, lambda *_: True)
    before = search.features
    reduce(search)
    assert not invalidity(search.best) and search.best is not case and len(search.features) <= len(before)


@each_op
def test_facts_are_told_of_any_case(op):
    verdict = Verdict("failed", failure := Failure("value", "wrong"))

    def fit(case):
        return None if case.elements > 300 or invalidity(case) else case

    for case in _undisputed(op, 2):
        ablation = Ablation(
            Subject(case, failure, Cause(op, "value", "", of_case(case), Severity.EDGE), fit, lambda _: verdict)
        )
        assert ablation.facts().passes == frozenset() and ablation.probes


@pytest.mark.parametrize("op", sorted(OPS))
def test_huge_case_is_cut_to_the_size_that_matters(op):
    case = Stream(op, size="huge", seed=6).case(0)

    def fails(candidate):
        return not invalidity(miniature(candidate)) and any(tensor.size > 5000 for tensor in candidate.tensors)

    descale(search := Search(case, fails))
    assert search.best.elements <= case.elements
    assert not has_parts(OPS[op]) or not fails(case) or max(tensor.size for tensor in search.best.tensors) < 10_000


@pytest.mark.parametrize("op", ["add", "cat", "conv2d", "gather", "layer_norm", "matmul", "topk"])
def test_spoiling_makes_some_calls_invalid(op):
    stream = Stream(op, size="small", invalid=True)
    assert 0 < sum(bool(invalidity(stream.case(index))) for index in range(200)) < 70
