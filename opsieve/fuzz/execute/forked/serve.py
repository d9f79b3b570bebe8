"""The judge's process: draws the cases that it is asked for, has the backend's process run them, and judges them."""

import contextlib
import os
import pickle
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from opsieve.backends.contract import Contract
from opsieve.errors import UsageError
from opsieve.fuzz.execute import memory
from opsieve.fuzz.execute.forked.host import HostEnded, RemoteRunner
from opsieve.fuzz.execute.forked.link import Link
from opsieve.fuzz.execute.heartbeat import Heartbeat
from opsieve.fuzz.execute.judging import progress_on
from opsieve.fuzz.judge.verdict import Side
from opsieve.reference.op import OPS

_TRIMMED_EVERY = 5.0  # seconds


class Hello(NamedTuple):
    contracts: dict[str, list[Contract]]
    device: str
    declared_ops: bytes
    sources: Mapping[str, str]


def declare_ops(backend: str, pickled: bytes) -> None:
    try:
        OPS.update(pickle.loads(pickled))
    except Exception as error:
        raise UsageError(f"the ops that {backend} declares cannot be loaded: {error!r}") from None


def serve(connection_descriptor: int, heartbeat_descriptor: int, link_descriptor: int) -> None:
    with contextlib.suppress(HostEnded):
        _serve(Connection(connection_descriptor), Heartbeat(heartbeat_descriptor), Link(link_descriptor))


def _serve(connection: Connection, heartbeat: Heartbeat, link: Link) -> None:
    np.seterr(all="ignore")
    memory.keep_freed()
    start = connection.recv()
    os.chdir(start.folder or ".")
    try:
        heartbeat.enter(Side.LOADING)
        runner = RemoteRunner(link, start, heartbeat)
        heartbeat.enter(Side.REFERENCE)
        loaded = runner.loaded
        declare_ops(start.backend, loaded.declared_ops)
        connection.send(Hello(runner.offers.contracts, loaded.device, loaded.declared_ops, loaded.sources))
    except UsageError as error:
        connection.send(error)
        return

    trimmed = time.monotonic()
    while True:
        if callable(message := connection.recv()):
            heartbeat.enter(Side.LOADING)
            connection.send(runner.exchange(message))
            continue
        request, options = message
        for progress in progress_on(request, options, runner, heartbeat):
            connection.send(progress)
        if time.monotonic() > trimmed + _TRIMMED_EVERY:
            memory.trim()
            trimmed = time.monotonic()
