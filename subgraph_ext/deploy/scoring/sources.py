"""Reading the records to score, a few at a time."""

from __future__ import annotations

import contextlib
import functools
import itertools
import struct
import sys
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from .. import photographs, tables
from ..arrays import ArrayFile
from ..csv_reader import CsvReader
from ..models import Model, version_of

_RECORD_MAGIC = struct.pack("<I", 0xCED7230A)
_MOST_PHOTOGRAPH_BYTES = 1 << 30
_TOTALS = ("total", "totals", "subtotal", "grand total", "sum")


class Record(NamedTuple):
    place: str  # as a message names it
    id: str | int | None
    content: Any  # an item for each input by name, a photograph's bytes, or what is wrong with it


class Source(NamedTuple):
    records: Iterator[Record]
    total: int | None
    version: Any  # it changes when the records do
    has_photographs: bool = False


def open_source(path: Path, model: Model, flags: Namespace) -> Source:
    suffix = path.suffix.lower()
    is_table = path.is_file() and suffix in (".csv", ".tsv", ".txt", ".parquet")
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    if (flags.columns and not is_table) or (flags.id and not (is_table or suffix == ".npz")):
        raise ValueError(f"--id and --columns are for tables, and {path} is none")
    if path.is_dir() or suffix in photographs.SUFFIXES:
        folder = path if path.is_dir() else path.parent
        if not (names := photographs.names_in(path) if path.is_dir() else [path.name]):
            raise ValueError(f"the folder {path} has no photographs")
        return Source(_photographs(folder, names), len(names), _version(folder, names), True)
    if suffix == ".rec":
        return Source(_image_records(path), None, version_of(path), True)
    if suffix in (".npy", ".npz"):
        records = _arrays(path, model, flags.id)
    elif suffix == ".parquet":
        records = _parquet_rows(path, model, flags)
    elif is_table:
        records = _csv_rows(path, model, flags)
    else:
        raise ValueError(f"{path} is no folder, and no .rec, .npy, .npz, .csv or .parquet file")
    records = _naming(path, records)
    return Source(records, next(records), version_of(path))


def _naming(path: Path, records: Iterator[Any]) -> Iterator[Any]:
    """The readers give their count first, and then the records."""
    try:
        yield from records
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8; save it as 'CSV UTF-8'") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None


def _version(folder: Path, names: list[str]) -> int:
    checksum = 0
    for name in names:
        with contextlib.suppress(OSError):  # it will be named as a bad record
            checksum = zlib.crc32(ascii([name, version_of(folder / name)]).encode(), checksum)
    return checksum


def _photographs(folder: Path, names: list[str]) -> Iterator[Record]:
    for name in names:
        path = folder / name
        content: Any = ValueError("it is no file, or over 1 GiB")
        try:
            if path.is_file() and path.stat().st_size <= _MOST_PHOTOGRAPH_BYTES:
                content = path.read_bytes()
        except OSError as error:
            content = ValueError(error.strerror)
        text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        yield Record(text, text, content)


def _image_records(path: Path) -> Iterator[Record]:
    """MXNet's RecordIO, of the images that im2rec packs."""
    with path.open("rb") as file:
        if file.read(4) != _RECORD_MAGIC:
            raise ValueError(f"{path} is not a RecordIO file")
        numbers, has_next = itertools.count(1), True
        indexed = functools.cache(lambda: _indexed_offsets(path.with_suffix(".idx")))
        while has_next:
            start = file.tell()
            try:
                data, has_next = _record(file)
                labels, _, name, _ = struct.unpack_from("<IfQQ", data)
                place = f"record {next(numbers)} (id {name})"
                yield Record(place, name % 2**63, data[24 + 4 * labels :])
            except (ValueError, struct.error):
                has_next = _skip_to_record(file, start)
                # Only the index shows how many records the damage has wiped out.
                first, end = np.searchsorted(indexed(), [start, file.tell() - 4])
                for offset in (start - 4, *indexed()[first:end]):
                    damage = ValueError(f"it is truncated or damaged, at byte {offset}")
                    yield Record(f"record {next(numbers)}", -1, damage)


def _indexed_offsets(path: Path) -> np.ndarray:
    try:
        return np.sort(np.loadtxt(path, np.int64, delimiter="\t", usecols=1, ndmin=1))
    except (OSError, ValueError):  # the records need no index
        return np.zeros(0, np.int64)


def _record(file: IO[bytes]) -> tuple[bytes, bool]:
    """From after its magic number to after the next one's. That number within it cuts it in parts."""
    parts: list[bytes] = []
    while True:
        kind, size = divmod(struct.unpack("<I", file.read(4))[0], 1 << 29)
        data, following = file.read(size + -size % 4), file.read(4)
        if len(data) < size or kind > 3 or (kind > 1) != bool(parts):
            raise ValueError
        if following not in (b"", _RECORD_MAGIC) and (kind in (1, 2) or _RECORD_MAGIC in data):
            raise ValueError  # its length is wrong; else the next record's magic number is
        parts.append(data[:size])
        if kind in (0, 3):
            return _RECORD_MAGIC.join(parts), bool(following)


