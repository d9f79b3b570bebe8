"""Commands in awkward surroundings: signals, terminals, locales, permissions and homes."""

import json
import sys

import pytest

WRONG = "return x"
FUZZ = "fuzz", "--backend", "kernel.py", "--cases", "20", "--seed", "1", "--jobs", "1", "--size", "small"

# Once the first case is saved, minimizing has begun. The signal then arrives in the next garbage collection.
SIGNAL_IN_A_COLLECTION = """
import gc, glob, signal, threading

def collecting(phase, info):
    if threading.current_thread() is threading.main_thread() and glob.glob("opsieve-corpus/*.json"):
        gc.callbacks.remove(collecting)
        signal.raise_signal(signal.{name})

signal.signal(signal.SIGINT, signal.{on_sigint})
gc.callbacks.append(collecting)
"""


@pytest.mark.parametrize(("name", "on_sigint"), [("SIGINT", "default_int_handler"), ("SIGTERM", "SIG_IGN")])
def test_signal_during_a_garbage_collection_stops_a_command(here, name, on_sigint):
    here.kernel(WRONG)
    program = SIGNAL_IN_A_COLLECTION.format(name=name, on_sigint=on_sigint) + "from opsieve.cli import main; main()"
    done = here.spawn([sys.executable, "-c", program, *FUZZ])
    assert (done.returncode, done.stderr) == (1, "") and "Interrupted after" in done.stdout


def test_signal_during_a_garbage_collection_stops_a_check(here):
    program = SIGNAL_IN_A_COLLECTION.format(name="SIGINT", on_sigint="default_int_handler")
    program += """
import opsieve, sys
try:
    opsieve.check("exp", lambda x: x, dtypes=["float32"], cases=20, corpus="opsieve-corpus")
except KeyboardInterrupt:
    print("stopped", sys.unraisablehook is sys.__unraisablehook__)
"""
    done = here.spawn([sys.executable, "-c", program])
    assert (done.stdout, done.stderr) == ("stopped True\n", "")


def test_interrupt_outlasts_finalizers_and_other_errors_in_them_are_still_shown(here):
    program = """
import signal
from opsieve.fuzz.interrupts import never_lost

class Faulty:
    def __del__(self): 1 / 0

class Interrupted:
    def __del__(self): signal.raise_signal(signal.SIGINT)

try:
    with never_lost():
        Faulty()
        [Interrupted(), Interrupted(), Interrupted()]
    print("went on")
except KeyboardInterrupt:
    print("stopped")
"""
    done = here.spawn([sys.executable, "-c", program])
    assert done.stdout == "stopped\n" and "ZeroDivisionError" in done.stderr and "KeyboardInterrupt" not in done.stderr


INVISIBLE = "\u202e\u2066\u200b\ufeff\u00ad\u2028\U000e0041\u034f\u3164\ufe0f\U000e0100"
READABLE = "café cafe\u0301 漢字\u3000한글"


def _found(here, text):
    """A failing case that has this text wherever a kernel or a person can put some."""
    here.kernel(f"print({text!a})\nraise RuntimeError({text!a})")
    fuzzed = here.run(*FUZZ, "--markdown", "summary.md")
    (path,) = here.corpus.glob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"note": text}))
    return fuzzed, path.rename(path.with_stem(f"case {text}"))


def test_invisible_characters_are_spelled_out_and_readable_ones_are_not(here):
    text, spelled = f"{READABLE} {INVISIBLE}", f"{READABLE} {ascii(INVISIBLE)[1:-1]}"
    fuzzed, path = _found(here, text)
    accepted = here.run("corpus", "accept", path, "--reason", text)
    shown, missing = here.run("corpus", "show", path), here.run("corpus", "show", f"{text}.json")
    summary = (here.folder / "summary.md").read_text("utf-8")
    for output in (fuzzed.out, fuzzed.err, accepted.out, shown.out, missing.err, summary):
        assert set(output).isdisjoint(INVISIBLE) and READABLE in output
    assert shown.out.count(spelled) == 4  # the file's name, the note, the message and the reason
    assert set(here.run("corpus", "list").out).isdisjoint(INVISIBLE)


@pytest.mark.parametrize(
    "env",
    [{"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"PYTHONIOENCODING": "ascii"}],
    ids=["locale", "stream"],
)
def test_text_that_the_terminal_cannot_encode_is_escaped(here, env):
    _, path = _found(here, "café 漢")
    shown = here.run("corpus", "show", path, env=env, afresh=True)
    assert shown.status == 0 and r"RuntimeError: caf\xe9 \u6f22" in shown.out
    replayed = here.run("replay", path, "--backend", "kernel.py", env=env, afresh=True)
    assert replayed.status == 1 and r"RuntimeError: caf\xe9 \u6f22" in replayed.out
    assert here.run("corpus", "accept", path, "--reason", "café", env=env, afresh=True).status == 0
    assert here.run("corpus", "list", env=env, afresh=True).status == 0


def test_script_is_utf8_whatever_the_terminal_is(here):
    _, path = _found(here, "wrong")
    command = here.command("repro", path, "--backend", here.kernel("sys.exit('reached')", "café/kernel.py"))
    done = here.spawn(["sh", "-c", '"$@" > script.py', "sh", *command], env={"PYTHONIOENCODING": "latin-1"})
    assert done.returncode == 0, done.stderr
    assert here.spawn([sys.executable, "script.py"]).stderr == "reached\n"
