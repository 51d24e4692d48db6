"""The manual's examples run as they are written, and its links and generated pages hold."""

import importlib.util
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from manual import api
from manual.pages import PAGES as GENERATED

import largetensor as lt
from largetensor.catalog import operators

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page.relative_to(ROOT)}-{i}": source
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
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


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    assert page.read_text() == GENERATED[page](), "run `python -m tools.manual`"


def test_the_api_page_has_every_public_name():
    assert sorted(name for names in api.SECTIONS.values() for name in names) == sorted(lt.__all__)


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        page = waiting.pop().resolve()
        if page not in reached:
            reached.add(page)
            links = re.findall(r"\]\(([\w./-]+\.md)", page.read_text())
            waiting += [page.parent / link for link in links]
    assert reached == {page.resolve() for page in PAGES}


def test_the_paths_that_the_manual_names_exist():
    text = "".join(page.read_text() for page in PAGES)
    paths = set(re.findall(r"`((?:[a-z_]+/)+(?:\w+\.(?:py|h))?)`", text))
    folders = [ROOT, ROOT / "largetensor", ROOT / "largetensor/catalog"]
    assert "engine/planning/plan.py" in paths
    assert [path for path in paths if not any((top / path).exists() for top in folders)] == []


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()

    def blocks(language):
        return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)

    def run(command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path}
        return subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    (kernel,), (build, test), (failure, limit) = blocks("c"), blocks("sh"), blocks("text")
    for name, source in zip(["test_relu.py", "limit.py"], blocks("py"), strict=True):
        (tmp_path / name).write_text(source)
    (tmp_path / "relu.c").write_text(kernel)
    assert run(build).returncode == 0
    printed = run(test).stdout
    assert [line for line in failure.splitlines() if line not in printed] == []
    assert run("python limit.py").stdout == limit

    (tmp_path / "relu.c").write_text(kernel.replace("uint32_t", "int64_t"))
    assert run(build).returncode == 0
    assert run("pytest --lt-json results.json").returncode == 0
    assert '"passed"' in (tmp_path / "results.json").read_text()