def _skip_to_record(file: IO[bytes], start: int) -> bool:
    file.seek(start)
    while block := file.read(1 << 20):
        words = np.frombuffer(block, "<u4", len(block) // 4)
        for at in np.flatnonzero(words == struct.unpack("<I", _RECORD_MAGIC)[0])[:1]:
            file.seek(4 * int(at) + 4 - len(block), 1)
            return True
    return False


def _arrays(path: Path, model: Model, id_name: str | None) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        if path.suffix.lower() == ".npy":
            streams: Any = {model.only_input("a .npy file"): stack.enter_context(path.open("rb"))}
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            wanted = {each.name: each.name for each in model.inputs}
            if len(wanted) == len(others := members.keys() - {id_name}) == 1:
                wanted = dict(zip(wanted, others))
            wanted.update({"": id_name} if id_name else {})
            if missing := set(wanted.values()) - members.keys():
                raise ValueError(f"it has the arrays {list(members)}, and not '{min(missing)}'")
            streams = {k: stack.enter_context(archive.open(members[v])) for k, v in wanted.items()}
        readers = {name: ArrayFile(stream) for name, stream in streams.items()}
        counts = {name: len(reader) for name, reader in readers.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"its arrays have different numbers of rows: {counts}")
        yield max(counts.values())
        for index, items in enumerate(zip(*readers.values())):
            content = dict(zip(readers, items))
            name = _as_id(content.pop("").tolist()) if id_name else None
            yield Record(f"row {index}", name, content)


def _as_id(value: Any) -> str | int:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return (
        value if type(value) is int and abs(value) < 2**63 else "" if value is None else str(value)
    )


def _csv_rows(path: Path, model: Model, flags: Namespace) -> Iterator[Any]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = CsvReader(file, model.inputs, flags.id, flags.columns, flags.header, flags.decimal)
        if rows.title_lines:
            print(f"skipping the title, up to line {rows.title_lines}", file=sys.stderr)
        yield None
        for row in rows:
            is_named = isinstance(row.items, ValueError)
            if rows.columns.id is not None and str(row.id).rstrip(":").lower() in _TOTALS:
                place = f"line {row.line}, column {rows.columns.id + 1}"
                print(f"{place}: '{row.id}' may be a sum, but counts as a row", file=sys.stderr)
            yield Record("" if is_named else f"line {row.line}", row.id, row.items)


def _parquet_rows(path: Path, model: Model, flags: Namespace) -> Iterator[Any]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        names = [name for name in file.schema_arrow.names if name not in index or name == flags.id]
        columns = tables.Columns(names, model.inputs, flags.id, flags.columns)
        used = {names[at] for some in columns.of_input.values() for at in some}
        for field in map(file.schema_arrow.field, sorted(used)):
            kind = field.type
            while hasattr(kind, "value_type"):
                kind = kind.value_type
            if not str(kind).startswith(("int", "uint", "halff", "float", "double", "bool", "dec")):
                raise ValueError(f"the column '{field.name}' holds {kind}; see --id and --columns")
        yield file.metadata.num_rows
        read = sorted(used if columns.id is None else {*used, names[columns.id]})
        numbers = itertools.count()
        for batch in file.iter_batches(256, columns=read, use_threads=False):
            cells = {name: batch[name].to_pylist() for name in read}
            for at, number in zip(range(len(batch)), numbers):
                name = None if columns.id is None else _as_id(cells[names[columns.id]][at])
                try:
                    content: Any = {
                        each.name: _item(
                            each,
                            [(names[c], cells[names[c]][at]) for c in columns.of_input[each.name]],
                        )
                        for each in model.inputs
                    }
                except ValueError as error:
                    content = error
                yield Record(f"row {number}", name, content)


def _item(entry: Any, cells: list[tuple[str, Any]]) -> np.ndarray:
    """A cell is a number, or a list of them. Lists of lists in one cell give the item's shape."""
    flat: list[Any] = []
    for name, value in cells:
        leaves = np.array(value, object).ravel().tolist() if isinstance(value, list) else [value]
        if None in leaves:
            raise ValueError(f"the column '{name}' has a null")
        if leaves and isinstance(leaves[0], list):
            raise ValueError(f"the column '{name}' has a null list, or lists of unequal lengths")
        flat += leaves
    is_integer = entry.dtype is not None and entry.dtype.kind in "iu"
    values = np.array(flat, None if is_integer else np.float64)
    own = np.shape(cells[0][1]) if len(cells) == 1 else ()
    if len(own) > 1 and (entry.shape is None or len(entry.shape) == 1 + len(own)):
        return values.reshape(own)
    return values.reshape(tables.require_shape(entry, len(flat)))
