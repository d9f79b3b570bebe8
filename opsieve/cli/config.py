"""`[tool.opsieve]` in the nearest pyproject.toml."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from opsieve.backends.loading import is_file
from opsieve.corpus.fields import Fields, checked
from opsieve.errors import UsageError


@dataclass(frozen=True)
class Config:
    backends: tuple[str, ...] = ()
    corpus: Path = Path("opsieve-corpus")


def read_config() -> Config:
    folder = next((f for f in (Path.cwd(), *Path.cwd().parents) if (f / "pyproject.toml").is_file()), None)
    if folder is None:
        return Config()
    path = folder / "pyproject.toml"
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if "opsieve" not in text:  # someone else's file is not ours to complain about
            return Config()
        table = checked(tomllib.loads(text).get("tool", {}), dict, "[tool]").get("opsieve", {})
        fields = Fields(table, "[tool.opsieve]", "backend", "corpus")
        named = fields.get("backend", default=[])
        backends = [checked(item, str, "each backend") for item in (named if isinstance(named, list) else [named])]
        corpus = fields.get("corpus", str, None)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    return Config(
        tuple(os.path.relpath(folder / backend) if is_file(backend) else backend for backend in backends),
        Path(os.path.relpath(folder / corpus)) if corpus else Config.corpus,
    )
