"""What a fuzzing run is asked to do, and the cases that this comes to."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opsieve.backends.scope import Scope
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.generate import Stream
from opsieve.reference import ops
from opsieve.reference.dtypes import DType

_FAMILY, _CHAIN_FAMILY = 48, 8  # cases that share a compile
_SHARD_SPAN = 2**40  # indices, for each shard of a run that only time bounds


@dataclass(frozen=True)
class Plan:
    backends: Sequence[str]
    corpus: Path
    seed: int
    ops: Sequence[str] = ()  # empty for all that each backend offers
    dtypes: Sequence[DType] = ()
    cases: int | None = None  # per op and backend
    seconds: float | None = None
    jobs: int = 1
    size: str = "mixed"
    timeout: float = DEFAULT_TIMEOUT
    settings: Settings = Settings()
    minimize: float = 0  # seconds for minimizing one case; zero for the default
    memory: int = 0  # bytes for all jobs together; zero for the default
    chain: int = 1
    shard: tuple[int, int] = (1, 1)  # which, of how many
    fail_on: Severity = Severity.INEXACT
    detailed: bool = False  # whether to gather what only the reports for people show

    def streams(self, offered: Mapping[str, Sequence[Scope]]) -> Iterator[Stream]:
        """For the wanted ops that a backend offers in the wanted dtypes."""
        wanted, shared = frozenset(self.dtypes), dict[Scope, Scope]()
        pool: dict[str, list[Scope]] = {}
        for op in map(ops.named, self.ops or offered):
            scopes = [
                replace(scope, dtypes=scope.dtypes & (wanted or scope.dtypes)) for scope in offered.get(op.name, ())
            ]
            # Equal scopes become one object, which keeps a pickled pool small.
            scopes = [shared.setdefault(scope, scope) for scope in scopes if not scope.dtypes.isdisjoint(op.dtypes)]
            if scopes and not (op.in_place_of and self.size == "huge"):
                pool[op.name] = scopes
        for name, scopes in pool.items():
            chains = (self.chain, pool) if self.chain > 1 else (1, {})
            yield Stream(name, scopes, self.size, self.seed, self.settings.invalid, self._family(scopes), *chains)

    def _family(self, scopes: Sequence[Scope]) -> int:
        """A short run has small families, so that it still tries several forms."""
        if not scopes[0].route or self.size == "huge":
            return 1
        most = _FAMILY if self.chain == 1 else _CHAIN_FAMILY
        return max(min(self.cases // 10, most), 1) if self.cases else most

    def span(self, stream: Stream, place: int) -> tuple[int, float]:
        """This shard's first index and its end. Shares turn with the stream's place, so that odd ones even out."""
        count = self.shard[1]
        share = (self.shard[0] - 1 + place) % count
        if not self.cases:
            return stream.kin(share * _SHARD_SPAN).start, math.inf
        families = math.ceil(self.cases / stream.family)
        start, end = (families * edge // count * stream.family for edge in (share, share + 1))
        return start, min(end, self.cases)
