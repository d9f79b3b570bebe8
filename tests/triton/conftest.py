import pytest

from opsieve.backends import triton


@pytest.fixture(autouse=True)
def kernels_of_its_own(monkeypatch):
    """So that other tests in this process do not count as having Triton kernels."""
    monkeypatch.setattr(triton, "_users", set())
    with triton.supported():
        pass
