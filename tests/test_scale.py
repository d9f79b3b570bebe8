"""Huge cases: judged in parts, kept as recipes, bisected, and skipped above the cap."""

import numpy as np
import pytest

from opsieve import Case
from opsieve.case import Call, Recipe, Storage, Tensor, dtypes
from opsieve.case.storage import PERIOD
from opsieve.corpus import files
from opsieve.corpus.entry import Entry
from opsieve.defaults import HUGE_CASES
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.verdict import Failure
from opsieve.fuzz.triage.features import of_failure
from opsieve.reference import large
from opsieve.reference.bounds.expected import Between
from opsieve.reference.context import Rules
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import Oracle


@pytest.mark.parametrize("op", ["sum", "cumsum"])
def test_long_row_is_judged_as_tightly_in_pieces(op):
    for values in (np.arange(100) % 7, np.sin(np.arange(100))):
        (call,) = Case.from_call(op, values.astype(np.float32), dim=0).calls
        (whole,), (_, last) = Oracle(call).expected, list(large.oracles_in_parts(call, Rules(), room=8))[-1]
        assert isinstance(whole, Between)
        ends = [[np.ravel(end)[-1] for end in (bound.low, bound.high)] for bound in (whole, *last.expected)]
        assert ends[0] == ends[1]


@pytest.mark.parametrize("op", sorted(OPS))
def test_huge_case_is_drawn_and_saved_without_being_filled(op, tmp_path):
    for index in range(3):
        case = Stream(op, size="huge", seed=5).case(index)
        if case.is_huge:
            of_failure(case, Failure("value", ""))
        files.save(Entry(case), tmp_path / "case.json")
        assert all(storage._data is None for storage in case.storages if storage.is_huge)
        assert (tmp_path / "case.json").stat().st_size < 2**16
        assert [t.shape for t in files.load(tmp_path / "case.json").case.tensors] == [t.shape for t in case.tensors]


def test_huge_sizes_are_those_that_break_kernels():
    tensors = [Stream("sort", size="huge").case(index).tensors[0] for index in range(600)]
    assert {65_535, 65_536} <= {tensor.shape[0] for tensor in tensors}
    assert {(2**24 + 1,), (128, 151_936)} <= {tensor.shape for tensor in tensors}
    assert {tensor.dtype.itemsize for tensor in tensors if tensor.size > 2**31} >= {1, 2}


def test_repeating_recipe_starts_alike_at_any_size():
    recipe = Recipe("integers", 0, 99, 7, sprinkle=(-1,), one_in=9, period=11, last=100)
    short, long = recipe.make(dtypes.INT8, 5), recipe.make(dtypes.INT8, 30)
    assert short[:4].tolist() == long[:4].tolist() == long[11:15].tolist() and short[-1] == long[-1] == 100


def test_limit_on_rows_is_bisected_to_the_row(here):
    kernel = here.write(
        "k.py",
        """
        import numpy as np, opsieve

        @opsieve.implements("amax", dtypes=["float32"], ranks=2, fixed={"dim": 1})
        def amax(x):
            out = x.max(1)
            out[65_535:] = -7
            return out
        """,
    )
    (finding,) = here.run("fuzz", "--backend", kernel, "--size", "huge", "--seed", 1, "--cases", 6).findings
    assert finding["elements"] == 65_536 and "passes with 65,535 rows, and fails with 65,536" in finding["facts"]
    assert (here.folder / finding["case"]).stat().st_size < 4096


def _save(path, op, dtype, size, **args):
    storage = Storage(dtype, size, Recipe("integers", 0, 9, period=PERIOD, last=10))
    Case((Call(op, {"input": Tensor(storage, (size,), (1,)), **args}),)).save(path)


def test_size_that_is_no_power_of_two_is_found_exactly_and_reproduces(here):
    source = "import opsieve\nopsieve.implements('argmax')(lambda x: x[:1_234_567].argmax())"
    _save(here.folder / "big.json", "argmax", dtypes.INT8, 2**24 + 1)
    assert (
        "passes with 1,234,567 columns, and fails with 1,234,568"
        in here.run("minimize", "big.json", "--backend", here.write("k.py", source)).out
    )
    assert (here.folder / "big.json").stat().st_size < 4096
    assert "expected a value in [(1234567, 1234567)]" in here.run_repro("big.json", "k.py").stderr


def test_grid_that_one_long_row_overflows_is_shown_by_short_rows(here):
    source = """
        import opsieve

        @opsieve.implements("cumsum")
        def cumsum(x, dim):
            assert x.size // x.shape[dim] * -(-x.shape[dim] // 16) <= 65_535, "too many blocks"
            return x.cumsum(dim)
    """
    _save(here.folder / "big.json", "cumsum", dtypes.INT64, 2**20 + 1, dim=0)
    run = here.run("minimize", "big.json", "--backend", here.write("k.py", source))
    assert "passes with 65,535 rows, and fails with 65,536" in run.out


def test_case_above_the_cap_is_skipped_and_counted(here):
    _save(here.corpus / "over.json", "neg", dtypes.INT8, 2**31 + 1)
    _save(here.corpus / "under.json", "neg", dtypes.INT8, 2**21)
    run = here.run("replay", "opsieve-corpus", "--backend", "opencl", "--memory", "1G")
    assert run.status == 0 and [run.report["ops"]["neg"][key] for key in ("passed", "skipped")] == [1, 1]
    assert here.run("replay", "opsieve-corpus/over.json", "--memory", "1G").refused("no case was judged", "--memory")


def test_kernel_whose_scratch_passes_the_cap_is_skipped_too(here):
    _save(here.folder / "big.json", "exp", dtypes.FLOAT32, 2**21)
    kernel = here.kernel("held = [np.ones(2**22) for _ in range(32)]; time.sleep(5)")
    run = here.run("replay", "big.json", "--backend", kernel, "--memory", "256M")
    assert run.report["ops"]["exp"]["skipped"] == 1 and not run.findings


@pytest.mark.parametrize("op", ["nonzero", "conv1d", "gather", "bucketize", "full", "native_layer_norm_backward"])
def test_default_huge_run_passes_what_float32_can_count(op):
    stream = Stream(op, size="huge", aims=True)
    calls = [stream.case(index).calls[0] for index in filter(stream.aim, range(HUGE_CASES))]
    assert any(np.prod(call.args.get("size", 1)) > 2**24 or any(x.size > 2**24 for x in call.tensors) for call in calls)


def test_long_float32_sum_may_be_blocked_and_may_not_stall():
    values = np.broadcast_to(np.float32(1), 21_000_000)
    (call,) = Case.from_call("sum", values).calls
    ((_, oracle),) = large.oracles_in_parts(call, Rules(), room=2**21)
    assert oracle.wrong([np.array(2**24, np.float32)]) and not oracle.unjudged()
    assert not oracle.wrong([np.array(values.reshape(-1, 10**6).cumsum(1, np.float32)[:, -1].sum())])
