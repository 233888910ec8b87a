"""Batches of arrays that wait in an unnamed temporary file, and not in memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

_Place = tuple[int, tuple[int, ...], np.dtype]  # an array's offset, shape and dtype


class SpoolFile:
    """It goes with the last spool in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def write(self, batches: Iterable[Sequence[np.ndarray]]) -> list[Spool]:
        """A spool for each array of a batch."""
        places = [list(map(self._append, arrays)) for arrays in batches]
        self._file.flush()
        return [Spool(self, each) for each in zip(*places)]

    def _append(self, array: np.ndarray) -> _Place:
        place = self.size, array.shape, array.dtype
        self.size += self._file.write(_bytes_of(array).data)
        return place

    def read(self, offset: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        rest = _bytes_of(array)
        while rest.size:
            count = os.preadv(self._file.fileno(), [rest.data], offset)
            if not count:
                raise OSError("a temporary file of calibration data was cut short")
            rest, offset = rest[count:], offset + count
        return array


class Spool:
    """One tensor's value in each batch. Several readers may read it at once."""

    def __init__(self, file: SpoolFile, places: Sequence[_Place]) -> None:
        self._file, self._places = file, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, batch: int) -> np.ndarray:
        return self._file.read(*self._places[batch])


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
