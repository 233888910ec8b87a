"""CSV as people save it."""

from __future__ import annotations

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..signature import Input
from .tables import Columns, find_column, item_shape, require_shape

_LINES_TO_JUDGE_BY, _BYTES_TO_JUDGE_BY = 1000, 1 << 20
_MISSING = (
    *("na", "n/a", "null", "none", "?", "-"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_TYPESET = {
    **str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'"),
    **str.maketrans("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", "   "),
    **{0xFEE0 + code: code for code in range(ord("!"), ord("~"))},  # the full-width forms
}
_NUMBERS = {  # by decimal mark
    mark: re.compile(
        rf"""[+-]? ( nan | inf(inity)? | (
            (\d+ | [1-9]\d{{0,2}} (?P<thousands>[{other}'\ ]) (\d{{2,3}}(?P=thousands))* \d{{3}})
            ([{mark}]\d*)? | [{mark}]\d+ ) (e[+-]?\d+)? )""",
        re.I | re.A | re.X,
    )
    for mark, other in (".,", ",.")
}

Line = tuple[int, list[str]]  # its number, and its cells


class Row(NamedTuple):
    line: int
    id: str | None
    items: dict[str, np.ndarray] | ValueError


class CsvReader:
    """The first lines show the separator, the decimal mark, the title and the header."""

    def __init__(
        self, lines: Iterable[str], inputs: Sequence[Input], id_name: str | None = None,
        chosen: str | None = None, header: bool | None = None, decimal: str | None = None,
    ) -> None:  # fmt: skip
        lines, first, size = iter(lines), [], 0
        for line in itertools.islice(lines, _LINES_TO_JUDGE_BY):
            first.append(line)
            if (size := size + len(line)) > _BYTES_TO_JUDGE_BY and len(first) > 2:
                break
        wanted = [*filter(None, [id_name]), *(chosen.split(",") if chosen else ())]
        if first and (stated := re.fullmatch(r"sep=(.)\s*", first[0])):  # as Excel takes it
            separator, first[0] = stated[1], ""
        else:
            takes_one = item_shape(inputs[0], 1) is not None and not item_shape(inputs[0], 2)
            separator = _separator(first, takes_one and len(inputs) == 1 and not wanted)
        rest = _lines(itertools.chain(first, lines), separator)
        if not (start := list(itertools.islice(rest, len(first)))):
            raise ValueError("the table has no rows")

        if header is None and (len(inputs) > 1 or not all(e.strip().isdecimal() for e in wanted)):
            header = True
        titles = 0 if header is False else _count_titles(start, not header and not id_name)
        self.title_lines, start = start[titles - 1][0] if titles else 0, start[titles:]
        if header is None:
            header = _is_header(start, id_name, chosen)
        names = start.pop(0)[1] if header else [""] * statistics.mode(len(row) for _, row in start)
        self._blank = _blank_columns(names, start, inputs[0], header, bool(id_name))
        if header and len(names) > 1 and not (names[0] or wanted or 0 in self._blank):
            id_name = "1"  # the index, as pandas writes it
        self._width = max({*range(len(names))} - self._blank, default=0) + 1
        self.columns = Columns(names, inputs, id_name, chosen, self._blank)
        self._inputs = [
            (each, at := self.columns.of_input[each.name], require_shape(each, len(at)))
            for each in inputs
        ]
        used = [at for columns in self.columns.of_input.values() for at in columns]
        columns = [[row[at] for _, row in start if len(row) >= self._width] for at in used]
        self._marks = [decimal] if decimal else _decimal_marks(itertools.chain(*columns))
        self._decimal = self._marks[0] if self._marks else _likely_mark(separator, columns)
        self._lines = itertools.chain(start, rest)

    def __iter__(self) -> Iterator[Row]:
        at = self.columns.id
        for line, cells in self._lines:
            name = None if at is None else cells[at] if at < len(cells) else ""
            try:
                yield Row(line, name, self._items(cells))
            except ValueError as error:
                yield Row(line, name, ValueError(f"line {line}, {error}"))

    def _items(self, cells: list[str]) -> dict[str, np.ndarray]:
        if len(cells) < self._width or any(cells[self._width :]):
            raise ValueError(f"it has {len(cells)} columns, not {self._width}")
        if filled := [at for at in self._blank if at < len(cells) and cells[at]]:
            raise ValueError(
                f"column {filled[0] + 1}: it has a value, and the first rows have none"
            )
        items = {}
        for entry, columns, shape in self._inputs:
            is_integer = entry.dtype is not None and entry.dtype.kind in "iu"
            texts = [cells[at] for at in columns]
            try:  # what is plain needs no look at each cell
                if "_" in (joined := "".join(texts)) or ("." in joined and self._decimal != "."):
                    raise ValueError
                plain = [t.replace(",", ".") for t in texts] if self._decimal == "," else texts
                values = np.array(plain, np.int64 if is_integer else np.float64)
            except (ValueError, OverflowError):
                values = np.array([self._number(cells[at], at) for at in columns])
            items[entry.name] = values.reshape(shape)
        return items

    def _number(self, text: str, at: int) -> float:
        if not (readings := _readings(text)):
            fault = f"'{text[:40]}' is not a number" if text else "it is empty"
            raise ValueError(f"column {at + 1}: {fault}")
        if len(set(readings.values())) == 1:
            plain = readings.popitem()[1]
        elif self._decimal and (self._decimal in text or len(self._marks) == 1):
            plain = readings[self._decimal]
        else:
            raise ValueError(
                f"column {at + 1}: '{text}' may be thousands or decimals; see --decimal"
            )
        return int(plain) if plain.lstrip("+-").isdecimal() and len(plain) < 19 else float(plain)


def _readings(cell: str) -> dict[str, str]:
    """As Python spells it, for each decimal mark with which it is a number."""
    text = cell.translate(_TYPESET)
    return {
        mark: text.replace(found["thousands"] or "_", "").replace(mark, ".")
        for mark, pattern in _NUMBERS.items()
        if (found := pattern.fullmatch(text))
    }


def _decimal_marks(cells: Iterable[str]) -> list[str]:
    """Those that some number can only be read with, the commonest first."""
    marks = Counter(mark for each in map(_readings, cells) if len(each) == 1 for mark in each)
    return [mark for mark, _ in marks.most_common()]


def _likely_mark(separator: str, columns: Sequence[Sequence[str]]) -> str | None:
    """Where no number shows it. A spreadsheet whose dots mark thousands separates by semicolons or
    tabs, and writes 999 beside 1.000; fixed decimals give every number of a column its dot."""
    if separator in ", ":
        return "."
    dots = [{"." in cell for cell in column if _readings(cell)} for column in columns]
    is_fixed = {True} in dots and {True, False} not in dots
    return "." if is_fixed and (separator != ";" or len(columns) == 1) else None


def _is_text(cell: str) -> bool:
    return bool(cell) and not _readings(cell) and cell.lower() not in _MISSING


def _lines(lines: Iterable[str], separator: str) -> Iterator[Line]:
    """Those that are not empty. A stray quote would take the rows after it into one cell, so that
    stops the reading."""
    stripped = (line.strip() if separator == " " or line.isspace() else line for line in lines)
    reader, line = csv.reader(stripped, delimiter=separator, skipinitialspace=True, strict=True), 0
    try:
        for raw in reader:
            if any(cells := list(map(str.strip, raw))) or raw == [""]:  # "" is a missing value
                yield line + 1, cells
            line = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"line {line + 1} has a stray quote, or too long a cell: {error}"
        ) from None


def _separator(lines: Sequence[str], has_one_column: bool) -> str:
    """The first that most lines hold outside quotes. A comma may also be a decimal mark."""
    bare = [re.sub(r'"[^"]*"', "0", line.strip(" \r\n")) for line in lines if line.strip()]
    # A title has no say, unless there is nothing else.
    bare = [line for line in bare if line[0] != "#" and re.search(r"\d", line)] or bare
    for separator in "\t;|" if has_one_column else "\t;|, ":
        if 2 * sum(separator in line for line in bare) > len(bare):
            return separator
    return ";"


def _count_titles(lines: Sequence[Line], may_lack_header: bool) -> int:
    """The comments and short rows above a header. Without one, only what cannot be a record."""
    rows = [cells for _, cells in lines]
    lengths = [max((at + 1 for at, cell in enumerate(row) if cell), default=0) for row in rows]
    usual = max(Counter(lengths).items(), key=lambda pair: pair[::-1])[0]
    count = 0
    while count < len(rows) - 1 and (lengths[count] < usual or _is_comment(rows[count])):
        count += 1
    if all(map(_is_text, filter(None, rows[count]))) and all(map(_has_text, rows[:count])):
        return count
    for at, row in enumerate(rows[:count] if may_lack_header else ()):
        if not (_is_comment(row) or (lengths[at] == 1 and _is_text(row[0]))):
            return at
    return count if may_lack_header else 0


def _is_comment(row: Sequence[str]) -> bool:
    """A record's id may start with # too."""
    is_wordy = _has_text(row) and not any(map(_readings, row))
    return row[0].startswith("# ") or (row[0].startswith("#") and is_wordy)


def _has_text(row: Sequence[str]) -> bool:
    return any(map(_is_text, row))


def _is_header(lines: Sequence[Line], id_name: str | None, chosen: str | None) -> bool:
    line, names = lines[0]
    used: Iterable[int] = range(len(names))
    if chosen:
        used = [find_column([""] * len(names), each) for each in chosen.split(",")]
    judged = [at for at in used if names[at] and str(at + 1) != id_name]
    texts = [at for at in judged if _is_text(names[at])]
    # Columns may be numbered, or named for years.
    numbers = [int(names[at]) for at in judged if re.fullmatch(r"[0-9]{1,18}", names[at])]
    counts_up = bool(numbers) and numbers == list(range(numbers[0], numbers[0] + len(judged)))
    below = [cells[at] for _, cells in lines[1:] for at in judged if at < len(cells)]
    has_reals = 2 * sum("." in cell or "," in cell for cell in below) > len(below)
    is_numbered = counts_up and (
        (numbers[0] == 0 and len(numbers) > 2)
        or (has_reals and (len(numbers) > 1 or not numbers[0]))
    )
    if is_numbered or 0 < len(texts) < len(judged):
        at = texts[0] if texts else judged[0]
        raise ValueError(
            f"line {line}, column {at + 1}: '{names[at][:40]}' leaves it open whether the line "
            "holds names or data; see --header, --no-header and --id"
        )
    return bool(texts)


def _blank_columns(
    names: Sequence[str], lines: Sequence[Line], entry: Input, header: bool, has_id: bool
) -> set[int]:
    """Those with no name and no value: a gap in a sheet, or a separator that ends each line."""
    filled = {at for _, cells in [(0, names), *lines] for at, cell in enumerate(cells) if cell}
    blank = {*range(len(names))} - filled
    last = max(filled, default=0)
    # Without a header, a gap may be a value that the model lacks.
    if header or (len(lines) > 1 and item_shape(entry, last + 1 - has_id) is None):
        return blank
    return {at for at in blank if at > last}
