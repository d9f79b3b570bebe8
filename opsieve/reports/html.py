"""One page that needs no other file and makes no request. Its template, style and script are in page/."""

import base64
import hashlib
import shlex
import textwrap
from importlib import resources

import jinja2
from markupsafe import Markup

from opsieve.backends.loading import label
from opsieve.corpus.entry import Entry
from opsieve.corpus.environment import environment
from opsieve.errors import printable
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports import matrix, outline, picture, wording


def render(report: Report) -> str:
    style, script = _read("style.css"), _read("script.js")
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(outline=outline, matrix=matrix, draw=picture.draw, label=label, join=shlex.join)
    templates.globals.update(call_of=_call, wording=wording, gist_of=_gist, brief=_brief)
    return templates.get_template("page.html").render(
        report=report,
        style=Markup(style),
        script=Markup(script),
        policy=Markup(
            f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
        versions=environment(""),
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath("page", name).read_text("utf-8")


def _source(inline: str) -> str:
    """What lets this style or script, and no other, run under the page's policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _call(entry: Entry) -> str:
    return textwrap.dedent("\n".join(wording.call_lines(entry)))


def _gist(reported: Reported) -> str:
    """The line that best tells a folded finding from the next. One wrong value looks like any other."""
    if acceptance := reported.acceptance:
        return acceptance.reason
    finding = reported.stored.entry.finding
    if reported.failure.wrong and finding and (told := wording.facts(finding)):
        return "; ".join(told)
    return reported.failure.message.split("\n")[0]


def _brief(count: int) -> str:
    """In at most five characters."""
    return f"{count:,}" if count < 10**4 else f"{count // 10**3}k" if count < 10**7 else f"{count // 10**6}M"
