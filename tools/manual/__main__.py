"""Writes the manual's generated pages: `python -m tools.manual`."""

from .pages import PAGES

for path, render in PAGES.items():
    path.write_text(render(), "utf-8")
