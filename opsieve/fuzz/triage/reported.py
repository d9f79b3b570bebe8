"""A finding as a run reports it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from opsieve.backends.contract import Contract
from opsieve.backends.loading import label
from opsieve.corpus.causes import Severity, Trait
from opsieve.corpus.entry import Acceptance
from opsieve.corpus.store import Stored
from opsieve.fuzz.execute.executor import Executor
from opsieve.fuzz.judge.verdict import Failure
from opsieve.fuzz.triage.acceptance import objection
from opsieve.fuzz.triage.causes import Symptom
from opsieve.reference import ops


@dataclass(frozen=True)
class Reported:
    """A stored case that fails on a backend."""

    stored: Stored
    backend: str
    failure: Failure
    script: str = ""  # its reproducer, if a report is to show that
    remarks: tuple[str, ...] = ()  # about the kernel
    stored_severity: Severity | None = None  # where the failure is told from the file, and was not seen

    @classmethod
    def on(cls, executor: Executor, stored: Stored, failure: Failure) -> Self:
        """With remarks on the kernel's own defaults that the failing call relied on."""
        call = stored.entry.case.calls[failure.call]
        own = own_defaults(call.op, executor.contracts.get(call.op, ()))
        return cls(stored, executor.backend, failure, remarks=tuple(own[key] for key in own if key not in call.args))

    @property
    def key(self) -> tuple[str, str]:
        return self.backend, self.stored.id

    @property
    def op(self) -> str:
        return self.stored.entry.case.calls[self.failure.call].op

    @property
    def kind(self) -> str:
        """One run cannot tell that a wrong value comes and goes, but the finding knows."""
        finding = self.stored.entry.finding
        is_flaky = finding and Trait.FLAKY in finding.cause.needs and finding.cause.signature == self.failure.signature
        return finding.cause.kind if finding and is_flaky else self.failure.kind

    @cached_property
    def symptom(self) -> Symptom:
        return Symptom(self.stored.entry.case, replace(self.failure, kind=self.kind))

    @property
    def severity(self) -> Severity:
        return self.stored_severity or self.symptom.severity

    @property
    def objection(self) -> str:
        """Why the case's acceptance on this backend does not cover the failure, if it has one."""
        acceptance = self.stored.entry.accepted.get(label(self.backend))
        return objection(acceptance, self.symptom, self.severity) if acceptance else ""

    @cached_property
    def acceptance(self) -> Acceptance | None:
        return None if self.objection else self.stored.entry.accepted.get(label(self.backend))


def own_defaults(op: str, contracts: Sequence[Contract]) -> dict[str, str]:
    """By keyword, a remark for each default of these kernels that is not the op's."""
    whose = "torch's" if ops.named(op).is_built_in else "the reference's"
    return {
        name: f"the kernel's default for {name} is {own!r}, and {whose} is {ops.named(op).defaults[name]!r}"
        for contract in contracts
        for name, own in contract.called.defaults
    }
