"""Bad input gets one clear line and exit status 2."""

import numpy as np
import pytest

import opsieve


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["fuzz", "--op", "sofmax"], ["unknown op 'sofmax'", "'softmax'"]),
        (["fuzz", "--dtype", "flaot32"], ["unknown dtype", "'float32'"]),
        (["fuzz", "--backend", "opncl"], ["unknown backend", "'opencl'"]),
        (["fuzz", "--backend", "kernal.py"], ["unknown backend file", "'kernel.py'"]),
        (["fuzz", "--time", "soon"], ["'soon' is not a duration"]),
        (["fuzz", "--cases", "0"], ["--cases"]),
        (["fuzz", "--limits", "metal"], ["'metal'", "webgpu"]),
        (["fuzz", "--corpus", "kernel.py"], ["is not a folder"]),
        (["fuzz", "--corpus", "kernel.py/inside"], ["cannot write to the corpus folder"]),
        (["fuzz", "--corpus", "/proc/corpus"], ["cannot write to the corpus folder"]),
        (["fuzz", "--backend", "kernel.py", "--op", "add"], ["kernel.py does not offer add"]),
        (["fuzz", "--op", "softmax", "--dtype", "int8"], ["does not offer softmax for these dtypes"]),
        (["replay", "gone.json"], ["gone.json: no such file"]),
        (["corpus", "show", "sum-lane-musk"], ["'sum-lane-mask'"]),
        (["corpus", "show", "index_put"], ["starts several ids"]),
    ],
)
def test_wrong_usage(here, args, words):
    here.kernel("pass")
    assert here.run(*args).refused(*words)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(:\n", ["SyntaxError", "line 1"]),
        ("\nimport not_installed\n", ["No module named 'not_installed'", "k.py, line 2"]),
        ("import ctypes\nctypes.string_at(0)\n", ["SIGSEGV"]),
        ("x = 1\n", ["no function marked with opsieve.implements"]),
        ("import opsieve\nopsieve.implements('addd')\n", ["unknown op 'addd'", "'add'"]),
        (
            "import opsieve\nopsieve.implements('add')(lambda x: x)\n",
            ["cannot be called as add(input, other, alpha=1)"],
        ),
    ],
)
def test_backend_file_that_does_not_load(here, source, words):
    assert here.run("fuzz", "--backend", here.write("k.py", source)).refused("k.py cannot start", *words)


def test_mistyped_config_key(here):
    here.write("pyproject.toml", '[tool.opsieve]\nbakend = "x.py"\n')
    assert here.run("corpus", "list").refused("'bakend'", "'backend'")


def test_bad_files_do_not_stop_the_others(here):
    opsieve.Case.from_call("exp", np.ones(2)).save(here.corpus / "good.json")
    opsieve.Case.from_call("add", np.ones(2), np.ones(3)).save(here.corpus / "bad-call.json")
    cut = (here.corpus / "good.json").read_text()[:60]
    here.write("opsieve-corpus/cut.json", cut)
    run = here.run("replay", "opsieve-corpus")
    assert run.status == 2 and run.report["ops"]["exp"]["passed"] == 1
    first, second = run.err.splitlines()
    assert "cut.json: truncated" in first and "bad-call.json: invalid call of add: shapes [2] and [3]" in second
    assert (here.corpus / "cut.json").read_text() == cut
