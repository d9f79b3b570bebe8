"""How users' functions are called, and what `--accuracy` and `--invalid` change."""

import json

import numpy as np
import torch

from tests.oracle.harness import backend_of, fuzz, verdict_on


def test_arguments_arrive_as_for_torch_with_their_real_strides():
    seen = []

    def softmax(*args, **kwargs):
        seen.append((args[0].stride(), args[0].storage_offset(), args[1:], kwargs))
        return torch.softmax(*args, **kwargs)

    x = np.ones((3, 4), np.float32).T[1:]
    assert verdict_on(
        backend_of("softmax", softmax, arrays="torch"), "softmax", x, dim=0, dtype=np.float64
    ).is_plain_pass
    assert seen == [((1, 4), 1, (0,), {"dtype": torch.float64})]


def test_keyword_is_sent_only_if_the_function_has_it_and_always_if_it_needs_it():
    def total(x, dim):
        return torch.sum(x, dim)

    tally = fuzz(backend_of("sum", total, arrays="torch"), "sum", 200)
    assert not tally.complaints and not tally.counts["unsupported"]


def test_dtypes_limit_data_but_not_indices():
    seen = set()

    def index_put(input, indices, values, accumulate=False):
        seen.update((input.dtype, values.dtype, *(index.dtype for index in indices)))
        return torch.index_put(input, indices, values, accumulate)

    assert not fuzz(backend_of("index_put", index_put, arrays="torch", dtypes=["float16"]), "index_put", 100).complaints
    assert seen == {torch.float16, torch.int32, torch.int64, torch.bool}


def test_fast_math_passes_only_under_relaxed_accuracy(here):
    kernel = here.kernel("return np.exp2((x * np.float32(np.log2(np.e))).astype(np.float64)).astype(np.float32)")
    flags = "fuzz", "--backend", kernel, "--seed", 1, "--cases", 300
    assert here.run(*flags, "--accuracy", "relaxed").status == 0
    assert here.run(*flags).status == 1


def test_answering_a_call_that_torch_refuses_is_a_missed_error(here):
    kernel = here.write(
        "k.py",
        """
        import opsieve, torch
        opsieve.implements("cumsum", arrays="torch")(lambda x, dim: torch.cumsum(x, dim % (x.ndim or 1)))
        """,
    )
    flags = "fuzz", "--seed", 1, "--cases", 300
    assert here.run(*flags, "--backend", kernel).status == 0
    assert here.run(*flags, "--backend", "torch", "--op", "cumsum", "--op", "matmul", "--invalid").status == 0
    (finding,) = here.run(*flags, "--backend", kernel, "--invalid").findings
    assert (finding["kind"], finding["elements"] <= 1) == ("missed-error", True)
    assert json.loads((here.folder / finding["case"]).read_text())["settings"] == {"invalid": True}
    replayed = here.run("replay", finding["case"], "--backend", kernel, "--backend", "torch")
    assert [f["backend"] for f in replayed.findings] == [kernel]
    assert "answered a call" in here.run_repro(finding["case"], kernel).stderr
