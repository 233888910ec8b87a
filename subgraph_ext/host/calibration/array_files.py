"""Arrays that a command line or a variable names: [NAME=]PATH of .npy files or photographs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...deploy import photographs
from .batches import FromFile

SHAPE = re.compile(r"[(\[]?\s*[1-9]\d*(\s*[,xX×]\s*[1-9]\d*)*\s*,?\s*[)\]]?")  # noqa: RUF001


class CalibrationFiles:
    """Each file is a batch. With several inputs, their files pair up in the order of their names."""

    def __init__(self, texts: Sequence[str], read: Callable[[Path], np.ndarray]) -> None:
        self._read = read
        self._files: dict[str, list[Path]] = {}
        for name, value in map(split_name, texts):
            if not value.strip():  # as from an unset variable; it would mean the current folder
                raise ValueError("a calibration path is empty")
            self._files.setdefault(name, []).extend(_files_at(Path(os.path.expanduser(value))))
        if "" in self._files and len(self._files) > 1:
            raise ValueError("name the input of all the calibration files, or of none")
        counts = {name: len(files) for name, files in self._files.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the inputs have different numbers of calibration files: {counts}")

    def __len__(self) -> int:
        return len(next(iter(self._files.values())))

    def __iter__(self) -> Iterator[FromFile]:
        for paths in zip(*self._files.values()):
            arrays = dict(zip(self._files, map(self._read, paths)))
            yield FromFile(arrays.get("", arrays), ", ".join(map(str, paths)))


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if not path.is_dir():
        return [path]
    # Hidden ones are an archiver's notes, such as ._0.npy.
    files = sorted(path.glob("[!.]*.[nN][pP][yY]"))
    files = files or [path / name for name in photographs.names_in(path)]
    if not files:
        raise ValueError(f"the calibration folder {path} has no .npy file or photograph")
    return files


def split_name(text: str) -> tuple[str, str]:
    """A path may hold "=" too, as in lr=0.1/x.npy."""
    name, found, value = text.partition("=")
    if not found or os.path.exists(os.path.expanduser(text)):
        return "", text
    names_a_value = SHAPE.fullmatch(value.strip()) or os.path.exists(os.path.expanduser(value))
    return (name.strip(), value) if names_a_value or os.sep not in name else ("", text)


def read_batch(path: Path, preparation: Callable[[], photographs.Preparation]) -> np.ndarray:
    if path.suffix.lower() not in photographs.SUFFIXES:
        return _read_array(path)
    prepare = preparation()
    try:
        return prepare(path.read_bytes())[None]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_array(path: Path) -> np.ndarray:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    try:
        # Mapped, so that a header which promises more than the file holds allocates nothing.
        values = np.lib.format.open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # NumPy passes on whatever parsing the header raised
        raise ValueError(f"{path} is truncated, or not a .npy file of numbers: {error}") from None
    if values.size == 0:
        raise ValueError(f"{path} is empty: its shape is {values.shape}")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {values.dtype}, not real numbers")
    # A model that does compute in float16 gets it back, exactly, in `fitted`.
    return np.array(values, np.float32 if values.dtype.str[1:] == "f2" else None, ndmin=1)
