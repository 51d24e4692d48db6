"""Each generated page, and the function that gives its text."""

from pathlib import Path

from . import api, commands, findings

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {
    DOCS / "reference/api.md": api.page,
    DOCS / "reference/commands.md": commands.page,
    DOCS / "findings.md": lambda: findings.page((DOCS / "findings.md").read_text("utf-8")),
}
