"""The `ops` command. It reads the built-in ops from a file, since importing them takes a second."""

import json
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import click

from opsieve.cli import printing
from opsieve.defaults import COMPILERS

LISTING = Path(__file__).with_name("ops.jsonl")  # written by `python -m docs.generate`


def described() -> list[dict[str, Any]]:
    from opsieve.backends import compilers
    from opsieve.reference import ops

    return [
        {
            "name": name,
            "aten": list(op.aten),
            "dtypes": [dtype.name for dtype in op.dtypes],
            "dtypes_on_request": [dtype.name for dtype in op.every_dtype if dtype not in op.dtypes],
            "backends": ["opencl"] * op.is_built_in
            + ["torch"] * op.is_in_torch
            + [compiler for compiler in COMPILERS if op.is_built_in and name in compilers.named(compiler).OFFERED],
            "signature": op.usage,
            "dtypes_in_words": op.dtypes_in_words,
        }
        for name, op in sorted((op.name, op) for op in ops.every_op())
    ]


def show(as_json: bool) -> None:
    if entry_points(group="opsieve.ops"):
        from opsieve.reference.ops import load_plugins

        load_plugins()
        listed = described()
    else:
        listed = list(map(json.loads, LISTING.read_text("utf-8").splitlines()))
    if as_json:
        click.echo(json.dumps(listed, indent=2))
    else:
        rows = ([op["signature"], op["dtypes_in_words"], ", ".join(op["backends"])] for op in listed)
        printing.table(["op", "dtypes", "backends"], rows)
