"""`[tool.opsieve]` in the nearest pyproject.toml. It imports little, since the pytest plugin reads it."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsieve.errors import UsageError
from opsieve.schema import Record, checked

DEFAULT_CORPUS = "opsieve-corpus"


class _Table(Record, rename="kebab"):
    """`backend` and `corpus`, and defaults for the flags of `fuzz`."""

    backend: str | list[str] = []  # noqa: RUF012 - msgspec copies it
    op: str | list[str] | None = None
    dtype: str | list[str] | None = None
    corpus: str = ""
    size: str | None = None
    limits: str | None = None
    accuracy: str | None = None
    fail_on: str | None = None
    cases: int | None = None
    seed: int | None = None
    jobs: int | None = None
    chain: int | None = None
    time: float | str | None = None
    timeout: float | str | None = None
    minimize: float | str | None = None
    memory: int | float | str | None = None
    invalid: bool | None = None
    sanitize: bool | None = None
    grad: bool | None = None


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
        text = path.read_text("utf-8-sig")
        # Someone else's file is not ours to complain about.
        options = _options(tomllib.loads(text).get("tool", {})) if "opsieve" in text else {}
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: {error}") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    named, corpus = options.pop("backend", []), options.pop("corpus", "")
    backends = (os.path.relpath(folder / name) if name.endswith(".py") or "/" in name else name for name in named)
    return Config(path, tuple(backends), Path(os.path.relpath(folder / corpus)) if corpus else Config.corpus, options)


def _options(tools: Any) -> dict[str, Any]:
    table = tools.get("opsieve", {}) if isinstance(tools, dict) else tools
    checked(table, _Table, "[tool.opsieve]", strict=True)
    return {key: [v] if key in ("backend", "op", "dtype") and isinstance(v, str) else v for key, v in table.items()}
