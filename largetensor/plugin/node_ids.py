"""Which catalog case a pytest node is."""

import re

_CATALOG_NODE = re.compile(r"::test_(mocked|physical)\[(.+)\]$")


def case_of_node(node_id: str) -> tuple[str, str] | None:
    """Its id and its tier."""
    match = _CATALOG_NODE.search(node_id)
    return (match[2], match[1]) if match else None
