"""Tables: which columns fill which input, and what we write in a cell."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..signature import Input


def find_column(names: Sequence[str], wanted: str) -> int:
    """By its name, in any letter case if none is exact, or by its number from 1."""
    wanted = wanted.strip()
    found = [at for at, name in enumerate(names) if name == wanted]
    found = found or [at for at, name in enumerate(names) if name.casefold() == wanted.casefold()]
    if len(found) > 1:
        raise ValueError(f"several columns are named '{wanted}'; give its number")
    if found:
        return found[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise ValueError(f"there is no column '{wanted}'; the first are {list(names[:10])}")


def item_shape(entry: Input, count: int) -> tuple[int, ...] | None:
    """That of one item of `count` numbers, or None if the input takes no such item."""
    if entry.shape is None or entry.sample is None:
        return (count,)
    if math.prod(entry.sample[1:]) == count:
        return entry.sample[1:]
    fixed = math.prod(size for size in entry.shape[1:] if size is not None)
    if entry.shape[1:].count(None) != 1 or not fixed or count % fixed:
        return None
    return tuple(count // fixed if size is None else size for size in entry.shape[1:])


class Columns:
    """A model's one input takes the columns in order. Several take `NAME`, or `NAME_0`, ..."""

    def __init__(
        self, names: Sequence[str], inputs: Sequence[Input], id_name: Any, chosen: Any,
        blank: Collection[int] = (),
    ) -> None:  # fmt: skip
        self.id = None if id_name is None else find_column(names, id_name)
        used = [at for at in range(len(names)) if at != self.id and at not in blank]
        if chosen is not None:
            used = [find_column(names, each) for each in chosen.split(",")]
        self.of_input = {inputs[0].name: used}
        for entry in inputs if len(inputs) > 1 else ():
            pattern = re.compile(re.escape(entry.name) + r"(?:[_.](\d+)|\[(\d+)\])?")
            found = [(pattern.fullmatch(names[at]), at) for at in used]
            numbered = sorted((int(m[1] or m[2] or 0), at) for m, at in found if m)
            if not numbered or len(dict(numbered)) < len(numbered):
                raise ValueError(
                    f"the model has several inputs, and '{entry.name}' needs one column of that "
                    f"name, or '{entry.name}_0', '{entry.name}_1' and so on; the first columns "
                    f"are {list(names[:10])}"
                )
            self.of_input[entry.name] = [at for _, at in numbered]


def require_shape(entry: Input, count: int) -> tuple[int, ...]:
    if (shape := item_shape(entry, count)) is None or not count:
        raise ValueError(
            f"a row has {count} numbers for the input '{entry.name}', whose shape is "
            f"{entry.shape}; see --id and --columns"
        )
    return shape


def text_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-\d+", text) else text


def number_cells(array: np.ndarray) -> list[list[str]]:
    """A row for each item, in the fewest digits that read back the same."""
    numbers = array.astype(np.uint8) if array.dtype == bool else array
    return numbers.reshape(len(array), math.prod(array.shape[1:])).astype(str).tolist()
