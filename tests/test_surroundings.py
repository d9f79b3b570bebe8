"""Commands in awkward surroundings: signals, terminals, locales, permissions and homes."""

import contextlib
import json
import os
import sys

import pytest

from opsieve.corpus.store import SHIPPED
from tests.conftest import ROOT, Run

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


ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize("env", [ASCII_LOCALE, {"PYTHONIOENCODING": "ascii"}], ids=["locale", "stream"])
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


# Root reads and writes everything, unless it gives up these capabilities.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"] * (os.geteuid() == 0)


def _as_a_user(here, *args):
    done = here.spawn([*AS_A_USER, *here.command(*args)])
    return Run(done.returncode, done.stdout, done.stderr, None)


@contextlib.contextmanager
def _mode(folder, mode):
    folder.chmod(mode)
    try:
        yield
    finally:
        folder.chmod(0o700)


def _save_case(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_bytes(min(SHIPPED.glob("*.json")).read_bytes())


@pytest.mark.parametrize(
    ("closed", "mode", "named"),
    [
        ("top/cases", 0o300, "top/cases:"),
        ("top/cases", 0o600, "top/cases:"),
        ("top", 0o600, "top/cases:"),
        ("top/cases/inner", 0o000, "top/cases/inner:"),
        ("top/cases/inner", 0o600, "top/cases/inner:"),
    ],
    ids=["not listed", "not entered", "parent not entered", "inner not listed", "inner not entered"],
)
def test_unreadable_corpus_is_named_in_one_line(here, closed, mode, named):
    for name in ("one", "two"):
        _save_case(here.folder / "top/cases/inner", name)
    with _mode(here.folder / closed, mode):
        assert _as_a_user(here, "corpus", "list", "--corpus", "top/cases").refused(named, "Permission denied")


def test_every_command_refuses_a_corpus_behind_a_closed_folder(here):
    here.kernel("pass")
    _save_case(here.folder / "top/cases", "mine")
    _save_case(here.folder / "open", "other")
    accept = "corpus", "accept", "--reason", "known"
    commands = FUZZ, ("corpus", "show", "mine"), (*accept, "mine"), ("corpus", "merge", "open")
    with _mode(here.folder / "top", 0):
        for command in commands:
            assert _as_a_user(here, *command, "--corpus", "top/cases").refused("top/cases:", "Permission denied")
        assert _as_a_user(here, "corpus", "show", "top/cases/mine.json").refused("top/cases", "Permission denied")


def test_readable_cases_still_run_beside_an_unreadable_folder(here):
    here.kernel("pass")
    _save_case(here.corpus, "readable")
    _save_case(here.corpus / "closed", "hidden")
    check = "import opsieve, kernel; opsieve.check('exp', kernel.exp, cases=5, corpus='opsieve-corpus')"
    with _mode(here.corpus / "closed", 0):
        replayed = _as_a_user(here, "replay", "opsieve-corpus/closed", "opsieve-corpus", "--backend", "torch")
        fuzzed, merged = _as_a_user(here, *FUZZ), _as_a_user(here, "corpus", "merge", here.corpus, "--corpus", "new")
        checked = here.spawn([*AS_A_USER, sys.executable, "-c", check])
    for run, done in [(replayed, "1 cases in"), (fuzzed, "20 cases in"), (merged, "added 1 of 1")]:
        assert run.refused("opsieve-corpus/closed:", "Permission denied") and done in run.out
    assert "UsageError: cannot read the folder opsieve-corpus/closed:" in checked.stderr


def test_dangling_link_is_no_empty_corpus_but_a_missing_folder_is(here):
    assert here.run("corpus", "list", "--corpus", "not/yet").status == 0
    here.corpus.symlink_to("unmounted")
    for command in (["corpus", "list"], ["corpus", "list", "--corpus", "opsieve-corpus/inner"], ["fuzz"]):
        assert here.run(*command).refused("cannot read the folder opsieve-corpus")
    assert here.run("replay", "--backend", here.kernel("pass")).refused("cannot read the folder opsieve-corpus")


def test_corpus_that_the_locale_cannot_name_is_no_empty_corpus(here):
    here.write("pyproject.toml", '[tool.opsieve]\ncorpus = "caf\\u00e9"')
    assert here.run("corpus", "list", env=ASCII_LOCALE, afresh=True).refused(r"cannot read the folder caf\xe9")


NO_ACCOUNT = """
import pwd

def unknown(uid):
    raise KeyError(uid)

pwd.getpwuid = unknown
"""


@pytest.mark.nightly
@pytest.mark.parametrize("home", ["unwritable", "unwritable cache", "none"])
def test_opencl_works_without_a_home_to_write_to(here, home):
    for folder in ("home", "scratch"):
        (here.folder / folder).mkdir()
    closed = here.folder / ("home/.cache/pocl" if home == "unwritable cache" else "home")
    closed.mkdir(parents=True, exist_ok=True)
    settings = ["-u", "HOME", "-u", "XDG_CACHE_HOME", "-u", "POCL_CACHE_DIR", f"TMPDIR={here.folder / 'scratch'}"]
    if home == "none":
        here.write("site/sitecustomize.py", NO_ACCOUNT)
        settings.append(f"PYTHONPATH={here.folder / 'site'}:{ROOT}")
    else:
        settings.append(f"HOME={here.folder / 'home'}")
    command = ["doctor"] if home == "unwritable" else ["fuzz", "--op", "neg", "--cases", 1, "--jobs", 1]
    with _mode(closed, 0o500):
        done = here.spawn([*AS_A_USER, "env", *settings, *here.command(*command)])
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert not list((here.folder / "scratch").glob("opsieve*"))


def test_doctor_does_not_advise_installing_a_driver_that_is_there(here):
    here.write("file", "")
    # With no other driver, such as Intel's from pip, to fall back on.
    env = {"POCL_CACHE_DIR": "file/cache", "OCL_ICD_VENDORS": os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")}
    drivers = here.run("doctor", env=env).out
    assert "Portable Computing Language is installed, but lists no device" in drivers
    assert "POCL_CACHE_DIR is set to 'file/cache', which cannot be written to" in drivers
    assert "Install PoCL" not in drivers and "pyopencl[pocl]" not in drivers


def test_users_own_cache_folder_stands(here):
    program = "import os, opsieve.opencl; print(os.environ['XDG_CACHE_HOME'])"
    mine = str(here.folder / "mine")
    assert here.spawn([sys.executable, "-c", program], env={"HOME": "", "XDG_CACHE_HOME": mine}).stdout == f"{mine}\n"
