"""Strict reading of JSON objects, with errors that name the place."""

from typing import Any

from opsieve.errors import UsageError, unknown

_NAMES = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}
_REQUIRED = object()


def checked(value: Any, kind: type, where: str) -> Any:
    if kind is int and type(value) is float and value.is_integer():  # some tools write 2 as 2.0
        return int(value)
    if kind is not object and type(value) is not kind:
        raise UsageError(f"{where} must be {_NAMES[kind]}")
    return value


class Fields:
    """An object that may have only the given keys, so that a typo is caught and a rewrite drops nothing."""

    def __init__(self, value: Any, where: str, *keys: str) -> None:
        self._object, self.where = checked(value, dict, where), where
        for key in self._object:
            if key not in keys:
                raise unknown(f"key in {where}:", key, keys)

    def __contains__(self, key: str) -> bool:
        return self._object.get(key) is not None

    def get(self, key: str, kind: type = object, default: Any = _REQUIRED) -> Any:
        if key in self:
            return checked(self._object[key], kind, f"{key!r} in {self.where}")
        if default is _REQUIRED:
            raise UsageError(f"{self.where} lacks {key!r}")
        return default

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(checked(item, str, f"each of {key!r}") for item in self.get(key, list, []))

    def count(self, key: str, most: int, default: Any = _REQUIRED) -> int:
        return self._count(self.get(key, int, default), key, most)

    def counts(self, key: str, most: int) -> tuple[int, ...]:
        return tuple(
            self._count(checked(n, int, f"each of {key!r} in {self.where}"), key, most) for n in self.get(key, list)
        )

    def _count(self, value: int, key: str, most: int) -> int:
        if not 0 <= value <= most:
            raise UsageError(f"{key!r} in {self.where} is {'negative' if value < 0 else f'past the limit of {most:,}'}")
        return value
