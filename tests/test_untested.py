"""An op of which nothing was compared has not passed, and a hang is a finding however it comes about."""

from xml.etree import ElementTree

import numpy as np
import pytest

import opsieve

TESTED = 'opsieve.implements("neg", dtypes=["float32"])(lambda x: -x)\n'
UNTESTED = {
    "declined": "def exp(x): raise opsieve.Unsupported('not built')",
    "no element to compare": """def exp(x):
    if x.size: raise opsieve.Unsupported('not built')
    return np.empty_like(x)""",
}


@pytest.mark.parametrize("why", UNTESTED)
def test_untested_op_is_in_every_report_and_exits_2(here, why):
    kernel = here.backend(f'{TESTED}@opsieve.implements("exp", dtypes=["float32"])\n{UNTESTED[why]}')
    run = here.fuzz(kernel, "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    assert run.status == 2 and "untested: exp" in run.out and "did not test exp" in run.err
    (untested,) = run.report["untested"]
    assert untested["op"] == "exp" and why in untested["why"]
    assert run.report["ops"]["exp"]["compared"] == 0 < run.report["ops"]["neg"]["compared"]
    assert any("exp" in error.get("message") for error in ElementTree.parse(here.folder / "r.xml").iter("error"))
    assert all("untested" in (here.folder / name).read_text() for name in ("r.md", "r.html"))


def test_finding_comes_before_untested_in_the_exit_status(here):
    source = f'{TESTED.replace("-x", "+x")}@opsieve.implements("exp")\n{UNTESTED["declined"]}'
    run = here.fuzz(here.backend(source), cases=20)
    assert run.status == 1 and [each["op"] for each in run.report["untested"]] == ["exp"]


def test_declaration_that_no_call_fits_leaves_the_other_ops_running(here):
    run = here.fuzz(here.backend(f'{TESTED}opsieve.implements("mm", ranks=3)(np.matmul)'), cases=20)
    assert run.status == 2 and run.report["ops"]["neg"]["passed"] == 20
    assert "no valid call of mm" in run.report["untested"][0]["why"]


def test_named_op_that_the_backend_lacks_is_untested(here):
    run = here.fuzz(here.backend(TESTED), "--op", "neg", "--op", "exp", cases=20)
    assert run.status == 2 and "does not offer exp" in run.report["untested"][0]["why"]


def test_mostly_declined_op_gets_a_warning(here):
    run = here.fuzz(here.kernel("if x.ndim != 1: raise opsieve.Unsupported('only vectors')"))
    assert run.status == 0 and "mostly not tested" in run.out and "only vectors" in run.out


def test_every_op_has_a_first_turn_and_those_never_reached_are_named(here):
    source = """
        def offer(op):
            @opsieve.implements(op, arrays="torch", dtypes=["float32"], empty=False)
            def kernel(x):
                open("calls", "a").write(f"{op} ")
                time.sleep(1)
                return getattr(torch, op)(x)

        for op in "abs ceil clone floor isnan isinf neg relu round sign signbit trunc".split():
            if op in opsieve.reference.op.CATALOGUE:
                offer(op)
    """
    run = here.fuzz(here.backend(source), "--time", "6s", cases=0)
    calls = (here.folder / "calls").read_text().split()
    assert run.status == 2 and len(calls) == len(set(calls))
    assert {each["op"] for each in run.report["untested"]} >= run.report["ops"].keys() - set(calls) != set()


def test_check_fails_when_no_element_was_compared():
    def exp(x):
        if x.size:
            raise opsieve.Unsupported("not built")
        return np.empty_like(x)

    with pytest.raises(AssertionError, match="exp is untested"):
        opsieve.check("exp", exp, cases=100, size="small", dtypes=["float32"])


def test_hang_that_needs_earlier_calls_is_a_finding_that_replays(here):
    source = """
        import threading
        handles = threading.Semaphore(int(os.environ["HANDLES"]))
        opsieve.implements("abs", dtypes=["int32"])(lambda x: handles.acquire() and np.abs(x))
    """
    kernel, flags = here.backend(source), ("--timeout", 0.3)
    (finding,) = here.fuzz(kernel, *flags, cases=12, env={"HANDLES": "3"}).findings
    assert (finding["kind"], finding["calls"]) == ("timeout", 4)
    replay = "replay", finding["case"], "--backend", kernel, *flags
    assert [here.run(*replay, env={"HANDLES": n}).status for n in ("3", "100")] == [1, 0]


def test_hangs_that_come_and_go_are_a_finding(here):
    kernel = here.kernel("""
        with open("calls", "ab", buffering=0) as calls:
            calls.write(b"x")
            time.sleep(60 * (calls.tell() % 17 == 0))
    """)
    run = here.fuzz(kernel, "--timeout", 0.3, cases=100)
    assert [finding["kind"] for finding in run.findings] == ["timeout"]
