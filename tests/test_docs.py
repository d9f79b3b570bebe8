"""The docs' generated pages are current, and their examples run."""

import re
import shlex

import pytest

from docs.generate import PAGES
from tests.conftest import ROOT


def _blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_generated_page_is_current(path):
    assert path.read_text(encoding="utf-8") == PAGES[path](), "run: python -m docs.generate"


def _assert_shown(text, run):
    """The last digits of a result differ between processors."""
    for line in text.splitlines():
        assert (line[:40] if line.startswith(("  expected", "  got", "  output")) else line) in run.out


def test_readme_kernel_gives_the_finding_shown(here):
    run = here.fuzz(here.write("my_norm.py", _blocks("README.md", "python")[0]), cases=60)
    _assert_shown(_blocks("README.md", "text")[0], run)


def test_tutorial_leads_from_a_bug_to_a_green_nightly_job(here):
    page = "docs/tutorial.md"
    (softmax, relu), (bug, known) = _blocks(page, "python"), _blocks(page, "text")
    find, replay, find_known, accept = _blocks(page, "sh")
    old, new = (line[1:] for line in _blocks(page, "diff")[0].splitlines())

    def run(command, status):
        done = here.run(*shlex.split(command.replace("$GITHUB_STEP_SUMMARY", "summary.md"))[1:])
        assert done.status == status, done.out + done.err
        return done

    here.write("kernels.py", softmax)
    _assert_shown(bug, run(find, 1))
    here.write("kernels.py", fixed := softmax.replace(old, new))
    assert "no findings" in run(replay, 0).out
    here.write("pyproject.toml", _blocks(page, "toml")[0])
    here.write("kernels.py", f"{fixed}\n\n{relu}")
    _assert_shown(known, run(find_known, 1))
    run(accept, 0)
    nightly_replay, nightly_fuzz = re.findall(r"run: (opsieve .*)", _blocks(page, "yaml")[0])
    assert "1 accepted" in run(nightly_replay, 0).out
    assert "1 accepted" in run(f"{nightly_fuzz} --cases 100 --seed 2", 0).out
    assert all((here.folder / name).exists() for name in ("reports/replay.xml", "reports/fuzz.html", "summary.md"))


def test_reference_example_passes(here):
    run = here.fuzz(here.write("example.py", _blocks("docs/references.md", "python")[0]), cases=60)
    assert run.status == 0 and _blocks("docs/references.md", "text")[0] in run.out


def test_opencl_example_passes(here):
    here.write("example.cl", _blocks("docs/opencl.md", "c")[0])
    kernel = here.write("example.py", _blocks("docs/opencl.md", "python")[0])
    assert here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 100).status == 0


def test_own_op_example_passes(here):
    kernel = here.write("example.py", _blocks("docs/own-ops.md", "python")[0])
    assert here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 200).status == 0


def test_compiler_example_passes(here):
    kernel = here.write("example.py", _blocks("docs/compilers.md", "python")[0])
    assert here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 20, "--chain", 3).status == 0


def test_in_place_example_passes(here):
    kernel = here.write("example.py", "import opsieve\n" + _blocks("docs/chains.md", "python")[0])
    assert here.run("fuzz", "--backend", kernel, "--seed", 1, "--cases", 200).status == 0


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                page,
                anchor,
            )


def test_case_file_example_replays(here):
    assert here.run("replay", here.write("case.json", _blocks("docs/case-files.md", "json")[0])).status == 0
