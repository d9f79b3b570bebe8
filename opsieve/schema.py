"""Checks what was read from a JSON or TOML file against its types."""

import re
from typing import Any, TypeVar

import msgspec

from opsieve.errors import UsageError, unknown

T = TypeVar("T")


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An object in a file. An unknown key is an error, so that a typo is caught and a rewrite drops nothing."""


def checked(value: Any, kind: type[T], where: str, strict: bool = False) -> T:
    """Unless `strict`, 2.0 passes for 2, since some tools write it so. A key whose value is null counts as absent."""
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if item is not None}
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).replace("`", "'").partition(" - at '$")
        place = f"'{path.lstrip('.')} in {where}" if path else where
        if key := re.fullmatch(r"Object contains unknown field '(.*)'", problem, re.DOTALL):
            kinds = Record.__subclasses__() if path else [kind]
            known = {field.encode_name for each in kinds for field in msgspec.structs.fields(each)}  # type: ignore[arg-type]
            raise unknown(f"key in {place}:", key[1], known) from None
        raise UsageError(f"{place}: {problem[0].lower()}{problem[1:]}") from None


def within(count: int, most: int, what: str) -> int:
    if not 0 <= count <= most:
        raise UsageError(f"{what} is {'negative' if count < 0 else f'past the limit of {most:,}'}")
    return count
