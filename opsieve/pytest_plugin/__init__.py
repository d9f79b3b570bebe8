"""Makes each case file in a corpus folder a test. Every pytest run loads this, so it imports the rest late."""

from pathlib import Path

import pytest

_CORPORA = pytest.StashKey[list[Path]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opsieve")
    group.addoption("--opsieve-corpus", action="append", default=[], metavar="DIR", help="replay this folder's cases")
    group.addoption("--opsieve-backend", action="append", default=[], metavar="B", help="replay cases on this backend")


def pytest_configure(config: pytest.Config) -> None:
    for folder in config.getoption("opsieve_corpus"):
        if not Path(folder).is_dir():
            raise pytest.UsageError(f"--opsieve-corpus: {folder} is not a folder")
        config.args.append(str(Path(folder).resolve()))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".json" or file_path.name.startswith("."):
        return None
    from opsieve.config import DEFAULT_CORPUS

    folders = file_path.resolve().parents
    if not any(folder.name == DEFAULT_CORPUS or folder in _corpora(parent.config) for folder in folders):
        return None
    from opsieve.pytest_plugin.cases import CaseFile

    return CaseFile.from_parent(parent, path=file_path)


def _corpora(config: pytest.Config) -> list[Path]:
    from opsieve.config import read_config
    from opsieve.errors import UsageError

    if _CORPORA not in config.stash:
        try:
            folders = [read_config(config.rootpath).corpus, *map(Path, config.getoption("opsieve_corpus"))]
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        config.stash[_CORPORA] = [folder.resolve() for folder in folders]
    return config.stash[_CORPORA]
