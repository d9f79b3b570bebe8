"""The `fuzz` command."""

import contextlib
import gc
import importlib
import math
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from opsieve import reports
from opsieve.backends.loading import check, is_built_in, mentions_torch
from opsieve.cli import printing, resuming, terminal
from opsieve.config import read_config
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Settings
from opsieve.corpus.recorded import read_calls
from opsieve.defaults import DEFAULT_CASES, HUGE_CASES, MAX_JOBS, MAX_SHARDS
from opsieve.errors import UsageError
from opsieve.fuzz.campaign.checkpoint import Checkpoint
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.campaign.run import MOST_LINES, Campaign
from opsieve.fuzz.execute.executor import ExecutorFactory
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.reference import ops
from opsieve.reference.op import named_dtype
from opsieve.reports.repro import with_script


def _shard(text: object) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise UsageError(
            f"{text!r} is not a shard: write i/n, such as 2/4, with i from 1 to n and n up to {MAX_SHARDS}"
        )
    return int(match[1]), int(match[2])


def fuzz(resume: bool, scheduler: str | None, send: Sequence[Path], **flags: Any) -> int:
    folder = flags["corpus"].folder
    checkpoint = resuming.take_up(folder, flags) if resume else None
    _settle(flags)
    _plan(flags, 1)  # refuses bad flags before anything starts
    if flags["grad"] or any(map(mentions_torch, flags["backends"])):
        _import_autograd()
    with _workers(scheduler, send) as (factory, room):
        plan = _plan(flags, flags["jobs"] or (1 if flags["size"] == "huge" else min(room, MAX_JOBS)))
        plan = replace(plan, has_default_jobs=not flags["jobs"] and scheduler is None)
        checkpoint = checkpoint or Checkpoint.new(folder, resuming.recorded(flags))

        def show_progress() -> None:
            while campaign.remarks:
                printing.say(campaign.remarks.pop(0))
            display.update(campaign.fraction_done)

        campaign = Campaign(plan, show_progress, checkpoint)
        report, is_over = campaign.report, True
        with terminal.Display(report) as display:
            try:
                campaign.run(factory, *[with_script] * plan.detailed)
            except UsageError as error:
                if not report.total():
                    if not checkpoint.seconds:
                        checkpoint.discard()
                    raise
                report.problems.append(str(error))
                is_over = False
    is_over &= reports.write(report, flags) and not report.interrupted
    terminal.show_summary(report)
    if is_over:
        checkpoint.discard()
    else:
        printing.say("To go on from here, run the same command with --resume")
    return report.status


def _settle(flags: dict[str, Any]) -> None:
    """Fills in the defaults that depend on other flags."""
    flags["backends"] = flags["backends"] or read_config().backends or ["opencl"]
    flags["seed"] = secrets.randbelow(10**6) if flags["seed"] is None else flags["seed"]
    flags["size"] = flags["size"] or ("small" if flags["sanitize"] else "mixed")
    if not flags["cases"] and not flags["time"]:
        flags["cases"] = HUGE_CASES if flags["size"] == "huge" else DEFAULT_CASES


def _plan(flags: dict[str, Any], jobs: int) -> Plan:
    for backend in flags["backends"]:
        check(backend)
    for name in flags["op"] if all(map(is_built_in, flags["backends"])) else ():  # others may declare ops
        ops.named(name)
    if flags["size"] == "huge" and (flags["chain"] > 1 or flags["grad"]):
        raise UsageError(f"{'--grad' if flags['grad'] else '--chain'} does not go with --size huge")
    if flags["size"] == "huge" and flags["like"]:
        raise UsageError("--like does not go with --size huge")
    if not (like := read_calls(Path(flags["like"])) if flags["like"] else []) and flags["like"]:
        raise UsageError(f"{flags['like']} has no call of an op that opsieve knows")
    return Plan(
        like=like,
        **{name: flags[name] for name in ("backends", "seed", "cases", "size", "timeout", "chain")},
        corpus=flags["corpus"].folder,
        ops=flags["op"],
        dtypes=[named_dtype(name) for name in flags["dtype"]],
        seconds=flags["time"],
        jobs=jobs,
        settings=Settings(flags["limits"], flags["accuracy"], flags["invalid"], flags["sanitize"], flags["grad"]),
        minimize=flags["minimize"] or 0,
        memory=flags["memory"] or 0,
        fail_on=Severity.named(flags["fail_on"]),
        shard=_shard(flags["shard"]),
        detailed=reports.are_detailed(flags),
    )


def _import_autograd() -> None:
    """Before the fork. For a reference in torch, this process and each new judge would import it by themselves."""
    gc.disable()  # imports leave little garbage, and looking for it takes a fifth of their time
    importlib.import_module("opsieve.reference.traced.analysis")
    importlib.import_module("torch.fx.experimental.symbolic_shapes")  # as autograd does on first use
    gc.freeze()
    gc.enable()


@contextlib.contextmanager
def _workers(scheduler: str | None, send: Sequence[Path]) -> Iterator[tuple[ExecutorFactory, int]]:
    """How to get a worker, and how many there is room for."""
    if scheduler is None:
        with ForkServer(MOST_LINES, fork=True) as fork_server:
            importlib.import_module("opsieve.fuzz.minimize.shrink")  # now, while we must wait for torch anyway
            yield partial(Worker, fork_server), _cores()
        return
    from opsieve.fuzz.execute.cluster import Cluster

    with Cluster(scheduler, send) as cluster:
        yield cluster.executor, len(cluster.threads)


def _cores() -> int:
    """Within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
