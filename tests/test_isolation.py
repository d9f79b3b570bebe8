"""A kernel that misbehaves gives a finding, and the run goes on; a run that is killed leaves nothing broken."""

import functools
import signal

import numpy as np
import pytest

import opsieve
from opsieve.corpus.store import read_all
from opsieve.fuzz.campaign import run as campaign
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.triage.diagnosis import diagnoser as diagnose
from tests.conftest import wait_for

pytestmark = pytest.mark.slow


def test_each_kind_of_misbehaviour_is_a_finding_of_its_own(here):
    kernel = here.kernel("""
        print("chatter")
        if x.shape[:1] == (2,): ctypes.string_at(0)
        if x.shape[:1] == (3,): raise RuntimeError("[red]no threes\\x1b[2J")
        if x.shape[:1] == (4,): return None
        if x.shape[:1] == (5,) and x.size: x[...] = x == 0
        if x.shape[:1] == (6,): os._exit(7)
        if x.shape[:1] == (7,): return np.exp(x)[None]
    """)
    run = here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 300, "--size", "small")
    assert run.status == 1 and run.report["cases"] == 300
    seen = sorted((f["elements"], f["kind"], f["message"].split(" (")[0]) for f in run.findings)
    assert seen == [
        (2, "crash", "the process was killed by SIGSEGV"),
        (3, "crash", "RuntimeError: [red]no threes\x1b[2J"),
        (4, "crash", "the kernel returned None, not an array of numpy or a tuple of them"),
        (5, "mutation", "the call changed its argument 'input'"),
        (6, "crash", "the process exited with status 7"),
        (7, "shape", "output: expected shape [7], got [1, 7]"),
    ]
    assert r"[red]no threes\x1b[2J" in run.out and "chatter" not in run.out


@pytest.mark.nightly
@pytest.mark.parametrize(("deaths", "kinds"), [(1, []), (10**6, ["crash"])])
def test_driver_that_dies_in_a_build_is_blamed_only_if_it_does_so_again(here, deaths, kinds):
    kernel = here.kernel(f"""
        from opsieve.backends.instrumentation import stage
        with stage("compile"), open("deaths", "ab", buffering=0) as deaths:
            if deaths.tell() < {deaths}:
                deaths.write(b"x")
                ctypes.string_at(0)
    """)
    run = here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 3, "--size", "small", "--jobs", 1)
    assert [finding["kind"] for finding in run.findings] == kinds
    assert run.report["cases"] == 3 and (here.folder / "deaths").read_text()


def test_hang_is_a_finding(here):
    kernel = here.kernel("while x.ndim > 4: pass")
    run = here.run("fuzz", "--backend", kernel, "--seed", 2, "--cases", 40, "--timeout", 0.3)
    assert [(f["kind"], f["elements"]) for f in run.findings] == [("timeout", 1)]
    assert run.report["cases"] == 40


def test_kernel_that_eats_memory_is_stopped(here):
    kernel = here.kernel("""
        held = []
        while x.ndim == 2: held.append(b"x" * 2**26)
    """)
    opsieve.Case.from_call("exp", np.ones((1, 1), np.float32)).save(here.corpus / "a.json")
    opsieve.Case.from_call("exp", np.ones(1, np.float32)).save(here.corpus / "b.json")
    run = here.run("replay", "opsieve-corpus", "--backend", kernel, "--memory", "1G")
    assert [f["kind"] for f in run.findings] == ["memory"] and "grew by more than 2 GiB" in run.out
    assert run.report["ops"]["exp"]["passed"] == 1


def test_what_a_kernel_prints_is_cut_short_and_stays_text(here):
    run = here.run("fuzz", "--backend", here.kernel('print("\\x1b[2Jhello")'), "--cases", 100, "--size", "small")
    *printed, last = run.err.splitlines()
    assert run.status == 0 and printed == [r"\x1b[2Jhello"] * 40 and "further output is hidden" in last


def test_wrong_container_is_named(here):
    (finding,) = here.run("fuzz", "--backend", here.kernel("return [x]"), "--cases", 5).findings
    assert finding["message"] == "the kernel returned a list, not an array of numpy or a tuple of them"


def test_time_bounds_a_run_whose_kernel_never_returns(here):
    run = here.run("fuzz", "--backend", here.kernel("while True: pass"), "--time", "5s", "--timeout", "1h")
    assert run.refused("no case was judged")


