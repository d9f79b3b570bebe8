"""Case files keep every bit, read the same however they were saved, and refuse what is wrong."""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import opsieve
from opsieve.case import Recipe, Result, Tensor, dtypes
from opsieve.case.storage import PATTERNS
from opsieve.corpus import files
from opsieve.corpus.entry import Entry, Settings
from opsieve.corpus.format import read_entry, write_entry
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import oracles

SAMPLE = Path(__file__).with_name("formats") / "version-1.json"


def _contents(case):
    storages = case.storages

    def plain(leaf):
        return (
            [storages.index(leaf.storage), leaf.shape, leaf.strides, leaf.offset] if isinstance(leaf, Tensor) else leaf
        )

    return repr(case.map(plain)), [(storage.dtype, storage.data.tobytes()) for storage in storages]


@pytest.mark.parametrize("op", sorted(OPS))
def test_generated_cases_survive_a_file(op, tmp_path):
    for index in range(12):
        case = Stream(op, seed=9).case(index)
        files.save_case(case, tmp_path / "case.json")
        assert _contents(files.load(tmp_path / "case.json").case) == _contents(case)


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_any_bits_survive_a_file(dtype, tmp_path):
    for size in (1000, 3000):
        case = opsieve.Case.from_call("exp", Recipe("bits", seed=size).make(dtype, size))
        case.save(tmp_path / "case.json")
        assert _contents(files.load(tmp_path / "case.json").case) == _contents(case)


def _assert_kept(sample, entry):
    """Only a finding's needs and variations are written otherwise now, as keys instead of words."""
    old, new = json.loads(sample.read_text()), write_entry(entry)
    assert old.keys() == new.keys() and all(
        new[key] == old[key] for key in old.keys() - {"version", "finding", "accepted"}
    )
    assert all(
        new["finding"].get(key, "") == value for key, value in old["finding"].items() if key not in ("needs", "facts")
    )
    assert len(new["finding"]["needs"]) == len(old["finding"]["needs"])
    assert all(new["accepted"][backend].items() >= each.items() for backend, each in old.get("accepted", {}).items())
    assert read_entry(new).finding == entry.finding


def test_version_1_sample_opens_whole():
    entry = files.load(SAMPLE)
    bucketize, add, total, _ = entry.case.calls
    assert entry.settings == Settings("tiny", "relaxed")
    assert entry.accepted["kernels/mine.py"].reason == "fixed upstream"
    assert bucketize.args["input"].storage.data.view(np.uint32).tolist() == [
        0x7FC00123,
        2**31,
        0x7F800000,
        1,
        0x3DCCCCCD,
    ]
    assert add.args == {"input": Result(0), "other": 2**60 + 1, "alpha": -1}
    assert total.args["input"].array.sum() == 3297
    assert sorted(need.words for need in entry.finding.cause.needs) == ["NaN", "a Python scalar"]
    _assert_kept(SAMPLE, entry)


def test_version_2_sample_opens_whole():
    sample = SAMPLE.with_name("version-2.json")
    entry = files.load(sample)
    assert (entry.settings.sanitize, entry.finding.rate, entry.finding.facts.only_at) == (True, 0.25, "last")
    assert entry.case.calls[0].op == "rotary" and entry.case.elements == 2**31 + 1
    assert entry.case.tensors[0].values.tolist() == [1, 2, 3, 1, 2, -7]
    _assert_kept(sample, entry)


def test_version_3_sample_opens_whole():
    sample = SAMPLE.with_name("version-3.json")
    entry = files.load(sample)
    assert entry.settings.route == "symbolic shapes" and oracles(entry.case)[-1].values[0].tolist() == [-2, -3]
    assert write_entry(entry) == json.loads(sample.read_text()) | {"version": 4}


def test_version_4_sample_opens_whole():
    sample = SAMPLE.with_name("version-4.json")
    entry = files.load(sample)
    accepted = entry.accepted["kernel.py"]
    assert (str(accepted.severity), accepted.error.ulps, len(accepted.survey.marks)) == ("inexact", 839, 400)
    assert write_entry(entry) == json.loads(sample.read_text())


