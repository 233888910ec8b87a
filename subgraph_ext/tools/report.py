"""Results that are plain data and also print well."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any


class Report(dict[str, Any]):
    """A dict that json can write, whose str() is for people."""

    def __init__(self, data: dict[str, Any], text: str) -> None:
        super().__init__(data)
        self.text = text

    def __str__(self) -> str:
        return self.text


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Columns of numbers are set right, the others left."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    columns = []
    for column in zip(*cells):
        numeric = all(cell[:1].isdigit() or cell == "-" for cell in column[1:])
        width = max(map(len, column))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns))


def some(names: Sequence[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
