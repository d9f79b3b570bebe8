"""Accepts a known fault in each op, and then plants a second. All runs are the real command, at its defaults.

python -m benchmarks.acceptance [OP]...
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.acceptance.pairs import PAIRS, Pair
from opsieve.cli.corpus import accept
from opsieve.corpus.causes import Severity
from opsieve.corpus.store import Corpus

BACKEND = str(Path(__file__).with_name("kernels.py"))
QUIET_SEEDS = range(2, 7)

Findings = dict[str, list[dict[str, Any]]]  # those that are not accepted, by op, in the report's order


def run(faults: str, corpus: Path, *args: object) -> Findings:
    report = corpus.with_suffix(".report")
    command = [sys.executable, "-m", "opsieve", *args, "--backend", BACKEND, "--corpus", corpus, "--json", report]
    environment = os.environ | {"FAULTS": faults, "PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    found = defaultdict(list)
    for finding in json.loads(report.read_text())["findings"]:
        found[finding["op"]] += [finding] * (not finding["accepted"])
    return found


def show(title: str, pairs: list[Pair], missed: dict[str, object]) -> None:
    print(f"{title}: {sum(pair.op not in missed for pair in pairs)} of {len(pairs)}", flush=True)
    for pair in pairs:
        if pair.op in missed:
            print(f"  {pair.op}, {pair.known.__name__} then {pair.later.__name__}: {missed[pair.op]}", flush=True)


def main(pairs: list[Pair], folder: Path) -> None:
    def fuzz(faults: str, seed: int, start: Path | None = None) -> Findings:
        corpus = folder / f"{faults}-{seed}"
        shutil.copytree(start, corpus) if start else corpus.mkdir()
        return run(faults, corpus, "fuzz", "--seed", seed, "--jobs", 1, *(f"--op={pair.op}" for pair in pairs))

    def brief(findings: list[dict[str, Any]]) -> list[str]:
        return [f"{each['severity']} {each['needs']} {each['message'][:90]}" for each in findings]

    worse, accepted = [pair for pair in pairs if pair.is_more_severe], folder / "known-1"
    with ThreadPoolExecutor(2) as pool:
        at_once, known = pool.map(fuzz, ["both", "known"], [1, 1])
        show("the known fault is found", pairs, {pair.op: "no finding" for pair in pairs if not known[pair.op]})
        print(f"  in {sum(map(len, known.values()))} findings")

        def rank(findings: list[dict[str, Any]]) -> int:
            return Severity.named(findings[0]["severity"]) if findings else 0

        second = {p.op: brief(at_once[p.op]) for p in worse if rank(at_once[p.op]) <= rank(known[p.op])}
        show("with both from the start, the first finding is more severe than the known fault", worse, second)

        with contextlib.redirect_stdout(io.StringIO()):
            for path in accepted.glob("*.json"):
                accept(str(path), "known", False, None, 0, Corpus(accepted))
        later, *quiet = pool.map(lambda job: fuzz(*job, accepted), [("both", 7), *(("known", s) for s in QUIET_SEEDS)])
    hidden: dict[str, object] = {pair.op: "green" for pair in pairs if not later[pair.op]}
    show("the later fault turns the run red", pairs, hidden)
    show("  where it is more severe", worse, hidden)
    alarms = {pair.op: brief(red) for pair in pairs if (red := [f for found in quiet for f in found[pair.op]])}
    show(f"green without it, on each of {len(QUIET_SEEDS)} seeds", pairs, alarms)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main([pair for pair in PAIRS if pair.op in sys.argv[1:] or not sys.argv[1:]], Path(scratch))
