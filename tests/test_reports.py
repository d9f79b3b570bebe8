"""The reports for people: JUnit XML, the Markdown summary and the page."""

import fcntl
import os
import re
import shutil
import sys
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import opsieve
from opsieve.corpus.store import read_all
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.judge.verdict import OUTCOMES, Failure, Wrong
from opsieve.fuzz.triage.reported import Reported
from opsieve.reference.ops import every_op
from opsieve.reference.oracle import oracles
from opsieve.reports import matrix, rendered
from tests.browser import chromium
from tests.conftest import Workspace

MARKUP = "</pre></script><script>pwned=1</script><img src=x onerror=pwned=1> ]]> {{7*7}} ![a](x.png) [b](y) `` | &lt;"
REASON = f"{MARKUP}\x1b[31m\u202e\ufffe\r\n```\n# heading\n\n<h1>end"
ERROR = f"{REASON}\x00\ud800\u2028."
SPELLED = r"\x1b[31m\u202e\ufffe\r"
NAME = "k\"'><img src=x onerror=pwned=1>`|*\x1b\u202e.py"
KERNELS = f"""
import numpy as np
import opsieve

@opsieve.implements("neg", dtypes=["float32"], contiguous=True)
def neg(x):
    out = np.array(-x)
    out.reshape(-1)[2:] = 7
    return out

@opsieve.implements("abs", dtypes=["int32"])
def absolute(x):
    raise ValueError({ERROR!a})

@opsieve.implements("sign", dtypes=["int32"])
def sign(x):
    raise KeyError({ERROR!a})

@opsieve.implements("relu", dtypes=["int32"])
def relu(x):
    return np.maximum(x, 0).astype("int64")  # to mend

@opsieve.implements("exp", dtypes=["float32"])
def exp(x):
    return np.exp(x)

@opsieve.implements("cos", dtypes=["float32"])
def cos(x):
    raise opsieve.Unsupported({ERROR!a})
"""
FUZZ = "fuzz", "--backend", NAME, "--cases", 12, "--size", "small", "--seed", 1, "--jobs", 1


