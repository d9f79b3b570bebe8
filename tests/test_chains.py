"""Programs of several calls: what is drawn, what a fused one may answer, and faults that need more than one call."""

from collections import Counter

import numpy as np
import pytest

from opsieve.backends.loading import load
from opsieve.case import Call, Case, Result, Tensor
from opsieve.corpus import files
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.judge import compare
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.oracle import invalidity
from opsieve.reference.programs.fused import Fused
from opsieve.reference.state import destination, programs, returned
from tests.conftest import BACKENDS, EXAMPLES
from tests.oracle.harness import TORCH, kernel_for, outputs_of

WIDE, EAGER = (load(str(BACKENDS / f"{name}_compiler.py"))[0] for name in ("wide", "eager"))


def chains(backend, each, **plan):
    streams = Plan([], None, 5, cases=each, size="small", chain=4, **plan).streams(backend.contracts)
    return [stream.case(index) for stream in streams for index in range(each)]


def tensor(values, dtype):
    return Tensor.of(np.array(values, dtype))


def passes(calls, answer):
    fused = Fused(calls)
    return not compare.compare(fused, [np.array(answer, fused.values[0].dtype)])


def test_chains_are_valid_and_of_every_form():
    cases, seen = chains(TORCH, 3), Counter()
    for case in cases:
        assert not invalidity(case) and len(case.calls) <= 4
        uses = Counter(result for call in case.calls for result in call.results)
        is_whole = len(list(programs(case))) == 1
        seen["four calls"] += len(case.calls) == 4
        seen["a value used twice"] += max(uses.values(), default=0) > 1
        seen["several outputs"] += is_whole and len(returned(case.calls)) > 1
        seen["a cast"] += any(call.op == "to" and call.results for call in case.calls)
        seen["a view"] += any(call.op in ("permute", "slice", "expand") and call.results for call in case.calls)
        seen["a write"] += any(destination(call) and call.results for call in case.calls)
        seen["a sequence"] += not is_whole
    assert min(seen.values()) > len(cases) / 50, seen


@pytest.mark.parametrize("backend", ["torch", pytest.param("opencl", marks=pytest.mark.nightly)])
def test_chains_give_no_finding(here, backend):
    run = here.run("fuzz", "--backend", backend, "--chain", 4, "--cases", 5, "--seed", 1, "--size", "small")
    assert run.status == 0 and not run.report["unlisted_disputes"]
    assert sum(counts["passed"] for counts in run.report["ops"].values()) > 0.95 * run.report["cases"]


@pytest.mark.parametrize(("backend", "each"), [(EAGER, 2), (WIDE, 16)], ids=["eager", "wide"])
def test_correct_compiler_is_not_blamed_for_where_it_rounds(backend, each):
    outcomes = Counter(judge(case, backend).outcome for case in chains(backend, each))
    assert not outcomes["failed"] and outcomes["passed"] > 0.9 * outcomes.total()


@pytest.mark.parametrize(
    ("then", "args", "rounded", "unrounded", "wrong"),
    [
        ("floor", {}, [1, 1], [0, 1], [1, 0]),
        ("ge", {"other": 1}, [True, True], [False, True], [True, False]),
        ("to", {"dtype": np.dtype("int32")}, [1, 1], [0, 1], [2, 1]),
    ],
)
def test_fused_program_may_skip_a_rounding_only_where_there_is_one(then, args, rounded, unrounded, wrong):
    """1 - 2^-13 rounds to 1 in float16, and 2 - 1 is exact."""
    near_one = Call("sub", {"input": tensor([1, 2], "float16"), "other": tensor([2**-13, 1], "float16")})
    calls = near_one, Call(then, {"input": Result(0), **args})
    assert passes(calls, rounded) and passes(calls, unrounded) and not passes(calls, wrong)


def test_argmax_may_pick_only_among_those_that_rounding_could_put_first():
    def answers(small):
        near_one = Call("add", {"input": tensor([0, 1, 1], "float16"), "other": tensor([0, 0, small], "float16")})
        return [index for index in range(3) if passes((near_one, Call("argmax", {"input": Result(0)})), index)]

    assert answers(2**-13) == [1, 2] and answers(0) == [1] and answers(0.5) == [2]


