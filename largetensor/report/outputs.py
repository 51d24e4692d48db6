"""The files that a report is written to."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from largetensor.report.files import save
from largetensor.report.json_format import results_text
from largetensor.report.junit import junit
from largetensor.report.markdown import markdown
from largetensor.report.overview import Overview
from largetensor.report.page import page
from largetensor.report.reading import RESULTS_NAME


class Output(NamedTuple):
    name: str  # in a folder of them all
    text: Callable[[Overview], str]


OUTPUTS = {
    "json": Output(RESULTS_NAME, lambda each: results_text(each.environment, each.results)),
    "junit": Output("junit.xml", junit),
    "markdown": Output("summary.md", markdown),
    "html": Output("report.html", page),
}


def in_folder(folder: Path) -> dict[str, Path]:
    return {kind: folder / output.name for kind, output in OUTPUTS.items()}


def write_outputs(overview: Overview, paths: Mapping[str, Path]) -> None:
    for kind, path in paths.items():
        save(path, OUTPUTS[kind].text(overview))
