"""The HTML report: one file, which loads nothing."""

import base64
import hashlib
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from largetensor.model.quantities import format_bytes
from largetensor.report import scan
from largetensor.report.overview import Overview, by_cause, last_verdict, name_of
from largetensor.report.page.costs import memory_by_place, slowest_operators
from largetensor.report.page.data import page_data
from largetensor.report.page.links import case_link, link
from largetensor.report.page.terms import CHANGES, PLACES
from largetensor.report.page.tiles import tiles, tone
from largetensor.report.text import counted, moment, visible

_HERE = Path(__file__).parent
# Each uses those before it.
_SCRIPTS = ("elements", "results", "picture", "cases", "grid", "search", "address")


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value


def _digest(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _scan(overview: Overview) -> dict[str, Any] | None:
    if not (recorded := scan.scan_of(overview)):
        return None
    return recorded | {
        "counts": scan.function_counts(overview),
        "broken": scan.broken_functions(overview),
        "not_grown": scan.not_grown(overview),
    }


def page(overview: Overview) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update(bytes=format_bytes, counted=counted, name=name_of, digest=_digest)
    templates.filters.update(number="{:,}".format, moment=moment, last_verdict=last_verdict)
    templates.filters.update(case_link=case_link)
    places = {name for each in overview.results for name in (each.tier, each.device)}
    kinds = overview.changes.kinds if overview.changes else {}
    scripts = [(_HERE / f"scripts/{name}.js").read_text("utf-8") for name in _SCRIPTS]
    return templates.get_template("page.html").render(
        overview=overview,
        about=overview.environment,
        causes=by_cause(overview.by_state["failed"]),
        clauses=re.split("(?<=[,;]) ", overview.headline),  # a line breaks between them
        tone=tone(overview),
        tiles=tiles(overview),
        kinds_of_change=zip(CHANGES.items(), kinds.items(), strict=False),
        scan=_scan(overview),
        places=[each for each in PLACES.items() if each[0] in places],
        link=link,
        memory=memory_by_place(overview.results),
        slowest=slowest_operators(overview.results),
        data=page_data(overview),
        style=Markup((_HERE / "page.css").read_text("utf-8")),
        script=Markup("\n".join(scripts)),
    )
