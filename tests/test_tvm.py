"""A short slice of each TVM variant. benchmarks/tvm_faults.py does the long searches."""

import numpy as np
import pytest

from opsieve.case import Call, Case, Tensor
from opsieve.corpus import files
from opsieve.corpus.entry import Entry, Settings

pytestmark = pytest.mark.slow

STATIC, SYMBOLIC = "Relax ops, static shapes", "Relax ops, symbolic shapes"


def ones(*shape, dtype="float32"):
    return Tensor.of(np.ones(shape, dtype))


def store(here, name, op, args, route=STATIC, **settings):
    path = here.folder / f"{name}.json"
    files.save(Entry(Case((Call(op, args),)), Settings(route=route, **settings)), path)
    return path


def outcomes(run):
    names = "passed", "failed", "unsupported", "compiled", "on_host"
    return {op: {name: n[name] for name in names if n[name]} for op, n in run.report["ops"].items()}


def test_every_variant_runs_on_both_kinds_of_route_and_cuda_is_never_passed(here):
    x = Tensor.of(np.arange(6, dtype="float32").reshape(2, 3))
    cases = [
        store(here, "exported", "relu", {"input": x}, "symbolic shapes"),
        store(here, "sum", "sum", {"input": x, "dim": 1}, SYMBOLIC),
        store(here, "wide", "mul", {"input": ones(2, dtype="int64"), "other": ones(2, dtype="int64")}),
        store(here, "host", "index_put", {"input": ones(2), "indices": (ones(1, dtype="int32"),), "values": ones(1)}),
    ]
    run = here.run("replay", *cases, *(f"--backend=tvm{variant}" for variant in ("", ":opencl", ":webgpu", ":cuda")))
    assert outcomes(run) == {
        "relu": {"passed": 3, "compiled": 1},
        "sum": {"passed": 3, "compiled": 1},
        "mul": {"passed": 2, "unsupported": 1, "compiled": 1},  # WGSL has no int64
        "index_put": {"passed": 3, "compiled": 1, "on_host": 2},
    }
    assert "index_put: 2 cases launched no kernel" in run.out and "4 cases compiled only" in run.out


@pytest.mark.nightly
def test_limits_and_the_sanitizer_catch_the_scan_and_spare_the_rest(here):
    cases = [
        # The second must be compiled again, for groups of 16.
        store(here, "a-free", "exp", {"input": ones(100)}),
        store(here, "b-tiny", "exp", {"input": ones(100)}, limits="tiny"),
        store(here, "c-rows", "cumsum", {"input": ones(65_536, 1), "dim": 1}, limits="cuda"),
        store(here, "d-clean", "exp", {"input": ones(100)}, sanitize=True),
        store(here, "e-race", "cumsum", {"input": ones(2), "dim": 0}, sanitize=True),
    ]
    run = here.run("replay", *cases, "--backend", "tvm:opencl")
    assert outcomes(run) == {"exp": {"passed": 3}, "cumsum": {"failed": 2}}
    rows, race = run.findings
    assert rows["kind"] == "launch" and "65,536 groups along y" in rows["message"]
    assert race["kind"] == "race"

    alone = here.run_repro(cases[-1], "tvm:opencl", "import sys; sys.modules['opsieve'] = None")
    assert alone.returncode and "data race" in alone.stderr.splitlines()[-1]
