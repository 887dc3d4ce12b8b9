"""Rows of text, lined up for a terminal."""

from collections.abc import Sequence


def columns(rows: Sequence[Sequence[str]]) -> str:
    """The first and last columns hold words, and those between them figures."""
    first, *middle, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:-1], middle), row[-1]]).rstrip()
        for row in rows
    )
