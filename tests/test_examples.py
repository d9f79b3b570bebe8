"""Each route under examples/ works, and an op of the user's own gets all that a built-in one does."""

import sys

import pytest

from tests.conftest import EXAMPLES

pytestmark = pytest.mark.slow

WITHOUT_OPSIEVE = "import sys; sys.modules['opsieve'] = None"


@pytest.mark.parametrize(
    "flags",
    [
        ["numpy_function.py"],
        ["torch_function.py"],
        ["opencl_kernel.py"],
        ["opencl_kernel.py", "--sanitize"],
        ["own_op.py"],
        ["fused_norm.py"],
        ["triton_kernel.py", "--size", "small"],
        ["pyopencl_library.py", "--dtype", "float32", "--size", "small"],
    ],
    ids=" ".join,
)
def test_example_passes(here, flags):
    run = here.run("fuzz", "--backend", EXAMPLES / flags[0], *flags[1:], "--seed", 1, "--cases", 60, "--jobs", 1)
    assert run.status == 0 and all(op["passed"] >= 55 and not op["unsupported"] for op in run.report["ops"].values())


def test_example_for_a_test_suite_passes(here):
    here.copy(EXAMPLES / "test_in_your_suite.py")
    assert "2 passed" in here.spawn([sys.executable, "-m", "pytest"]).stdout


def test_fault_in_an_op_of_ones_own_is_found_minimized_replayed_and_kept(here):
    source = (EXAMPLES / "own_op.py").read_text()
    kernel = here.write("rope.py", source.replace("b * cos + a * sin", "b * cos - a * sin"))
    (finding,) = here.run("fuzz", "--backend", kernel, "--op", "rotary", "--seed", 1, "--cases", 30).findings
    assert finding["elements"] == 4
    assert here.run("replay", "opsieve-corpus", "--backend", kernel).status == 1
    assert "expected a value in" in here.run_repro(finding["case"], kernel, WITHOUT_OPSIEVE).stderr

    # Commands that do not load the backend still read the case.
    assert "rotary(input=input" in here.run("corpus", "show", finding["id"]).out
    assert here.run("corpus", "accept", finding["id"], "--reason", "known").status == 0
    other = here.run("replay", "--backend", "torch")
    assert other.status == 0 and other.report["ops"]["rotary"]["unsupported"] == 1

    here.write("rope.py", source)
    assert here.run("replay", "opsieve-corpus", "--backend", kernel).report["now_passing"]


def test_reference_that_raises_is_the_declarations_fault(here):
    source = (EXAMPLES / "own_op.py").read_text().replace("half = input.shape[-1] // 2", "half = input.shape[9]")
    run = here.run("fuzz", "--backend", here.write("rope.py", source), "--cases", 5)
    assert run.refused("the declaration of rotary is at fault", "IndexError", "rope.py, line") and not run.findings


def test_op_of_ones_own_takes_the_place_of_a_built_in_one(here):
    source = (EXAMPLES / "own_op.py").read_text().replace("rotary", "cross_entropy")
    kernel = here.write("k.py", source.replace("b * cos + a * sin", "b * cos - a * sin"))
    (finding,) = here.fuzz(kernel, cases=30).findings
    assert "cross_entropy(input=input" in here.run("corpus", "show", finding["id"]).out
    assert here.run("corpus", "accept", finding["id"], "--reason", "known").status == 0
    assert here.run("replay", "--backend", "torch").report["ops"]["cross_entropy"]["unsupported"] == 1
    assert here.run("replay", "opsieve-corpus", "--backend", here.write("k.py", source)).report["now_passing"]


@pytest.mark.nightly
def test_installed_package_adds_an_op_and_a_backend(here):
    here.copy(EXAMPLES / "plugin")
    install = "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site", "."
    assert here.spawn([sys.executable, "-m", "pip", *install]).returncode == 0
    flags = "--backend", "swiglu-numpy", "--backend", "torch", "--op", "swiglu", "--cases", 100, "--seed", 1
    run = here.run("fuzz", *flags, env={"PYTHONPATH": str(here.folder / "site")}, afresh=True)
    assert run.status == 0 and run.report["ops"]["swiglu"]["passed"] > 190


def test_options_come_from_pyproject_and_flags_win(here):
    here.copy(EXAMPLES / "pytest_corpus")
    here.write(
        "pyproject.toml", '[tool.opsieve]\nbackend = "kernels.py"\nop = "relu"\ncases = 7\nseed = 3\ntime = "9m"'
    )
    report = here.run("fuzz").report
    assert (report["seed"], report["cases"], list(report["ops"])) == (3, 7, ["relu"])
    assert here.run("fuzz", "--cases", 9).report["cases"] == 9


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("caess = 5", ["'caess'", "'cases'"]),
        ('cases = "many"', ["'cases' in [tool.opsieve]", "expected 'int", "got 'str'"]),
        ('size = "vast"', ["pyproject.toml", "'size'", "'vast'"]),
        ('memory = "lots"', ["pyproject.toml", "'memory'", "not an amount of memory"]),
    ],
)
def test_bad_option_in_pyproject_is_named(here, line, words):
    here.write("pyproject.toml", f"[tool.opsieve]\n{line}\n")
    assert here.run("fuzz").refused(*words)