def flags(stem):
    return "--junit", f"{stem}.xml", "--markdown", f"{stem}.md", "--html", f"{stem}.html"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """After a run in which neg and abs are new, sign is accepted and relu now passes. One run serves all of xdist."""
    base = tmp_path_factory.getbasetemp()
    here = Workspace((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "reports")
    here.folder.mkdir(exist_ok=True)
    with (here.folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (here.folder / "fuzz.html").exists():
            here.write(NAME, KERNELS)
            for finding in here.run(*FUZZ, "--op", "sign", "--op", "relu").findings:
                assert here.run("corpus", "accept", finding["id"], "--reason", REASON).status == 0
            here.write(NAME, KERNELS.replace('.astype("int64")  # to mend', ""))
            assert here.run(*FUZZ, *flags("fuzz")).status == 1
    return here


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def results(path):
    """By testcase, less any hash: its failure, error or skipped element, or None. Checks the counts."""
    root = ElementTree.parse(path).getroot()
    for node in (root, *root):
        tags = Counter(each.tag for each in node.iter())
        for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            assert int(node.get(name)) == tags[tag]
        assert node is root or int(node.get("skipped")) == tags["skipped"]
    return {
        re.sub(r"-[0-9a-f]{8}$", "", case.get("name")): next((c for c in case if c.tag != "system-out"), None)
        for case in root.iter("testcase")
    }


def tags(path):
    return {name: getattr(result, "tag", "passed") for name, result in results(path).items()}


def as_html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def test_junit_has_a_testcase_for_each_op_and_each_finding(ran):
    assert tags(ran.folder / "fuzz.xml") == {
        **dict.fromkeys(["neg-value", "abs-refusal"], "failure"),
        **dict.fromkeys(["sign-refusal", "neg", "abs", "sign", "cos"], "skipped"),
        **dict.fromkeys(["exp", "relu"], "passed"),
        "error 1": "error",  # cos is untested
    }
    found = results(ran.folder / "fuzz.xml")
    assert found["sign-refusal"].get("message").startswith(f"accepted: {MARKUP}{SPELLED}")
    assert MARKUP + SPELLED in found["abs-refusal"].text and r"\x00\ud800\u2028" in found["abs-refusal"].text
    assert "torch.neg(input)" in found["neg-value"].text and found["neg-value"].get("type") == "value"


def test_junit_of_a_replay_has_each_case_and_each_bad_file(ran, here):
    shutil.copytree(ran.corpus, here.corpus)
    here.copy(ran.folder / NAME)
    here.write("opsieve-corpus/<bad>\x1b.json", "{")
    for folder in "ab":
        (here.corpus / folder).mkdir()
        opsieve.Case.from_call("sin", np.ones(2, "float32")).save(here.corpus / folder / "twin.json")
    assert here.run("replay", "opsieve-corpus", "--backend", NAME, *flags("out")).status == 2
    assert tags(here.folder / "out.xml") == {
        **dict.fromkeys(["neg-value", "abs-refusal"], "failure"),
        **dict.fromkeys(["sign-refusal", "opsieve-corpus/a/twin.json", "opsieve-corpus/b/twin.json"], "skipped"),
        "relu-dtype": "passed",
        "error 1": "error",
    }
    assert "2 new findings (1 wrong, 1 edge), 1 error" in (here.folder / "out.md").read_text()
    assert r"&lt;bad&gt;\x1b.json" in (here.folder / "out.html").read_text()


@pytest.mark.parametrize(("op", "status"), [("sign", 0), ("cos", 2)])
def test_reports_are_red_exactly_when_the_exit_status_is(ran, here, op, status):
    shutil.copytree(ran.corpus, here.corpus)
    here.copy(ran.folder / NAME)
    assert here.run(*FUZZ, "--op", op, *flags("out")).status == status
    assert set(tags(here.folder / "out.xml").values()) == ({"skipped", "error"} if status else {"skipped"})
    assert ("❌" in (here.folder / "out.md").read_text()) == bool(status)


def test_an_interrupted_run_is_an_error():
    root = ElementTree.fromstring(rendered("junit", Report(interrupted=True)))
    assert [error.get("message") for error in root.iter("error")] == ["the run was interrupted"]


@pytest.mark.parametrize("name", ["fuzz.xml", "fuzz.md", "fuzz.html"])
def test_no_unprintable_character_reaches_a_report(ran, name):
    text = (ran.folder / name).read_bytes().decode()
    assert text.replace("\n", "").isprintable() and SPELLED in text


def test_foreign_text_stays_inside_code_in_markdown(ran):
    html = as_html((ran.folder / "fuzz.md").read_text())
    ours = re.sub(r"<code[^>]*>[^<]*</code>", "", html)
    assert "pwned" in html and not re.search("pwned|heading|end", ours)
    assert set(re.findall(r"<(\w+)", ours)) == {
        *("h2", "h3", "h4", "p", "pre", "ul", "li", "table", "thead", "tbody", "tr", "th", "td")
    }
    assert re.findall("<h3>(.*)</h3>", ours) == ["Errors", "New findings", "Accepted findings", "Now passing", "Ops"]


def crowded(ran, count, message):
    """More than a short run can find: every op, with every outcome, and many findings."""
    report, stored = Report(seed=1), read_all([ran.corpus])[0]
    wrong = Wrong(0, "float32", (2, 3), [(0, 1), (0, 2)], {}, np.array([[1, 0, 1], [0, 1, 1]], bool))
    report.findings = [Reported(each, NAME, Failure("value", message, wrong=wrong)) for each in stored[:1] * count]
    for op in every_op():
        for dtype, outcome in zip(matrix.columns(report), OUTCOMES, strict=False):
            report.tally(NAME, op.name).dtypes[dtype][outcome] = 123_456
        report.tally(NAME, op.name).bound_used = 1.0
    return replace(report, problems=[f"{number} {message}" for number in range(count)])


def test_markdown_stays_under_githubs_limit(ran):
    text = rendered("markdown", crowded(ran, 300, "🐛`" * 4000))
    assert len(text.encode()) < 2**19
    assert "300 new findings" in text and "more, which <code>--html</code> shows" in as_html(text)
    assert "<h3>Ops</h3>" in as_html(text)


@pytest.mark.slow
def test_page_in_a_browser(ran, here, browser):
    browser.open(ran.folder / "fuzz.html")
    assert browser.each("section", "e.id") == ["errors", "new", "accepted", "passing", "coverage"]
    assert browser.each(".what") == [
        "neg wrong value",
        "abs edge refused a valid call",
        "sign edge refused a valid call",
        "relu wrong dtype",
    ]

    # Foreign text is there, as text.
    assert browser.evaluate("[typeof pwned, document.scripts.length, document.images.length]") == ["undefined", 1, 0]
    assert all(MARKUP + SPELLED in text for text in browser.each("#new, #accepted, #passing, #errors"))
    assert browser.each("tr.backend b") == [NAME.replace("\x1b\u202e", r"\x1b\u202e")]
    assert browser.each("meta[http-equiv]", "e.content")[0].startswith("default-src 'none';")

    cells = "Object.fromEntries([...e.querySelectorAll('.cell')].map(c => [c.title.split(':')[0], c.classList[1]]))"
    kinds = dict(browser.each("tr[data-name]", f"[e.cells[0].textContent, {cells}]"))
    assert [kinds[op]["float32"] for op in ("neg", "exp", "cos", "abs")] == [
        *("failed", "passed", "unsupported", "untried")
    ]
    assert kinds["neg"]["bool"] == "untaken"
    assert 0 < int(browser.each("tr[data-name^=exp] .bound")[0].rstrip("%")) <= 100
    assert browser.each("path.wrong", "[0, 1, 2].map(x => e.isPointInFill(new DOMPoint(22 * x + 11, 11)))") == [
        [False, False, True]
    ]

    browser.click("[data-name^=neg] .script button")
    script = browser.clipboard()
    assert script == browser.each("[data-name^=neg] pre")[0]
    done = here.spawn([sys.executable, here.write("copied.py", script)])
    assert done.returncode == 1 and "7.0" in done.stderr and "Traceback" not in done.stderr

    # As on a server without HTTPS.
    browser.evaluate("delete Navigator.prototype.clipboard")
    browser.click("[data-name^=neg] .copyable button")
    assert browser.clipboard().startswith("opsieve replay opsieve-corpus/neg-value-")

    browser.type("input", "sign")
    assert [
        name for name in browser.each(".what b, th[scope=row]", "e.checkVisibility() && e.textContent") if name
    ] == [*("sign", "sign")]
    assert not browser.complaints()


@pytest.mark.slow
def test_crowded_page_fits_a_phone_and_needs_no_colour(ran, here, browser):
    page = here.folder / here.write("page.html", rendered("html", crowded(ran, 200, "x" * 500)))
    backgrounds = set()
    for scheme in ("light", "dark"):
        browser.open(page, 360, scheme)
        assert browser.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
        backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2 and len(browser.each(".finding", "0")) == 200
    marks = browser.each("tr[data-name^='neg '] .cell", "[e.classList[1], getComputedStyle(e, '::before').content]")
    assert dict(marks).keys() == matrix.KINDS.keys() and len(set(dict(marks).values())) == len(matrix.KINDS)
    looks = browser.each(".legend .cell", "['color', 'background', 'outline'].map(p => getComputedStyle(e)[p]).join()")
    assert len(set(looks)) == len(looks) >= len(matrix.KINDS)
    assert not browser.complaints()


def test_bound_used_leaves_out_the_last_rounding():
    def used(dtype, steps):
        (oracle,) = oracles(opsieve.Case.from_call("exp", np.array([0.3], dtype)))
        return oracle.bound_used([(oracle.values[0].view(f"i{np.dtype(dtype).itemsize}") + steps).view(dtype)])

    assert used("float16", 0) == used("float32", 0) == 0
    assert 0 < used("float32", 1) < used("float32", 2) < 0.7 < used("float32", 3) <= 1
