"""What a fuzzing run is asked to do, and the cases that this comes to."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opsieve.backends.contract import Contract
from opsieve.case import Call, DType
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.generate.stream import Stream
from opsieve.reference import ops

_GROUP, _CHAIN_GROUP = 48, 8  # cases that share a compile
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
    like: Sequence[Call] = ()  # a model's calls, to draw at and around
    detailed: bool = False  # whether to gather what only the reports for people show
    has_default_jobs: bool = False  # whether `jobs` is only the number of this machine's cores

    def streams(self, offered: Mapping[str, Sequence[Contract]]) -> Iterator[Stream]:
        """For the wanted ops that a backend offers in the wanted dtypes."""
        wanted, shared = frozenset(self.dtypes), dict[Contract, Contract]()
        pool: dict[str, list[Contract]] = {}
        for op in map(ops.named, self.ops or offered):
            cut = (c.asked_for(wanted) if wanted else c for c in offered.get(op.name, ()))
            # Equal contracts become one object, which keeps a pickled pool small.
            contracts = [shared.setdefault(each, each) for each in cut if each.takes.suits(op)]
            if self.like and not op.is_built_in:  # no call of it was recorded, but the model's lengths are known
                contracts = [
                    each.taking(tiles=tuple(sorted({*each.takes.tiles, *self._lengths}))) for each in contracts
                ]
            if contracts and self.has_calls_of(op.name) and not (op.in_place_of and self.size == "huge"):
                pool[op.name] = contracts
        for name, contracts in pool.items():
            like = [call for call in self.like if call.op == name and ops.named(name).is_built_in]
            yield Stream(
                name,
                contracts,
                self.size,
                self.seed,
                invalid=self.settings.invalid,
                group=self._group(contracts),
                chain=self.chain,
                pool=pool if self.chain > 1 else {},
                grad=self.settings.grad,
                like=like,
                aims=self.chain == 1 and not like,
            )

    def has_calls_of(self, op: str) -> bool:
        return not self.like or not ops.named(op).is_built_in or any(call.op == op for call in self.like)

    @property
    def _lengths(self) -> set[int]:
        return {extent for call in self.like for tensor in call.tensors for extent in tensor.shape if extent >= 16}

    def _group(self, contracts: Sequence[Contract]) -> int:
        """A short run has small compile groups, so that it still tries several forms."""
        if not contracts[0].called.route or contracts[0].called.is_eager or self.size == "huge":
            return 1
        most = _GROUP if self.chain == 1 else _CHAIN_GROUP
        return max(min(self.cases // 10, most), 1) if self.cases else most

    def span(self, stream: Stream, place: int) -> tuple[int, float]:
        """This shard's first index and its end. Shares turn with the stream's place, so that odd ones even out."""
        count = self.shard[1]
        share = (self.shard[0] - 1 + place) % count
        if not self.cases:
            return stream.compile_group(share * _SHARD_SPAN).start, math.inf
        groups = math.ceil(self.cases / stream.group)
        start, end = (groups * edge // count * stream.group for edge in (share, share + 1))
        return start, min(end, self.cases)
