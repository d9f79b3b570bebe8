"""The package as it is installed."""

import json
import sys
import zipfile

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize("args", [["--help"], ["fuzz", "--help"], ["ops"]])
def test_help_and_the_list_of_ops_import_neither_torch_nor_numpy(here, args):
    done = here.spawn([sys.executable, "-X", "importtime", "-m", "opsieve", *args])
    assert done.stdout and " click" in done.stderr and " torch" not in done.stderr and " numpy" not in done.stderr


def test_list_of_ops_names_their_backends(here):
    softmax = next(op for op in json.loads(here.run("ops", "--json").out) if op["name"] == "softmax")
    assert softmax["aten"] == ["_softmax"]
    assert softmax["backends"] == ["opencl", "torch", "inductor", "jax", "mlx", "onnxruntime", "tinygrad", "tvm"]


@pytest.mark.slow
def test_wheel_runs_outside_the_checkout_with_its_kernels_and_cases(here):
    built = here.spawn([sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", ROOT])
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(here.folder.glob("opsieve-*.whl"))).extractall(here.folder / "site")
    env = {"PYTHONPATH": str(here.folder / "site")}
    assert here.run("corpus", "show", "sum-lane-mask", env=env, afresh=True).out.startswith(env["PYTHONPATH"])
    run = here.run("replay", "--html", "page.html", env=env, afresh=True)
    assert run.status == 0 and run.report["cases"] > 10 and "<table" in (here.folder / "page.html").read_text()
