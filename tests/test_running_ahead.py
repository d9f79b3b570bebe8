"""The backend runs ahead of the judge, and each case still gets its own verdict."""

import pytest

from opsieve.corpus.entry import Settings
from opsieve.fuzz.execute.executor import Deadline, Request
from opsieve.fuzz.execute.forked.fork_server import shared_fork_server
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.generate.stream import Stream


def failures(here, backend, cases, size="small", timeout=30):
    """Gives the input of each case, and the kind of each failure by the number of its case."""
    worker = Worker(shared_fork_server(), backend, timeout, Deadline(), folder=str(here.folder))
    worker.start()
    try:
        ((op, contracts),) = worker.contracts.items()
        stream = Stream(op, contracts, size, seed=1)
        told = list(worker.run(Request(stream, range(cases), Settings())))
    finally:
        worker.stop()
    assert sum(progress.passed + bool(progress.verdict) for progress in told) == cases
    inputs = [stream.case(index).tensors[0] for index in range(cases)]
    return inputs, {each.index: each.verdict.failure.kind for each in told if each.verdict and each.verdict.failure}


@pytest.mark.parametrize(
    ("ending", "kind", "timeout"), [("os._exit(3)", "crash", 30), ("time.sleep(99)", "timeout", 2)]
)
def test_end_of_a_later_case_is_not_blamed_on_one_that_is_being_run_again(here, ending, kind, timeout):
    """A wrong answer on OpenCL is run again under every trial, by which time the backend has gone on."""
    backend = here.backend(f"""
        @opsieve.implements("clone", arrays="opencl", dtypes=["int32"], empty=False, between=(1, 9))
        def clone(x):
            if x.ndim == 5: {ending}
            return opsieve.opencl.upload(np.array(x.numpy() * (x.ndim != 2), order="C"))
    """)
    inputs, kinds = failures(here, backend, 40, timeout=timeout)
    assert kinds == {index: {2: "value", 5: kind}[x.ndim] for index, x in enumerate(inputs) if x.ndim in (2, 5)}
    assert set(kinds.values()) == {"value", kind}


def test_death_that_does_not_happen_again_is_still_told(here):
    backend = here.kernel("""
        with open("calls", "ab", buffering=0) as calls:
            calls.write(b"x")
            if calls.tell() == 30: os._exit(3)
    """)
    assert failures(here, backend, 60)[1] == {29: "crash"}


def test_backend_meets_small_and_large_cases_once_each_and_in_order(here):
    inputs, kinds = failures(here, here.kernel("print(x.shape, file=open('shapes', 'a'))"), 150, "mixed")
    assert not kinds and max(x.size for x in inputs) > 2**12
    assert (here.folder / "shapes").read_text().splitlines() == [str(x.shape) for x in inputs]
