"""The names in the option `exclude`."""

from __future__ import annotations

from collections.abc import Collection, Set, ValuesView
from fnmatch import fnmatchcase
from typing import Any


def entries(exclude: Any) -> list[Any]:
    if isinstance(exclude, str):
        exclude = exclude.split(",")
    elif hasattr(exclude, "values"):  # what `collect_params` gives
        exclude = exclude.values()
    given = exclude if isinstance(exclude, (list, tuple, Set, ValuesView)) else [exclude]
    stripped = (each.strip() if isinstance(each, str) else each for each in given)
    return [each for each in stripped if each not in (None, "")]


def names_any(entry: Any, names: Collection[str]) -> bool:
    """An entry is a name, a Gluon block or a Parameter."""
    if isinstance(entry, str):
        return _matches(entry, names)
    if hasattr(entry, "collect_params"):
        return any(names_any(each, names) for each in entry.collect_params().values())
    if hasattr(entry, "grad_req"):
        return entry.var().name in names
    raise TypeError(f"option 'exclude' must be a list of names or blocks, and has {entry!r}")


def _matches(pattern: str, names: Collection[str]) -> bool:
    """A block's name stands for those that Gluon makes from it."""
    stem = pattern.rstrip("_.")
    return any(
        name == pattern or name.startswith((f"{stem}_", f"{stem}.")) or fnmatchcase(name, pattern)
        for name in names
    )
