"""One finding per cause, and an acceptance that covers that cause alone."""

import pytest

from tests.conftest import BACKENDS

pytestmark = pytest.mark.nightly


def _causes(run):
    return sorted((f["op"], f["needs"], f["accepted"]) for f in run.findings)


def test_one_fault_across_dtypes_and_layouts_is_one_finding_that_names_it(here):
    run = here.run("fuzz", "--backend", BACKENDS / "one_fault_each.py", "--seed", 7, "--cases", 500)
    assert sorted((f["op"], f["needs"]) for f in run.findings) == [
        ("add", ["the keyword alpha"]),
        ("amax", ["NaN"]),
        ("argsort", ["the keyword descending", "the keyword stable"]),
        ("bucketize", ["the keyword right"]),
        ("cumsum", ["integers", "large values"]),
        ("div", ["integers", "negative values", "rounding_mode='floor'"]),
        ("matmul", ["an empty tensor"]),
        ("mul", ["a strided or offset view"]),
        ("softmax", ["infinity"]),
        ("sum", ["more than 8 elements"]),
    ]
    assert {f["op"]: f["elements"] for f in run.findings if f["elements"] > 4} == {"sum": 33}


def test_acceptance_covers_another_seed_but_not_a_second_fault(here):
    fuzz = "fuzz", "--backend", BACKENDS / "two_faults_each.py", "--cases", 500
    first = here.run(*fuzz, "--seed", 1, env={"FAULTS": "1"})
    for finding in first.findings:
        assert here.run("corpus", "accept", finding["id"], "--reason", "known").status == 0

    accepted = [("add", ["the keyword alpha"], True), ("amax", ["negative values"], True), ("mul", ["floats"], True)]
    accepted.append(("mul", ["large values"], True))  # the product overflows, which a small error does not explain
    same = here.run(*fuzz, "--seed", 2, env={"FAULTS": "1"})
    assert (same.status, _causes(same), len(list(here.corpus.iterdir()))) == (0, accepted, 4)

    both = here.run(*fuzz, "--seed", 3)
    new = [("add", ["NaN"]), ("amax", ["more than 8 elements"]), ("mul", ["integers", "negative values"])]
    assert (both.status, _causes(both)) == (1, sorted(accepted + [(*cause, False) for cause in new]))
