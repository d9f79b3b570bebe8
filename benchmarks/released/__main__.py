"""Fuzzes a release that has a known bug, and the release that fixed it, told only an op or a reference.

Run from the repository root: python -m benchmarks.released [BUG]...
"""

import argparse
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.released.bugs import BUGS, WHEELS, Bug
from benchmarks.releases import OPSIEVE, QUIET, add_options, environment, outcome, replayed
from opsieve.corpus.causes import in_words
from opsieve.corpus.store import Stored, read_all
from opsieve.reference.source import show_case

ADAPTERS = Path(__file__).with_name("adapters")
MOST_SECONDS = 300


def installed(bug: Bug, release: str, cache: Path) -> dict[str, str]:
    env = environment(WHEELS[bug.project].format(release).split(), cache)
    for package in cache.glob("*/liger_kernel"):  # its early wheels lack this file, so an installed Liger would win
        (package / "__init__.py").touch()
    return env


def flags_of(bug: Bug) -> list[str]:
    backend, *rest = bug.flags.split()
    return ["--backend", str(ADAPTERS / backend) if backend.endswith(".py") else backend, *rest]


def has_sign(bug: Bug, stored: Stored) -> bool:
    finding = stored.entry.finding
    parts = finding.cause.kind, *in_words(finding.cause.needs), *show_case(stored.entry.case), finding.message
    return bool(re.search(bug.sign, "; ".join(parts), re.DOTALL))


def findings(bug: Bug, corpus: Path, env: dict[str, str], seed: int, seconds: float) -> Iterator[tuple[Stored, float]]:
    """Each as it is minimized, with the time since the command began. Closing this ends the run."""
    limits = f"--time={seconds:.0f}s", "--minimize=15s", "--jobs=1", f"--seed={seed}", f"--corpus={corpus}"
    corpus.mkdir(parents=True)
    started, seen, is_over = time.monotonic(), set[Path](), False
    with subprocess.Popen([*OPSIEVE, "fuzz", *flags_of(bug), *limits], env=env, **QUIET) as run:
        try:
            while not is_over:
                time.sleep(1)
                is_over, now = run.poll() is not None, time.monotonic()
                for stored in read_all([corpus])[0]:
                    if stored.path not in seen and (finding := stored.entry.finding) and (finding.minimized or is_over):
                        seen.add(stored.path)
                        yield stored, now - started
        finally:
            run.terminate()
    if run.returncode == 2 and not seen:
        raise RuntimeError(f"this did not run: {shlex.join(map(str, run.args))}")


def measure(bug: Bug, corpus: Path, cache: Path, seed: int) -> tuple[bool, list[str]]:
    """A bug counts as found if a finding has its sign, and the fixed release no longer gives that wrong answer."""
    buggy, fixed = (installed(bug, release, cache) for release in (bug.release, bug.fixed_in))

    def is_mended(stored: Stored) -> bool:
        """A least case may meet another defect, which the fixed release still has."""
        report = replayed(stored.path, fixed, *flags_of(bug)[:2])
        is_same = any(each["message"] == stored.entry.finding.message for each in report["findings"])
        return outcome(report) in ("passed", "failed") and not is_same

    run = findings(bug, corpus / "buggy", buggy, seed, MOST_SECONDS)
    found = next((each for each in run if has_sign(bug, each[0]) and is_mended(each[0])), None)
    run.close()
    if not found:
        return False, ["missed", "", ""]
    others = [stored for stored, _ in findings(bug, corpus / "fixed", fixed, seed, found[1] + 5)]
    again = any(stored.id == found[0].id and has_sign(bug, stored) for stored in others)
    after = "the same cause" if again else f"other causes: {len(others)}" if others else "nothing"
    return not again, [f"{found[1]:.0f}", f"{found[0].entry.case.elements:,}", after]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bugs", nargs="*", default=BUGS, help=", ".join(BUGS))
    add_options(parser)
    options, found = parser.parse_args(), 0
    print("| bug | releases | seconds | elements | found on the fixed release |\n|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        for name in options.bugs:
            bug = BUGS[name]
            is_found, cells = measure(bug, Path(options.keep or scratch, name), options.cache, options.seed)
            found += is_found
            releases = f"[{bug.release} to {bug.fixed_in}]({bug.link})"
            print("|", " | ".join([f"`{name}`: {bug.what}", releases, *cells]), "|", flush=True)
    print(f"{found} of {len(options.bugs)} found")


if __name__ == "__main__":
    main()
