"""`opsieve.record` notes a model's calls, and `--like` draws at and around them."""

import json

import pytest
import torch
import torch.nn.functional as F

import opsieve
from opsieve.backends.contract import Contract
from opsieve.case.dtypes import BFLOAT16
from opsieve.corpus.recorded import read_calls
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference.oracle import invalidity

SECRET = 1234.5


def model(ids):
    x = F.layer_norm(F.embedding(ids, torch.ones(50, 96) * torch.tensor(SECRET)), (96,))
    q, k, v = (part.view(1, 12, 4, 8).transpose(1, 2) for part in x.split(32, -1))
    return F.softmax(F.scaled_dot_product_attention(q, k, v, is_causal=True), dim=-1).half()


@pytest.fixture
def recorded(tmp_path):
    opsieve.record(model, torch.arange(12)[None] + 37).save(path := tmp_path / "calls.json")
    return path


def test_file_has_strides_and_keywords_and_no_data(recorded):
    document = json.loads(text := recorded.read_text())
    calls = {call["op"]: call for call in document["calls"]}
    assert {"embedding", "layer_norm", "split", "view", "softmax", "to"} < calls.keys()
    attention = calls["scaled_dot_product_attention"]["args"]
    assert attention["key"]["strides"][1:] == [8, 96, 1] and attention["key"]["offset"] == 32 and attention["is_causal"]
    assert list(calls["softmax"]["args"]) == ["input", "dim"] and document["other_functions"]["transpose"] == 3
    assert "1234" not in text and "37" not in text


def test_model_on_the_meta_device_is_recorded_without_memory(tmp_path):
    layer = torch.nn.Linear(2**16, 2**16, device="meta")
    opsieve.record(layer, torch.empty(8, 2**16, device="meta")).save(path := tmp_path / "calls.json")
    case = Stream("linear", like=read_calls(path)).case(0)
    assert 2**20 <= case.calls[0].args["weight"].size <= 2**22


def cases_like(path, op, contract=Contract(), count=40):
    stream = Stream(op, [contract], like=[call for call in read_calls(path) if call.op == op])
    return [stream.case(index) for index in range(count)]


def test_first_case_is_as_recorded_and_others_have_keys_of_several_blocks(recorded):
    first, *others = (case.calls[0].args for case in cases_like(recorded, "scaled_dot_product_attention", count=12))
    assert (first["key"].shape, first["key"].strides[1:], first["key"].offset) == ((1, 4, 12, 8), (8, 96, 1), 32)
    assert all(args["is_causal"] and args["key"].ndim == 4 for args in others)
    assert any(args["key"].shape[2] > 128 for args in others)
    assert any(args["key"].shape[2] != args["query"].shape[2] for args in others)


@pytest.mark.parametrize("op", ["embedding", "layer_norm"])
def test_cases_are_valid_and_inside_the_declaration(recorded, op):
    contract = Contract().asked_for([BFLOAT16]).taking(contiguous=True)
    cases = cases_like(recorded, op, contract)
    assert not any(map(invalidity, cases)) and len({case.elements for case in cases}) > 20
    assert all(contract.takes.holds(opsieve.reference.ops.named(op), case.calls[0]) for case in cases)


def test_fault_at_the_models_width_is_found_and_an_op_that_it_never_calls_is_left_out(here, recorded):
    kernel = here.backend("""
        @opsieve.implements("layer_norm", arrays="torch")
        def norm(x):
            return F.layer_norm(x, x.shape[-1:]) + (x.shape[-2:] == (12, 96))

        opsieve.implements("tan", arrays="torch")(torch.tan)
    """)
    run = here.run("fuzz", "--backend", kernel, "--like", recorded, "--cases", 3, "--seed", 1, "--minimize", 1)
    assert run.status == 1 and list(run.report["ops"]) == ["layer_norm"] and "has no call of tan" in run.out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"layer_norm"', '"layer_nrom"', "layer_nrom"),
        ("[50, 96]", "[50, -96]", "'weight' of embedding|'input' of mul"),
        ("[96, 1]", "[96]", "a stride for each"),
    ],
)
def test_damaged_file_is_refused(recorded, old, new, words):
    recorded.write_text(recorded.read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        read_calls(recorded)
