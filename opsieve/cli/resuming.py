"""Finds the checkpoint that `--resume` means, and takes from it the flags that were left out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from opsieve.backends import sources
from opsieve.backends.loading import is_built_in, label
from opsieve.cli import printing
from opsieve.config import read_config
from opsieve.errors import UsageError
from opsieve.fuzz.campaign.checkpoint import Checkpoint

# These decide the cases and their verdicts, so they cannot change in the middle of a run.
_FIXED = (
    *("backends", "op", "dtype", "cases", "seed", "size", "chain", "limits", "accuracy", "invalid", "sanitize"),
    *("grad", "shard", "like"),
)
_FREE = ("time", "timeout", "minimize", "fail_on")


def recorded(flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {**flags, "backends": [label(backend) for backend in flags["backends"]]}
    return {name: list(values[name]) if isinstance(values[name], tuple) else values[name] for name in (*_FIXED, *_FREE)}


def take_up(corpus: Path, flags: dict[str, Any]) -> Checkpoint | None:
    """The latest stopped run that agrees with the flags given. Its other flags are put in `flags`."""
    context, own = click.get_current_context(), recorded(flags)
    given = {name for name in own if context.get_parameter_source(name) != ParameterSource.DEFAULT}
    refusals = []
    for checkpoint in Checkpoint.stored(corpus):
        if not checkpoint.claim():
            continue
        saved = checkpoint.flags
        if clash := next((name for name in _FIXED if name in given and own[name] != saved.get(name)), None):
            refusals.append(f"--{clash.removesuffix('s') if clash == 'backends' else clash} was {saved.get(clash)}")
            checkpoint.release()
            continue
        for parameter in context.command.params:
            if (name := str(parameter.name)) in own.keys() - given and saved.get(name) is not None:
                try:
                    flags[name] = parameter.type_cast_value(context, saved[name])
                except (click.BadParameter, TypeError) as error:
                    raise UsageError(f"the checkpoint in {corpus} has a bad {name!r}: {error}") from None
        if "backends" not in given:
            flags["backends"] = [_trusted(backend) for backend in flags["backends"]]
        if changed := sources.changed(checkpoint.sources):
            printing.say(f"{changed[0]} has changed since the run stopped, so that run starts from the beginning")
            checkpoint.discard()
            return None
        printing.say(f"Resuming after {checkpoint.seconds:.0f} s")
        return checkpoint
    if refusals:
        raise UsageError(f"the stopped run in {corpus} is another: its {refusals[0]}; drop that flag, or --resume")
    printing.say(f"No run is stopped in {corpus}, so this one starts from the beginning")
    return None


def _trusted(backend: str) -> str:
    """Like a case file, a checkpoint is data: it never names code to import."""
    named = [backend] if is_built_in(backend) else [spec for spec in read_config().backends if label(spec) == backend]
    if not named:
        raise UsageError(f"the stopped run was on {backend}, which a checkpoint alone does not import; pass --backend")
    return named[0]
