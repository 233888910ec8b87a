"""The names in the option `exclude`."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any


def patterns(exclude: Any) -> list[str]:
    given = exclude.split(",") if isinstance(exclude, str) else exclude or ()
    if not isinstance(given, (list, tuple, set)) or not all(isinstance(e, str) for e in given):
        raise TypeError(f"option 'exclude' must be a list of names, not {exclude!r}")
    return [each.strip() for each in given if each.strip()]


def matches(pattern: str, names: Iterable[str]) -> bool:
    """A block's name stands for those that Gluon makes from it."""
    stem = pattern.rstrip("_.")
    return any(
        name == pattern or name.startswith((f"{stem}_", f"{stem}.")) or fnmatchcase(name, pattern)
        for name in names
    )