def test_program_that_ranges_cannot_be_carried_through_is_judged():
    x = np.random.default_rng(0).standard_normal((6, 6), np.float32)
    wide, given = x.astype(float), Tensor.of(x)
    products = Call("mm", {"input": given, "mat2": given}), Call("mm", {"input": Result(0), "mat2": given})
    weights = Call("exp", {"input": given}), Call("softmax", {"input": Result(0), "dim": 1})
    powers = np.exp(np.exp(wide))
    for calls, right in (products, wide @ wide @ wide), (weights, powers / powers.sum(1, keepdims=True)):
        assert passes(calls, right) and not passes(calls, right * 1.0001) and not Fused(calls).unjudged()


def test_the_two_correct_compilers_do_differ():
    near_one = Call("sub", {"input": tensor([1], "float16"), "other": tensor([2**-13], "float16")})
    calls = near_one, Call("floor", {"input": Result(0)})
    answers = [outputs_of(kernel_for(b, near_one, "static shapes"), *calls)[0].item() for b in (EAGER, WIDE)]
    assert answers == [1, 0]


def test_integers_stay_exact_through_a_program():
    calls = Call("neg", {"input": tensor([200], "uint8")}), Call("sum", {"input": Result(0)})
    assert passes(calls, 56) and not passes(calls, -200) and not passes(calls, 57)


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("fault", "flags", "calls"),
    [
        ("stale_cache", ["--chain", 3], ["leaky_relu", "leaky_relu"]),
        ("stale_cache", [], ["leaky_relu", "leaky_relu"]),  # from the worker's history
        ("unwrapped_byte", ["--chain", 4], ["neg", "sum"]),
        ("elided_copy", ["--chain", 4], ["clone"]),
        ("ignored_strides", ["--chain", 4], ["neg_"]),
    ],
)
def test_fault_is_found_blind_and_ends_with_the_fewest_calls(here, fault, flags, calls):
    backend = EXAMPLES / f"chain_faults/{fault}.py"
    run = here.run("fuzz", "--backend", backend, "--size", "small", "--cases", 160, "--seed", 1, *flags)
    assert run.findings
    for finding in run.findings:
        assert [call.op for call in files.load(here.folder / finding["case"]).case.calls] == calls
        assert finding["minimized"] and finding["elements"] <= 8
    again = here.run("replay", here.corpus, "--backend", backend, "--backend", "torch")
    assert [finding["backend"] for finding in again.findings] == [str(backend)] * len(run.findings)
    if len(flags) == 0 or fault == "elided_copy":
        for finding in run.findings:
            said = "fresh memory" if finding["kind"] == "aliasing" else "expected a value in"
            assert said in here.run_repro(finding["case"], backend).stderr
        assert here.run_repro(finding["case"], "torch").stdout == "right\n"


@pytest.mark.nightly
def test_fault_of_one_call_is_one_finding_of_one_call_wherever_it_stands_in_a_chain(here):
    kernel = here.write(
        "kernels.py",
        """
        import opsieve, torch
        for op in "neg", "mul", "sum", "cat":
            opsieve.implements(op, arrays="torch")(getattr(torch, op))
        opsieve.implements("relu", arrays="torch", dtypes=["int32"])(lambda x: x.abs())
        """,
    )
    run = here.run("fuzz", "--backend", kernel, "--chain", 4, "--size", "small", "--cases", 100, "--seed", 1)
    assert [(f["op"], f["calls"], f["elements"]) for f in run.findings] == [("relu", 1, 1)]


def test_result_that_may_view_written_memory_is_refused():
    x = tensor([1, 2], "float32")
    view, write = Call("permute", {"input": x, "dims": (0,)}), Call("neg_", {"input": x})
    assert "may view memory" in invalidity(Case((view, write, Call("exp", {"input": Result(0)}))))
