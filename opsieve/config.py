"""`[tool.opsieve]` in the nearest pyproject.toml. It imports little, since the pytest plugin reads it."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsieve.encoding import decoded
from opsieve.errors import UsageError, unknown

DEFAULT_CORPUS = "opsieve-corpus"

_TEXT, _NUMBER, _FLAG = "a string", "a whole number", "true or false"
_TEXTS, _AMOUNT = "a string or a list of them", "a number or a string"
_KEYS = {
    **dict.fromkeys(("backend", "op", "dtype"), _TEXTS),
    **dict.fromkeys(("corpus", "size", "limits", "accuracy", "fail-on"), _TEXT),
    **dict.fromkeys(("cases", "seed", "jobs", "chain"), _NUMBER),
    **dict.fromkeys(("time", "timeout", "minimize", "memory"), _AMOUNT),
    **dict.fromkeys(("invalid", "sanitize"), _FLAG),
}
_TYPES = {_TEXT: (str,), _NUMBER: (int,), _FLAG: (bool,), _TEXTS: (str,), _AMOUNT: (int, float, str)}


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    backends: tuple[str, ...] = ()
    corpus: Path = Path(DEFAULT_CORPUS)
    options: Mapping[str, Any] = field(default_factory=dict)  # the other keys, which are the flags of `fuzz`


def read_config(start: Path | None = None) -> Config:
    start = start or Path.cwd()
    folder = next((f for f in (start, *start.parents) if (f / "pyproject.toml").is_file()), None)
    if folder is None:
        return Config()
    path = folder / "pyproject.toml"
    try:
        text = decoded(path.read_bytes())
        # Someone else's file is not ours to complain about.
        options = _checked(tomllib.loads(text).get("tool", {})) if "opsieve" in text else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    named, corpus = options.pop("backend", []), options.pop("corpus", "")
    backends = (os.path.relpath(folder / name) if name.endswith(".py") or "/" in name else name for name in named)
    return Config(path, tuple(backends), Path(os.path.relpath(folder / corpus)) if corpus else Config.corpus, options)


def _checked(tools: Any) -> dict[str, Any]:
    table = tools.get("opsieve", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise UsageError("[tool.opsieve] must be a table")
    options = {}
    for key, value in table.items():
        if key not in _KEYS:
            raise unknown("key in [tool.opsieve]:", key, _KEYS)
        items = value if _KEYS[key] == _TEXTS and isinstance(value, list) else [value]
        if any(type(item) not in _TYPES[_KEYS[key]] for item in items):
            raise UsageError(f"{key!r} in [tool.opsieve] must be {_KEYS[key]}")
        options[key] = items if _KEYS[key] == _TEXTS else value
    return options
