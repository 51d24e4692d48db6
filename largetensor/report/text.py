"""Text from libraries and users, made safe to show."""

import re

# Control characters, lone surrogates, what XML forbids, and what reorders or breaks a line.
_UNSHOWABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_LINE = 300


def visible(text: str) -> str:
    """With escapes like `\\x1b` for what cannot be shown. Tabs and line ends stay."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    line = " ".join(visible(text).split())
    return line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "..."


def moment(started: str) -> str:
    """`2027-01-02T01:17:05+00:00` as `2027-01-02 01:17 UTC`."""
    match = re.fullmatch(r"([\d-]+)T(\d\d:\d\d)[\d:.]*(?:\+00:00|Z)", started)
    return f"{match[1]} {match[2]} UTC" if match else started


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
