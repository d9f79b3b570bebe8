"""Turns a library's tables, whose keys are lists of ops, into a contract for each op."""

from collections.abc import Callable, Mapping
from typing import Any

from opsieve.backends.contract import Contract


class _Spellings(dict[str, str]):
    """Those of the ops that share a contract. A chain may go on to any other op."""

    def __init__(self, offered: Mapping[str, str]) -> None:
        self._offered = offered

    def __missing__(self, op: str) -> str:
        return self._offered[op]


def limits_of(op: str, absent: str, absent_in: Mapping[str, str], takes: Mapping[str, Mapping[str, Any]]) -> Any:
    """As keywords for `Contract.taking`. `absent` has the keywords that every op lacks."""
    lacked = " ".join([absent, *(keywords for some, keywords in absent_in.items() if op in some.split())])
    limits = {key: value for some, each in takes.items() if op in some.split() for key, value in each.items()}
    return {"absent": frozenset(lacked.split()), **limits}


def by_contract(
    offered: Mapping[str, str], contract: Callable[[str], Contract]
) -> Mapping[Contract, Mapping[str, str]]:
    """A `Route` has one contract, so the ops are shared out among several."""
    groups: dict[Contract, _Spellings] = {}
    for op, spelling in offered.items():
        groups.setdefault(contract(op), _Spellings(offered))[op] = spelling
    return groups
