"""Where `longdouble` is only float64, every answer that is right in extended precision still passes."""

import numpy as np
import pytest

from opsieve import Case
from opsieve.case.dtypes import FLOAT64
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference.bounds import precision
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import Oracle
from opsieve.reference.source import show_case
from tests.oracle.harness import TORCH


def oracle_in_float64(call):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(precision, "EXTENDED", FLOAT64)
        precision._precision.cache_clear()
        try:
            return Oracle(call)
        finally:
            precision._precision.cache_clear()


@np.errstate(all="ignore")
def rejected(op, cases):
    """The cases whose ideal answer fails, and how many elements were judged."""
    stream = Stream(op, [TORCH.contracts[op][0].taking(dtypes=frozenset([FLOAT64]))], "small")
    found, judged = [], 0
    for case in map(stream.case, range(cases)):
        ideal, oracle = Oracle(*case.calls), oracle_in_float64(*case.calls)
        found += [show_case(case)] if oracle.wrong(ideal.values) and not ideal.wrong(ideal.values) else []
        judged += sum(value.size for value in ideal.values) - oracle.unjudged()
    return found, judged


def test_ideal_answers_pass():
    for op in sorted(name for name, op in OPS.items() if op.is_built_in and FLOAT64 in op.dtypes):
        found, judged = rejected(op, 12)
        assert not found and judged, (op, found[:1])


@pytest.mark.parametrize(
    ("op", "args", "right", "wrong"),
    [
        ("sum", [[0.1, 0.2, 0.3]], 0.6, 0.6 + 1e-15),
        ("exp", [1.0], np.e, np.e + 1e-14),
        ("prod", [[2.0**200] * 6 + [2.0**-200] * 3], 2.0**600, 2.0**400),
    ],
)
def test_wrong_answer_still_fails(op, args, right, wrong):
    oracle = oracle_in_float64(*Case.from_call(op, *map(np.array, args)).calls)
    assert [oracle.wrong([np.array(answer)]) is None for answer in (right, wrong)] == [True, False]
