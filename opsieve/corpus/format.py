"""The case file format, between JSON values and entries. docs/case-files.md describes it."""

from typing import Any

import numpy as np

from opsieve.corpus.contents import read_number, read_storage, write_number, write_storage
from opsieve.corpus.entry import Entry, Settings
from opsieve.corpus.fields import Fields, checked
from opsieve.corpus.findings import read_acceptance, read_finding, write_acceptance, write_finding
from opsieve.corpus.migrations import migrated
from opsieve.defaults import ACCURACIES
from opsieve.errors import UsageError, unknown
from opsieve.reference import dtypes, ops
from opsieve.reference.case import Call, Case, Result, Tensor
from opsieve.reference.op import checked_name, is_catalogued
from opsieve.reference.shapes import MAX_ELEMENTS, bounded, dense_strides
from opsieve.reference.storage import MAX_HUGE, Storage

VERSION = 4
MAX_CALLS = 64
MAX_NESTING = 4
MAX_TOTAL_ELEMENTS = 4 * MAX_ELEMENTS


def write_entry(entry: Entry) -> dict[str, Any]:
    document: dict[str, Any] = {"version": VERSION}
    if entry.note:
        document["note"] = entry.note
    if entry.finding:
        document["finding"] = write_finding(entry.finding)
    if entry.accepted:
        document["accepted"] = {
            backend: write_acceptance(entry.accepted[backend]) for backend in sorted(entry.accepted)
        }
    if entry.settings != Settings():
        document["settings"] = {k: v for k, v in vars(entry.settings).items() if v != getattr(Settings, k)}
    return document | write_case(entry.case)


def write_case(case: Case) -> dict[str, Any]:
    names = {storage: f"s{place}" for place, storage in enumerate(case.storages)}

    def argument(value: Any) -> Any:
        if isinstance(value, tuple):
            return [argument(item) for item in value]
        if isinstance(value, Tensor):
            shape, strides = list(value.shape), list(value.strides)
            return {
                "storage": names[value.storage],
                "shape": shape,
                "strides": strides,
                "offset": value.offset,
            }
        if isinstance(value, Result):
            return {"call": value.call, "output": value.output}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if type(value) is float or (type(value) is int and write_number(value) != value):
            return {type(value).__name__: write_number(value)}  # tagged, since tools turn 2.0 into 2
        return value

    return {
        "calls": [
            {"op": call.op}
            | ({} if is_catalogued(call.op) else {"declared": True})
            | {"args": {name: argument(value) for name, value in call.args.items()}}
            for call in case.calls
        ],
        "storages": {name: write_storage(storage) for storage, name in names.items()},
    }


def read_entry(document: Any) -> Entry:
    if not isinstance(document, dict) or "version" not in document:
        raise UsageError("not an opsieve case file: it has no 'version'")
    version = checked(document["version"], int, "'version'")
    if version > VERSION:
        raise UsageError(f"format version {version} is newer than this opsieve reads ({VERSION}); upgrade opsieve")
    if version < 1:
        raise UsageError(f"there is no format version {version}")
    document = migrated(document) if version < VERSION else document
    fields = Fields(
        document, "the case file", "version", "note", "finding", "accepted", "settings", "calls", "storages"
    )
    settings = _read_settings(fields.get("settings", default={}))
    case = _read_case(fields)
    finding = read_finding(fields.get("finding")) if "finding" in fields else None
    if finding and all(call.op != finding.cause.op for call in case.calls):
        ops.named(finding.cause.op)
    accepted = {backend: read_acceptance(value) for backend, value in fields.get("accepted", dict, {}).items()}
    return Entry(case, settings, finding, accepted, fields.get("note", str, ""))


def _read_settings(value: Any) -> Settings:
    fields = Fields(value, "'settings'", "limits", "accuracy", "invalid", "sanitize", "route")
    accuracy = fields.get("accuracy", str, Settings.accuracy)
    if accuracy not in ACCURACIES:
        raise unknown("accuracy", accuracy, ACCURACIES)
    invalid, sanitize = (fields.get(name, bool, False) for name in ("invalid", "sanitize"))
    return Settings(fields.get("limits", str, None), accuracy, invalid, sanitize, fields.get("route", str, ""))


def _read_case(fields: Fields) -> Case:
    listed = fields.get("calls", list)
    if not 0 < len(listed) <= MAX_CALLS:
        raise UsageError(f"a case has from 1 to a limit of {MAX_CALLS} calls, and this one has {len(listed):,}")
    storages, total = {}, 0
    for name, value in fields.get("storages", dict, {}).items():
        storages[name] = read_storage(value, f"storage {name!r}")
        total += 0 if storages[name].is_huge else storages[name].size
        if total > MAX_TOTAL_ELEMENTS:
            raise UsageError(f"the storages are past the limit of {MAX_TOTAL_ELEMENTS:,} elements in all")
    calls = []
    for place, value in enumerate(listed):
        call = Fields(value, f"call {place}", "op", "declared", "args")
        op, args = call.get("op", str), call.get("args", dict)
        if call.get("declared", bool, False):  # by a backend, which is loaded only to run the case
            for name in (op, *args):
                checked_name(name)
        else:
            args = ops.named(op).ordered(args)
        calls.append(Call(op, {k: _read_argument(v, f"argument {k!r}", storages, place) for k, v in args.items()}))
    return Case(tuple(calls))


def _read_argument(value: Any, where: str, storages: dict[str, Storage], call: int, depth: int = 0) -> Any:
    if isinstance(value, list):
        if depth == MAX_NESTING:
            raise UsageError(f"{where} is nested past the limit of {MAX_NESTING} lists")
        return tuple(_read_argument(item, where, storages, call, depth + 1) for item in value)
    if not isinstance(value, dict):
        return read_number(value, int, where) if type(value) is int else value
    if "storage" in value:
        return _read_tensor(Fields(value, where, "storage", "shape", "strides", "offset"), storages)
    if "call" in value:
        fields = Fields(value, where, "call", "output")
        result = Result(fields.count("call", MAX_CALLS), fields.count("output", MAX_ELEMENTS, 0))
        if result.call >= call:
            raise UsageError(f"{where} names call {result.call}, which is not an earlier one")
        return result
    fields = Fields(value, where, "storage", "call", "dtype", "float", "int")
    if "dtype" in fields:
        return dtypes.named(fields.get("dtype"))
    kind = int if "int" in fields else float
    return read_number(fields.get(kind.__name__), kind, where)


def _read_tensor(fields: Fields, storages: dict[str, Storage]) -> Tensor:
    name = fields.get("storage", str)
    if name not in storages:
        raise unknown("storage", name, storages)
    most = MAX_HUGE if storages[name].is_huge else MAX_ELEMENTS
    shape = bounded(fields.counts("shape", most), most)
    strides = fields.counts("strides", 2**40) if "strides" in fields else dense_strides(shape)
    if len(strides) != len(shape):
        raise UsageError(f"{fields.where} has {len(shape)} extents and {len(strides)} strides")
    tensor = Tensor(storages[name], shape, strides, fields.count("offset", most, 0))
    if tensor.end > tensor.storage.size:
        raise UsageError(
            f"the strides and offset of {fields.where} reach outside its storage: "
            f"they need {tensor.end:,} elements, and {name!r} has {tensor.storage.size:,}"
        )
    return tensor