def test_recipes_make_the_same_bits_in_every_release():
    digest = hashlib.sha256()
    for dtype in dtypes.ALL:
        for pattern in PATTERNS:
            digest.update(Recipe(pattern, 0, 9, 42, 0.5, (1,), 7, (4, 8, 2)).make(dtype, 100).tobytes())
    assert digest.hexdigest()[:16] == "caa41cec7a41b9dc"


def _as_javascript_would(value):
    if isinstance(value, dict):
        return {key: _as_javascript_would(value[key]) for key in sorted(value, reverse=True)}
    if isinstance(value, list):
        return [_as_javascript_would(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(_as_javascript_would(json.loads(text)), indent="\t").encode(),
    ],
)
def test_file_saved_by_an_editor_reads_the_same(resave, tmp_path):
    (tmp_path / "case.json").write_bytes(resave(SAMPLE.read_text()))
    assert json.dumps(write_entry(files.load(tmp_path / "case.json"))) == json.dumps(write_entry(files.load(SAMPLE)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 5', "version 5 is newer"),
        ('"version": 1,', "", "no 'version'"),
        ('"note"', '"version"', "appears twice"),
        ('"note"', '"notes"', "did you mean 'note'"),
        ('"strides": [1, 2]', '"strides": [1, 3]', "reach outside its storage"),
        ('"strides": [1, 2]', '"strides": [1, -2]', "is negative"),
        ('"strides": [1, 2]', '"strides": [1]', "2 extents and 1 strides"),
        ('"shape": [2, 2], "strides": [1, 2]', '"shape": [9999, 9999], "strides": [0, 0]', "limit of 33,554,432"),
        ('"size": 2048', '"size": 99999999999', "limit of 33,554,432"),
        ('"size": 1100', '"size": 1099', "does not unpack"),
        ("[1, -2]", "[[[[[1]]]]]", "nested past the limit of 4"),
        pytest.param("[1, -2]", "[" * 100_000, "nested past", id="deep"),
        ('"op": "add"', '"op": "addd"', "did you mean 'add'"),
        ('"op": "add"', '"op": "../add", "declared": true', "no name for an op"),
        ('"alpha"', '"alfa"', "did you mean 'alpha'"),
        ('"call": 0', '"call": 1', "not an earlier one"),
        ('"storage": "s2"', '"storage": "s9"', "unknown storage"),
        ('"inf"', '"lots"', "'lots' in storage 's0' is not a float"),
        ('"sort": [0, 2048, 1]', '"sort": [0, 1000, 1]', "does not divide"),
    ],
)
def test_bad_file_is_refused_with_its_cause(old, new, message, tmp_path):
    assert old in SAMPLE.read_text()
    (tmp_path / "case.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        files.load(tmp_path / "case.json")


def test_every_truncation_is_refused(tmp_path):
    text = SAMPLE.read_text().rstrip()
    for length in range(0, len(text), 7):
        (tmp_path / "case.json").write_text(text[:length])
        with pytest.raises(UsageError, match="truncated"):
            files.load(tmp_path / "case.json")


def test_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "case.json").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(UsageError, match="limit of 64 MiB"):
        files.load(tmp_path / "case.json")


def test_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "case.json").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        files.save(Entry(opsieve.Case.from_call("exp", np.ones(1))), tmp_path / "case.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("case.json", "old")]


@pytest.mark.parametrize(
    "base",
    [np.arange(12).astype(ml_dtypes.bfloat16).reshape(3, 4), torch.arange(12, dtype=torch.bfloat16).reshape(3, 4)],
)
def test_from_call_keeps_strides_offset_and_aliasing(base):
    a, b = opsieve.Case.from_call("add", base.T[1:], base[:, 1], alpha=2).tensors
    assert a.storage is b.storage and a.dtype == dtypes.BFLOAT16
    assert [(t.shape, t.strides, t.offset) for t in (a, b)] == [((3, 3), (1, 4), 1), ((3,), (4,), 1)]


def test_from_call_keeps_the_values_of_a_reversed_array():
    assert opsieve.Case.from_call("exp", np.arange(3)[::-1]).tensors[0].array.tolist() == [2, 1, 0]
