"""Measures the oracle in both directions. Run from the repository root: python -m benchmarks.oracle CHECK [OP]..."""

import time
import warnings
from collections import Counter

import click

from opsieve.reference.ops import OPS
from tests.gradients import checks
from tests.oracle import mutants, opinfo, variants
from tests.oracle.harness import TORCH, fuzz

ops_argument = click.argument("ops", nargs=-1, callback=lambda _, __, names: names or sorted(OPS))
seed_option = click.option("--seed", default=0)


@click.group()
def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # torch's advice on the odd calls that we make


@main.command()
@ops_argument
@seed_option
@click.option("--cases", default=1000)
@click.option("--size", default="mixed")
@click.option("--relaxed", is_flag=True)
def torch(ops: list[str], seed: int, cases: int, size: str, relaxed: bool) -> None:
    """Generated cases against torch, in this process, with the smallest disagreements."""
    for op in ops:
        start = time.process_time()
        tally = fuzz(TORCH, op, cases, seed=seed, size=size, relaxed=relaxed)
        counts = tally.counts
        print(
            f"{op}: {len(tally.complaints)} unexplained, {counts['disputed'] / cases:.1%} disputed, "
            f"{counts['undecided'] / cases:.2%} of cases and {counts['unjudged'] / max(counts['elements'], 1):.2%} "
            f"of elements unjudged, {(time.process_time() - start) / cases * 1e3:.2f} ms a case",
            flush=True,
        )
        if tally.complaints:
            print(tally.smallest())


@main.command("opinfo")
@ops_argument
def against_opinfo(ops: list[str]) -> None:
    """torch's OpInfo samples, in every dtype that opsieve has the op in."""
    total = Counter[str]()
    for op in ops:
        counts, inexpressible, complaints = opinfo.compare(op)
        total += counts + Counter(unexplained=len(complaints), ops=op in opinfo.infos())
        print(f"{op}: {dict(counts)}, {len(complaints)} unexplained", flush=True)
        for line in [*(f"  {n} x {why}" for why, n in inexpressible.most_common(4)), *complaints[:2]]:
            print(line)
    print(dict(total))


@main.command()
@ops_argument
@seed_option
@click.option("--cases", default=100)
def gradients(ops: list[str], seed: int, cases: int) -> None:
    """The right gradients against central differences of the NumPy references, and torch's on its OpInfo samples."""
    total = Counter[str]()
    for op in [op for op in ops if op in checks.DIFFERENTIABLE]:
        compared, differing = checks.central_differences(op, cases, seed)
        counts, unexplained = checks.opinfo_samples(op, most=50)
        counts.update(differences=compared, differing=len(differing), unexplained=len(unexplained))
        total += counts + Counter(ops=1)
        print("\n".join([f"{op}: {dict(counts)}", *differing[:1], *unexplained[:1]]), flush=True)
    print(dict(total))


@main.command("mutants")
@ops_argument
@seed_option
def against_mutants(ops: list[str], seed: int) -> None:
    """Generic mistakes, 2,000 cases each."""
    total, slowest = Counter[str](), 0
    for op in ops:
        for name, mutate in mutants.mutants(op).items():
            hunt = mutants.hunt(op, mutate, seed=seed)
            outcome = "caught" if hunt.caught_at else "escaped" if hunt.escaped else "changes nothing"
            if outcome == "escaped" and (op, name) in mutants.STILL_RIGHT:
                outcome = "still right"
            total[outcome] += 1
            slowest = max(slowest, hunt.caught_at or 0)
            if not hunt.caught_at:
                print(f"{op}, {name}: {outcome} ({hunt.changed} results differ)", flush=True)
    print(dict(total), f"slowest catch: {slowest} cases")


@main.command("variants")
@ops_argument
@seed_option
@click.option("--cases", default=20_000)
def against_variants(ops: list[str], seed: int, cases: int) -> None:
    """Implementations that are right but different, then those that are subtly wrong."""
    for table in (variants.CORRECT, variants.FAULTY):
        faulty = table is variants.FAULTY
        for name, variant in table.items():
            if variant.op in ops:
                tally = variant.fuzz(cases, seed=seed, until_failure=faulty)
                counts = tally.counts
                print(
                    f"{'faulty' if faulty else 'correct'} {name}: {counts['failed']} of {counts['cases']} fail",
                    flush=True,
                )
                if tally.complaints and not faulty:
                    print(tally.smallest())


if __name__ == "__main__":
    main()
