"""The manual's Python examples run as they are written."""

import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from largetensor.catalog import operators

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}-{i}": source
    for page in PAGES
    for i, source in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path):
    for library in re.findall(r"^import (torch|jax|numba)", EXAMPLES[name], re.MULTILINE):
        if not importlib.util.find_spec(library):
            pytest.skip(f"{library} is not installed")
    command = [sys.executable, "-c", EXAMPLES[name]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text().lower() if anchor else "", re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]


def test_the_table_of_operators_is_up_to_date():
    script = runpy.run_path(str(ROOT / "tools/operator_table.py"))
    table, (heading, cells) = script["read"](), script["column"]("numpy")
    variants = {op: str(len(entries)) for op, entries in operators().items()}
    assert {op: row["Variants"] for op, row in table.items()} == variants
    if heading in table["add"]:  # another version has other operators
        assert {op: row[heading] for op, row in table.items()} == cells
