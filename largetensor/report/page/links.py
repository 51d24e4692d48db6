"""Addresses within the page. `scripts/address.js` reads them."""

from urllib.parse import urlencode

from largetensor.report.overview import name_of
from largetensor.report.result import Result
from largetensor.report.text import visible


def link(**filters: str) -> str:
    return "#" + urlencode({name: visible(value) for name, value in filters.items() if value})


def case_link(result: Result) -> str:
    return link(case=name_of(result))
