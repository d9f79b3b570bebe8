"""A route as source text that needs the compiler and not opsieve, copied from the adapter's own modules."""

import ast
import functools
import importlib.util
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from opsieve.backends.compilers.program import Program, tupled
from opsieve.backends.compilers.route import Route
from opsieve.backends.limits import PROFILES

_STAND_IN = "_alone"  # a module with this suffix takes the place of one that needs opsieve


def standalone(route: Route, program: Program, limits: str | None, sanitize: bool) -> str:
    """Defines `program`, and `compiled(program, inputs)`, which gives a function from inputs to outputs."""
    copied: dict[str, None] = {}
    _copy(tupled.__module__, tupled.__name__, copied)
    for name in _names(ast.parse(program.source)):
        _copy(program.dialect.module, name, copied)
    lines = [program.source, "", "def compiled(program, inputs):"]
    for place, (stage, step) in enumerate(route.steps):
        if route.is_declared:  # the script loads the user's file
            lines.append('    made = kernels["compiler"](program, inputs)')
            break
        function, keywords = (step.func, step.keywords) if isinstance(step, functools.partial) else (step, {})
        _copy(function.__module__, function.__name__, copied)
        arguments = ["made" if place else "program, inputs", *(f"{k}={v!r}" for k, v in keywords.items())]
        lines.append(f"    made = {function.__name__}({', '.join(arguments)})  # {stage}")
    if limits and "LIMITS = None" in copied:
        lines.insert(0, f"LIMITS = {astuple(PROFILES[limits])}\n")
    if sanitize and "SANITIZE = False" in copied:
        lines.insert(0, "SANITIZE = True\n")
    imports = sorted(text for text in copied if text.startswith(("import ", "from ")))
    definitions = [text for text in copied if text not in imports]
    return "\n\n".join(["\n".join(imports), *definitions, "\n".join([*lines, "    return made\n"])])


def _copy(module: str, name: str, copied: dict[str, None], within: tuple[ast.stmt, ...] = ()) -> None:
    """Adds the statement that binds the name, after those that it needs."""
    lines, bindings = _read(module)
    for statement, alias in bindings.get(name, ()):
        if statement in within:
            continue
        if isinstance(statement, ast.ImportFrom) and alias and (statement.module or "").startswith("opsieve"):
            _copy(str(statement.module), alias.name, copied, within)
        elif alias:
            home = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
            copied[f"{home}import {ast.unparse(alias)}"] = None
        else:
            for used in _names(statement):
                _copy(module, used, copied, (*within, statement))
            first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
            copied["\n".join(lines[first - 1 : statement.end_lineno])] = None


@functools.cache
def _read(module: str) -> tuple[list[str], dict[str, list[tuple[ast.stmt, ast.alias | None]]]]:
    spec = importlib.util.find_spec(module + _STAND_IN) or importlib.util.find_spec(module)
    assert spec and spec.origin
    text = Path(spec.origin).read_text("utf-8")
    bindings: dict[str, list[tuple[ast.stmt, ast.alias | None]]] = {}
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                bindings.setdefault(alias.asname or alias.name.partition(".")[0], []).append((statement, alias))
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            bindings[statement.name] = [(statement, None)]
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                bindings |= {name: [(statement, None)] for name in _names(target)}
    return text.splitlines(), bindings


def _names(node: ast.AST) -> Iterator[str]:
    """Outside annotations, which a reproducer does not evaluate."""
    if isinstance(node, ast.Name):
        yield node.id
    for part, value in ast.iter_fields(node):
        for child in () if part in ("annotation", "returns") else value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _names(child)
