"""The package as it is installed, and the rules of its layout."""

import ast
import json
import sys
import zipfile

import pytest

from tests.conftest import ROOT

MAY_IMPORT = {
    "reference": {"errors"},
    "backends": {"errors", "reference"},
    "corpus": {"errors", "reference"},
    "reports": {"errors", "reference", "backends", "corpus", "fuzz"},
    "fuzz": {"errors", "reference", "backends", "corpus"},
}
CASE_METHODS = {
    "opsieve.corpus.files.save_case",
    "opsieve.fuzz.in_process.arguments",
    "opsieve.fuzz.in_process.verify",
    "opsieve.fuzz.text.show_case",
}


def _imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    names = {name for path in (ROOT / "opsieve" / package).rglob("*.py") for name in _imports(path)}
    used = {name.split(".")[1] for name in names - CASE_METHODS if name.startswith("opsieve.")}
    assert used <= MAY_IMPORT[package] | {package, "defaults", "encoding"}


def test_the_three_sides_are_independent():
    reference = {name for path in (ROOT / "opsieve/reference").rglob("*.py") for name in _imports(path)}
    assert not [name for name in reference if name.startswith(("torch", "pyopencl"))]
    kernels = {name for path in (ROOT / "opsieve/backends/opencl").rglob("*.py") for name in _imports(path)}
    borrowed = {name.rsplit(".", 1)[1] for name in kernels if name.startswith(("opsieve.reference.", "torch"))}
    assert {name for name in borrowed if not name.isupper()} <= {"dtypes", "Array", "DType", "Shape", "dense_strides"}


@pytest.mark.parametrize("args", [["--help"], ["fuzz", "--help"], ["ops"]])
def test_help_and_the_list_of_ops_import_neither_torch_nor_numpy(here, args):
    done = here.spawn([sys.executable, "-X", "importtime", "-m", "opsieve", *args])
    assert done.stdout and " click" in done.stderr and " torch" not in done.stderr and " numpy" not in done.stderr


def test_list_of_ops_names_their_backends(here):
    softmax = next(op for op in json.loads(here.run("ops", "--json").out) if op["name"] == "softmax")
    assert softmax["aten"] == ["_softmax"]
    assert softmax["backends"] == ["opencl", "torch", "inductor", "onnxruntime", "tinygrad", "tvm"]


def test_wheel_runs_outside_the_checkout_with_its_kernels_and_cases(here):
    built = here.spawn([sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", ROOT])
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(here.folder.glob("opsieve-*.whl"))).extractall(here.folder / "site")
    env = {"PYTHONPATH": str(here.folder / "site")}
    assert here.run("corpus", "show", "sum-lane-mask", env=env, afresh=True).out.startswith(env["PYTHONPATH"])
    run = here.run("replay", "--html", "page.html", env=env, afresh=True)
    assert run.status == 0 and run.report["cases"] > 10 and "<table" in (here.folder / "page.html").read_text()
