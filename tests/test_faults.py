"""The five faults under examples/faults are found blind, minimized, and replay."""

import numpy as np
import pytest

from opsieve.corpus import files
from opsieve.corpus.store import SHIPPED
from opsieve.reference.oracle import oracles
from tests.conftest import FAULTS

pytestmark = pytest.mark.nightly


@pytest.mark.parametrize(
    ("fault", "flags", "found", "most_elements"),
    [
        ("index_put_flat_values", [], [("index_put", "value", ["broadcasting"])], 12),
        ("bucketize_input_dtype", [], [("bucketize", "dtype", [])], 12),
        ("multinomial_index_width", [], [("multinomial_from_uniform", "memory", ["int32 indices"])], 12),
        ("sum_lane_mask", [], [("sum", "value", ["more than 8 elements"])], 40),
        ("sort_grid_axes", ["--limits", "tiny"], [("argsort", "launch", []), ("sort", "launch", [])], 40),
    ],
)
def test_fault_is_found_minimized_and_replayed(here, fault, flags, found, most_elements):
    backend = FAULTS / f"{fault}.py"
    run = here.run("fuzz", "--backend", backend, "--seed", 11, "--cases", 200, *flags)
    assert run.status == 1
    assert sorted((f["op"], f["kind"], f["needs"]) for f in run.findings) == found
    assert all(f["minimized"] and f["elements"] <= most_elements for f in run.findings)
    assert sorted(here.folder / f["case"] for f in run.findings) == sorted(here.corpus.iterdir())
    assert "replay: opsieve replay opsieve-corpus/" in run.out

    again = here.run("replay", here.corpus, "--backend", backend, "--backend", "opencl")
    assert again.status == 1
    assert sorted((f["op"], f["backend"]) for f in again.findings) == [(op, str(backend)) for op, _, _ in found]
    assert all(counts["passed"] == counts["failed"] == 1 for counts in again.report["ops"].values())


def test_shipped_cases_pass_on_opencl_and_each_fault_fails_its_own(here):
    clean = here.run("replay")
    assert clean.status == 0
    assert sum(op["passed"] for op in clean.report["ops"].values()) == len(list(SHIPPED.glob("*.json")))

    faulty = here.run("replay", *(part for path in FAULTS.glob("*.py") for part in ("--backend", path)))
    failing = {finding["id"] for finding in faulty.findings}
    theirs = ("index_put-", "bucketize-", "multinomial-", "sum-", "sort-", "argsort-")
    assert failing == {path.stem for path in SHIPPED.glob("*.json") if path.stem.startswith(theirs)}


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("index_put-column-values", [[10, 1, 10], [20, 4, 20]]),
        ("index_put-row-values-accumulate", [[10, 1, 22], [13, 4, 25]]),
        ("index_put-0d-values", [[10, 1, 10], [10, 4, 10]]),
        ("bucketize-on-boundaries-left", [0, 1, 3, 3]),
        ("bucketize-on-boundaries-right-int32", [1, 3, 4, 3]),
        ("add-then-mul-aliased", [[10, 40], [27, 70]]),
    ],
)
def test_shipped_case_has_the_right_answer(name, wanted):
    np.testing.assert_array_equal(oracles(files.load(SHIPPED / f"{name}.json").case)[-1].values[0], wanted)


def test_sort_fault_needs_limits_to_show(here):
    assert here.run("fuzz", "--backend", FAULTS / "sort_grid_axes.py", "--seed", 1, "--cases", 100).status == 0


def test_repro_fails_only_while_the_fault_is_there(here):
    faulty = here.run_repro("index_put-column-values", FAULTS / "index_put_flat_values.py")
    assert faulty.returncode == 1 and "got 20, expected a value in [(10, 10)]" in faulty.stderr
    assert here.run_repro("index_put-column-values", "opencl").stdout == "right\n"
    assert "16 groups along y" in here.run_repro("sort-grid-y", FAULTS / "sort_grid_axes.py").stderr


def test_read_past_a_view_is_one_fault_whether_or_not_its_storage_goes_on(here):
    run = here.run("fuzz", "--backend", FAULTS / "multinomial_index_width.py", "--seed", 3, "--cases", 1000)
    assert [finding["kind"] for finding in run.findings] == ["memory"]
