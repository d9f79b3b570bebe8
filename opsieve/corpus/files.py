"""Reads and writes case files. A write is whole or not at all."""

import json
import os
import uuid
from pathlib import Path
from typing import Any, BinaryIO

from opsieve.case import Case
from opsieve.corpus.entry import Entry
from opsieve.corpus.format import read_entry, write_entry
from opsieve.errors import UsageError

MAX_BYTES = 64 * 2**20
_WIDTH = 100


def load(path: Path) -> Entry:
    try:
        return read_entry(parse(path))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parse(path: Path) -> Any:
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


def save(entry: Entry, path: Path, replace: bool = True) -> bool:
    text = _pretty(write_entry(entry), "") + "\n"
    if len(text) > MAX_BYTES:
        raise UsageError(f"cannot write {path}: the case is past the limit of {MAX_BYTES // 2**20} MiB")
    return write_atomically(path, text.encode(), replace)


def save_case(case: Case, path: str | os.PathLike[str]) -> None:
    entry = Entry(case)
    read_entry(write_entry(entry))  # refuse now what would not open later
    save(entry, Path(path))


def write_atomically(path: Path, data: bytes, replace: bool = True) -> bool:
    """Without `replace`, it gives False if the file is there."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
            return True
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            if _written_unnamed(data, temporary if replace else path):
                if not replace:
                    return True
            elif not replace and path.exists():
                return False
            else:
                with temporary.open("xb") as file:
                    _write_through(file, data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except FileExistsError as error:
        if replace or not path.exists():
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        return False
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return True


def _written_unnamed(data: bytes, path: Path) -> bool:
    """Names the file only once it is whole, so that a kill leaves nothing. False where the system cannot."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        return False
    with os.fdopen(descriptor, "wb") as file:
        _write_through(file, data)
        try:
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)  # with a dir_fd, links are followed
        except FileExistsError:
            raise
        except OSError:
            return False
    return True


def _write_through(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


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
