"""Runs generated cases in this process, for tests of the oracle and for benchmarks/oracle.py."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from opsieve import Case
from opsieve.backends import eager
from opsieve.backends.buffers import DeviceBuffers
from opsieve.backends.kernel import Backend, collecting, implements
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference import disputes
from opsieve.reference.source import show_case

torch.set_num_threads(1)
TORCH = Backend(eager.kernels())


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    complaints: list = field(default_factory=list)  # (elements, index, text) of failures and unlisted disputes

    def smallest(self, count=3):
        return "\n".join(f"case {index}: {text}" for _, index, text in sorted(self.complaints)[:count])


def backend_of(op, function, **declaration):
    with collecting() as kernels:
        implements(op, **declaration)(function)
    return Backend(kernels)


def verdict_on(backend, op, *args, relaxed=False, **kwargs):
    return judge(Case.from_call(op, *args, **kwargs), backend, "relaxed" if relaxed else "strict")


def kills_torch(case):
    return disputes.kills_torch(case.calls[0])


def outputs_of(kernel, *calls):
    return kernel.run(calls, DeviceBuffers(kernel.arrays))


def kernel_for(backend, call, route=""):
    return backend.kernels[backend.offers.taking(call, route).number]


def fuzz(backend, op, cases, *, seed=0, size="mixed", relaxed=False, until_failure=False, grad=False):
    """Cases that kill torch need a worker process, so they are left to the command-line tests."""
    stream, tally = Stream(op, backend.contracts[op], size, seed, grad=grad), Tally()
    for index in range(cases):
        case = stream.case(index)
        if kills_torch(case):
            continue
        verdict = judge(case, backend, "relaxed" if relaxed else "strict")
        tally.counts.update({"cases": 1, verdict.outcome: 1, "disputed": verdict.disputed})
        tally.counts.update({"elements": verdict.elements, "unjudged": verdict.unjudged})
        if verdict.failure or verdict.unlisted:
            text = "\n  ".join([verdict.unlisted or verdict.failure.message, *show_case(case)])
            tally.complaints.append((case.elements, index, text[:1500]))
        if verdict.failure and until_failure:
            break
    return tally
