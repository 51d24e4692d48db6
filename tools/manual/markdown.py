"""The pieces of Markdown that the generated pages share."""

from collections.abc import Iterable, Sequence


def notice(what: str, source: str) -> str:
    return f"*{what} generated from {source} by `python -m tools.manual`. Edit those instead.*"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = []
    for row in [headings, ["---"] * len(headings), *rows]:
        cells = [cell.replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def code(text: str, language: str) -> str:
    return f"```{language}\n{text}\n```"


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block for block in blocks if block) + "\n"
