"""opsieve from inside a user's own tests: `check`, the strategies and the pytest plugin."""

import ctypes
import json
import sys
import threading
import types

import numpy as np
import pytest
import torch
from hypothesis import find, given, settings

import opsieve
from opsieve.backends import pickled
from opsieve.errors import UsageError
from tests.conftest import EXAMPLES

QUICK = {"cases": 60, "size": "small", "dtypes": ["float32"]}
LOCK = threading.Lock()  # cannot be pickled, like a compiled kernel


def loses_nan(x):
    return np.where(x > 0, x, np.float32(0))


@opsieve.implements("relu", finite=True)
def declared_finite(x):
    with LOCK:
        return loses_nan(x)


def test_check_passes_a_right_function_and_raises_the_minimized_case_for_a_wrong_one():
    opsieve.check("relu", torch.relu, arrays="torch", **QUICK)
    with pytest.raises(AssertionError, match=r"input = torch.tensor\(\[nan\], dtype=torch.float32\)") as raised:
        opsieve.check("relu", loses_nan, **QUICK)
    assert "needs NaN in `input`" in str(raised.value)


def test_check_uses_what_implements_was_told_and_globals_that_cannot_be_pickled():
    opsieve.check("relu", declared_finite, **QUICK)
    with pytest.raises(AssertionError, match="NaN"):
        opsieve.check("relu", declared_finite, finite=False, **QUICK)


def test_check_survives_a_closure_that_segfaults():
    rank = 3
    with pytest.raises(AssertionError, match="SIGSEGV"):
        opsieve.check("abs", lambda x: ctypes.string_at(0) if x.ndim == rank else abs(x), **QUICK)


def test_check_does_not_pass_a_function_that_declines_everything():
    def declines(x):
        raise opsieve.Unsupported("not yet")

    with pytest.raises(AssertionError, match="no case was judged: not yet"):
        opsieve.check("abs", declines, **QUICK)


def test_check_refuses_what_cannot_reach_a_worker():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to a worker"):
        opsieve.check("abs", lambda x: lock and abs(x))


def test_check_keeps_findings_in_a_corpus_and_honours_their_acceptance(here):
    with pytest.raises(AssertionError, match="saved as"):
        opsieve.check("relu", loses_nan, corpus=here.corpus, **QUICK)
    with pytest.raises(AssertionError, match="nan"):  # from the corpus: one new case would not find it
        opsieve.check("relu", loses_nan, corpus=here.corpus, **QUICK | {"cases": 1})
    assert here.run("corpus", "accept", "relu", "--reason", "known").status == 0
    opsieve.check("relu", loses_nan, corpus=here.corpus, seed=5, **QUICK)


def test_check_takes_an_op_and_a_function_that_are_in_no_file(here):
    """As in a notebook."""
    cell = """
import opsieve
from opsieve.ops import op, real

@op(lambda g: {"input": g.tensor(g.shape(), g.dtype())}, dtypes=["float32"])
def twice(input):
    return real(input, input.dtype) * 2

def kernel(x):
    return x + x if x.size < 5 else x

opsieve.check("twice", kernel, cases=40)
"""
    done = here.spawn([sys.executable, "-c", cell])
    assert "AssertionError: twice on check:kernel: value" in done.stderr
    assert "passes with 4 elements, and fails with 5" in done.stderr


@settings(database=None, deadline=None, derandomize=True, max_examples=60)
@given(opsieve.strategies.cases("topk"))
def test_strategy_gives_cases_that_torch_passes(case):
    args, kwargs = case.arguments("torch")
    case.verify(torch.topk(*args, **kwargs))


def test_strategy_shrinks_and_verify_shows_the_case():
    strategy = opsieve.strategies.cases("exp", dtypes=["float32"])
    seeded = settings(database=None, derandomize=True, max_examples=2000)
    case = find(strategy, lambda case: case.arguments()[0][0].ndim == 3, settings=seeded)
    (x,), _ = case.arguments()
    assert x.shape == (1, 1, 1)
    with pytest.raises(AssertionError, match=r"got -1\.0(.|\n)*torch\.exp\(input\)"):
        case.verify(np.full_like(x, -1))


def _pytest(here, *args):
    return here.spawn([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-q", "-rA", *args])


def test_plugin_makes_a_test_of_each_case(here):
    here.copy(EXAMPLES / "pytest_corpus")
    here.write("opsieve-corpus/cut.json", "{")
    here.write("data.json", "{")
    opsieve.Case.from_call("amax", np.float32([1, np.nan])).save(here.corpus / "new.json")
    opsieve.Case.from_call("exp", np.ones(1)).save(here.corpus / "other.json")
    out = _pytest(here).stdout
    assert "2 failed, 1 passed, 1 skipped, 1 xfailed" in out and "skips NaN on purpose" in out
    assert "cut.json: truncated" in out and "expected nan, got 1.0" in out


def test_plugin_imports_nothing_heavy_for_other_tests(here):
    here.write("data.json", "{}")
    here.write("test_it.py", "import sys, json\ndef test(): json.dump(list(sys.modules), open('modules', 'w'))")
    assert _pytest(here, "-p", "no:hypothesispytest").returncode == 0
    modules = set(json.loads((here.folder / "modules").read_text()))
    assert "opsieve.pytest_plugin" in modules and not modules & {"numpy", "torch", "click", "opsieve.reference"}


def test_library_outside_site_packages_is_not_taken_for_the_users_code(monkeypatch):
    for name, file in [("lib", "/src/lib/__init__.py"), ("lib._C", "/src/lib/_C.so"), ("mine", "/src/mine.py")]:
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        module.__file__ = file
    assert {"lib", "mine", "numpy", "json"} & pickled._users_modules().keys() == {"mine"}