def test_declining_everything_is_an_error(here):
    run = here.run("fuzz", "--backend", here.kernel("raise opsieve.Unsupported('not today')"), "--cases", 5)
    assert run.refused("no case was judged", "not today")
    assert run.report["ops"]["exp"]["unsupported"] == 5


def test_call_that_kills_torch_blames_no_backend(here):
    opsieve.Case.from_call("div", np.array([-(2**31)], np.int32), -1, rounding_mode="trunc").save(
        here.folder / "c.json"
    )
    here.write("wrapper.py", 'import opsieve, torch\nopsieve.implements("div", arrays="torch")(torch.div)')
    run = here.run("replay", "c.json", "--backend", "torch", "--backend", "wrapper.py", "--backend", "opencl")
    assert run.status == 0
    assert [run.report["ops"]["div"][key] for key in ("passed", "undecided", "disputed")] == [1, 2, 3]


def test_death_while_looking_ahead_is_traced_to_its_own_case(here):
    source = """
        import ctypes
        import opsieve

        def second_opinion(torch, input):
            if input.ndim == 4:
                open("fatal", "a").write(f"{input.shape} {input.stride()} {input.tolist()}\\n")
                ctypes.string_at(0)
            return input

        @opsieve.ops.op(lambda g: {"input": g.tensor(g.shape(), g.dtype())}, dtypes=["int32"], composed=second_opinion)
        def same(input):
            return input

        @opsieve.implements("same")
        def kernel(input):
            open("ranks", "a").write(str(input.ndim))
            return input
    """
    counts = here.run("fuzz", "--backend", here.write("k.py", source), "--seed", 1, "--cases", 150).report["ops"][
        "same"
    ]
    sent = (here.folder / "ranks").read_text()
    assert "4" not in sent and counts["passed"] == 150 - counts["undecided"] <= len(sent)
    assert counts["undecided"] == len(set((here.folder / "fatal").read_text().splitlines())) > 0


def test_jobs_change_neither_cases_nor_findings(here):
    kernel = here.kernel("""
        open(os.environ["LOG"], "a").write(f"{x.shape} {x.strides} {hash(tuple(x.tobytes()))}\\n")
        if x.ndim == 3: return x
    """)
    reports = []
    for jobs in (1, 3):
        flags = "--seed", 4, "--cases", 80, "--jobs", jobs, "--corpus", f"corpus{jobs}"
        run = here.run("fuzz", "--backend", kernel, *flags, env={"LOG": f"log{jobs}"})
        saved = [path.read_text() for path in sorted((here.folder / f"corpus{jobs}").iterdir())]
        reports.append((run.report["ops"], saved, sorted((here.folder / f"log{jobs}").read_text().splitlines())))
    assert reports[0] == reports[1] and reports[0][1]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGKILL, -9)])
def test_stopping_mid_minimization_leaves_the_finding_and_no_workers(here, sent, status):
    kernel = here.kernel("""
        if os.path.isdir("opsieve-corpus") and any(n.endswith(".json") for n in os.listdir("opsieve-corpus")):
            open("stuck", "w").close()
            while True: pass
        return x
    """)
    running = here.start("fuzz", "--backend", kernel, "--timeout", "1h", "--seed", 1, afresh=sent == signal.SIGTERM)
    wait_for((here.folder / "stuck").exists)
    running.send(sent)
    assert running.wait().status == status
    wait_for(lambda: not here.processes())
    stored, problems = read_all([here.corpus])
    assert len(stored) == 1 and not problems and not stored[0].entry.finding.minimized


def test_op_that_only_hangs_is_given_up(monkeypatch, here):
    monkeypatch.setattr(campaign, "_MOST_LOST", 0)
    monkeypatch.setattr(diagnose, "BUDGET", 0)
    kernel = str(here.folder / here.kernel("while True: pass"))
    run = campaign.Campaign(campaign.Plan([kernel], here.corpus, seed=1, cases=1000, timeout=0.2))
    with ForkServer() as fork_server:
        run.run(functools.partial(Worker, fork_server))
    assert [finding.kind for finding in run.report.findings] == ["timeout"] and run.report.total() < 5
    assert any("stopping early" in remark for remark in run.remarks)
