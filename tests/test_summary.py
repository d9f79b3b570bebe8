"""What the terminal says at the end of a run."""

from pathlib import Path

from opsieve.fuzz.triage.diagnosis.sentences import ANY_DTYPE

MANY = """
    NAMES = "abs neg floor ceil trunc round sign clone relu isnan isinf exp logical_not tanh".split()

    def declines_most(x):
        if x.ndim != 1: raise opsieve.Unsupported("only vectors")
        return torch.ceil(x)

    kernels = {name: (lambda op: lambda x: op(x))(getattr(torch, name)) for name in NAMES}
    if "FAULTY" in os.environ:
        kernels |= {"neg": lambda x: (-x).double(), "ceil": declines_most}
    for name, kernel in kernels.items():
        opsieve.implements(name, arrays="torch", dtypes=["float32"], empty=False)(kernel)
"""


def _rows(run):
    """The ops that have one. A row ends with its unjudged share."""
    return [line.split()[0] for line in run.out.splitlines() if line.endswith("%")]


def test_clean_run_of_many_ops_has_totals_and_no_rows(here):
    run = here.fuzz(here.backend(MANY), cases=5)
    assert run.status == 0 and _rows(run) == [] and "cases of all 14 ops: 70 passed\n" in run.out
    assert [counts["passed"] for counts in run.report["ops"].values()] == [5] * 14


def test_of_many_ops_only_those_that_need_attention_have_rows(here):
    run = here.fuzz(here.backend(MANY), cases=20, env={"FAULTY": "1"})
    assert run.status == 1 and _rows(run) == ["ceil", "neg"] and "the 12 ops not listed here" in run.out


def test_each_of_a_few_ops_has_a_row(here):
    run = here.fuzz(here.backend(MANY), "--op", "abs", "--op", "neg", cases=5)
    assert _rows(run) == ["abs", "neg"] and "not listed" not in run.out


def test_short_fact_of_an_old_case_file_is_spelled_out(here):
    assert f"- {ANY_DTYPE}" in here.run("corpus", "show", Path(__file__).with_name("formats") / "version-2.json").out
