"""Batches of arrays that wait in an unnamed temporary file, and not in memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_Place = tuple[int, tuple[int, ...], np.dtype]  # an array's offset, shape and dtype


class SpoolFile:
    """It goes with the last spool in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def append(self, array: np.ndarray) -> _Place:
        place = self.size, array.shape, array.dtype
        self.size += self._file.write(_bytes_of(array).data)
        self._file.flush()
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
    """Written once, and then read any number of times, also by several readers at once."""

    def __init__(self, batches: Iterable[Sequence[np.ndarray]], file: SpoolFile) -> None:
        self._file = file
        self._places = [list(map(file.append, arrays)) for arrays in batches]

    def __len__(self) -> int:
        return len(self._places)

    def read(self, positions: Sequence[int]) -> Iterator[list[np.ndarray]]:
        """The arrays at these positions in each batch."""
        return ([self._file.read(*places[at]) for at in positions] for places in self._places)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
