"""The case file format, between JSON values and entries. docs/case-files.md describes it."""

from typing import Any

import msgspec
import numpy as np

from opsieve.case import Call, Case, Result, Storage, Tensor, dense_strides
from opsieve.case.storage import MAX_HUGE
from opsieve.corpus.contents import read_number, read_storage, write_number, write_storage
from opsieve.corpus.entry import Entry, Settings
from opsieve.corpus.findings import read_acceptance, read_finding, write_acceptance, write_finding
from opsieve.corpus.migrations import migrated
from opsieve.defaults import ACCURACIES
from opsieve.errors import UsageError, unknown
from opsieve.reference import ops
from opsieve.reference.op import OwnName, checked_name, is_catalogued, named_dtype
from opsieve.reference.shapes import MAX_ELEMENTS, bounded
from opsieve.schema import Record, checked, within

VERSION = 4
MAX_CALLS = 64
MAX_NESTING = 4
MAX_TOTAL_ELEMENTS = 4 * MAX_ELEMENTS


class _Settings(Record):
    limits: str | None = None
    accuracy: str = Settings.accuracy
    invalid: bool = False
    sanitize: bool = False
    grad: bool = False
    route: str = ""


class _Call(Record):
    op: str
    args: dict[str, Any]
    declared: bool = False  # by a backend, which is loaded only to run the case


class _Document(Record):
    version: int
    calls: list[_Call]
    storages: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies it
    note: str = ""
    finding: Any = None
    accepted: dict[str, Any] = {}  # noqa: RUF012
    settings: Any = None


class _Tensor(Record):
    storage: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    offset: int = 0


class _Tagged(Record):
    """An argument that is no tensor, and that JSON has no form for."""

    call: int | None = None
    output: int = 0
    dtype: str | None = None
    real: Any = msgspec.field(default=None, name="float")
    whole: Any = msgspec.field(default=None, name="int")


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
            return {"storage": names[value.storage], "shape": shape, "strides": strides, "offset": value.offset}
        if isinstance(value, Result):
            return {"call": value.call, "output": value.output}
        return write_plain_argument(value)

    return {
        "calls": [
            {"op": call.op}
            | ({} if is_catalogued(call.op) else {"declared": True})
            | {"args": {name: argument(value) for name, value in call.args.items()}}
            for call in case.calls
        ],
        "storages": {name: write_storage(storage) for storage, name in names.items()},
    }


def write_plain_argument(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if type(value) is float or (type(value) is int and write_number(value) != value):
        return {type(value).__name__: write_number(value)}  # tagged, since tools turn 2.0 into 2
    return value


def read_entry(document: Any) -> Entry:
    if not isinstance(document, dict) or "version" not in document:
        raise UsageError("not an opsieve case file: it has no 'version'")
    version = checked(document["version"], int, "'version'")
    if version > VERSION:
        raise UsageError(f"format version {version} is newer than this opsieve reads ({VERSION}); upgrade opsieve")
    if version < 1:
        raise UsageError(f"there is no format version {version}")
    document = migrated(document) if version < VERSION else document
    given = checked(document, _Document, "the case file")
    settings = Settings(**msgspec.structs.asdict(checked(given.settings or {}, _Settings, "'settings'")))
    if settings.accuracy not in ACCURACIES:
        raise unknown("accuracy", settings.accuracy, ACCURACIES)
    case, finding = _read_case(given), None if given.finding is None else read_finding(given.finding)
    if finding and all(call.op != finding.cause.op for call in case.calls):
        ops.named(finding.cause.op)
    accepted = {backend: read_acceptance(value) for backend, value in given.accepted.items()}
    return Entry(case, settings, finding, accepted, given.note)


def _read_case(given: _Document) -> Case:
    if not 0 < len(given.calls) <= MAX_CALLS:
        raise UsageError(f"a case has from 1 to a limit of {MAX_CALLS} calls, and this one has {len(given.calls):,}")
    storages, total = {}, 0
    for name, value in given.storages.items():
        storages[name] = read_storage(value, f"storage {name!r}")
        total += 0 if storages[name].is_huge else storages[name].size
        if total > MAX_TOTAL_ELEMENTS:
            raise UsageError(f"the storages are past the limit of {MAX_TOTAL_ELEMENTS:,} elements in all")
    calls = []
    for place, call in enumerate(given.calls):
        op, args = call.op, call.args
        if call.declared:
            for name in (op, *args):
                checked_name(name)
            op = OwnName(op)
        else:
            args = ops.named(op).ordered(args)
        calls.append(Call(op, {k: read_argument(v, f"argument {k!r}", storages, place) for k, v in args.items()}))
    return Case(tuple(calls))


def read_argument(value: Any, where: str, storages: dict[str, Storage], call: int, depth: int = 0) -> Any:
    if isinstance(value, list):
        if depth == MAX_NESTING:
            raise UsageError(f"{where} is nested past the limit of {MAX_NESTING} lists")
        return tuple(read_argument(item, where, storages, call, depth + 1) for item in value)
    if not isinstance(value, dict):
        return read_number(value, int, where) if type(value) is int else value
    if "storage" in value:
        return _read_tensor(checked(value, _Tensor, where), where, storages)
    given = checked(value, _Tagged, where)
    if given.call is not None:
        if not 0 <= given.call < call:
            raise UsageError(f"{where} names call {given.call}, which is not an earlier one")
        return Result(given.call, within(given.output, MAX_ELEMENTS, f"'output' in {where}"))
    if given.dtype is not None:
        return named_dtype(given.dtype)
    return read_number(given.real, float, where) if given.whole is None else read_number(given.whole, int, where)


def _read_tensor(given: _Tensor, where: str, storages: dict[str, Storage]) -> Tensor:
    if (name := given.storage) not in storages:
        raise unknown("storage", name, storages)
    most = MAX_HUGE if storages[name].is_huge else MAX_ELEMENTS
    shape = bounded([within(extent, most, f"'shape' in {where}") for extent in given.shape], most)
    strides = dense_strides(shape) if given.strides is None else given.strides
    if len([within(stride, 2**40, f"'strides' in {where}") for stride in strides]) != len(shape):
        raise UsageError(f"{where} has {len(shape)} extents and {len(strides)} strides")
    tensor = Tensor(storages[name], shape, strides, within(given.offset, most, f"'offset' in {where}"))
    if tensor.end > tensor.storage.size:
        raise UsageError(
            f"the strides and offset of {where} reach outside its storage: "
            f"they need {tensor.end:,} elements, and {name!r} has {tensor.storage.size:,}"
        )
    return tensor
