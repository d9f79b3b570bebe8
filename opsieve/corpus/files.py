"""Reads and writes case files. A write is whole or not at all."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from opsieve.corpus.entry import Entry
from opsieve.corpus.format import read_entry, write_entry
from opsieve.errors import UsageError
from opsieve.reference.case import Case

MAX_BYTES = 64 * 2**20
_WIDTH = 100


def load(path: Path) -> Entry:
    try:
        return read_entry(_parse(path))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _parse(path: Path) -> Any:
    try:
        if not path.is_file():
            raise UsageError("not a file" if path.exists() else "no such file")
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"the file is past the limit of {MAX_BYTES // 2**20} MiB")
        # From bytes, json itself recognises UTF-16 and a byte-order mark.
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None
    except RecursionError:
        raise UsageError("the JSON is nested past any limit") from None
    except UnicodeDecodeError:
        raise UsageError("not UTF-8 or UTF-16 text") from None
    except json.JSONDecodeError as error:
        cut_short = error.msg.startswith("Unterminated") or "\n" not in error.doc[error.pos :].rstrip()
        problem = "truncated or not JSON" if cut_short else "not valid JSON"
        raise UsageError(f"{problem}: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except UsageError:
        raise
    except ValueError:
        raise UsageError("a number has too many digits") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if key in seen:
            raise UsageError(f"the key {key!r} appears twice in one object")
        seen[key] = value
    return seen


def save(entry: Entry, path: Path) -> None:
    text = _pretty(write_entry(entry), "") + "\n"
    if len(text) > MAX_BYTES:
        raise UsageError(f"cannot write {path}: the case is past the limit of {MAX_BYTES // 2**20} MiB")
    write_atomically(path, text.encode())


def save_case(case: Case, path: str | os.PathLike[str]) -> None:
    entry = Entry(case)
    read_entry(write_entry(entry))  # refuse now what would not open later
    save(entry, Path(path))


def write_atomically(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _pretty(value: Any, indent: str, used: int = 0) -> str:
    """JSON with short things on one line and long lists wrapped, so that a change is a small diff."""
    flat, inner = json.dumps(value), indent + "  "
    if len(flat) + used <= _WIDTH or not isinstance(value, dict | list):
        return flat
    if isinstance(value, dict):
        heads = {f"{inner}{json.dumps(key)}: ": item for key, item in value.items()}
        return (
            "{\n" + ",\n".join(head + _pretty(item, inner, len(head)) for head, item in heads.items()) + f"\n{indent}}}"
        )
    items = [_pretty(item, inner, len(inner)) for item in value]
    per_line = 8 if max(map(len, items), default=0) < 25 else 1
    lines = (inner + ", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line))
    return "[\n" + ",\n".join(lines) + f"\n{indent}]"
