"""Reading NumPy's files a part at a time. A header that promises too much allocates nothing."""

from __future__ import annotations

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np


class ArrayFile:
    """The items of a .npy file. Mapping it would fill the memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        formats = np.lib.format
        try:
            is_first = formats.read_magic(stream) == (1, 0)
            header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = header(stream)
        except Exception as error:  # NumPy passes on whatever parsing the header raised
            raise ValueError(f"it is truncated, or not a .npy file: {error}") from None
        if self.dtype.hasobject or min(self.shape, default=0) < 0:
            raise ValueError(f"it holds {self.dtype} of the shape {self.shape}, not numbers")
        self._stream, self.start = stream, stream.tell()

    def view(self, data: Any, shape: tuple[int, ...]) -> np.ndarray:
        if len(data) < math.prod(shape) * self.dtype.itemsize:
            raise ValueError(f"it is truncated: its header promises the shape {self.shape}")
        values = np.frombuffer(data, self.dtype, math.prod(shape))
        return values.reshape(shape, order="F" if self._is_fortran else "C")

    def __len__(self) -> int:
        if not self.shape:
            raise ValueError("it holds one number, and no rows")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[np.ndarray]:
        if self._is_fortran and isinstance(self._stream, zipfile.ZipExtFile):
            with tempfile.TemporaryFile() as copy:  # an archive seeks by reading it again
                self._stream.seek(0)
                shutil.copyfileobj(self._stream, copy)
                copy.seek(0)
                yield from ArrayFile(copy)
            return
        rows, columns, size = len(self), math.prod(self.shape[1:]), self.dtype.itemsize
        step = max((1 << 20) // max(columns * size, 1), 1)
        for first in range(0, rows, step):
            count, parts = min(step, rows - first), []
            if not self._is_fortran:
                parts.append(self._stream.read(count * columns * size))
            for column in range(columns * self._is_fortran):  # as pandas gives them
                self._stream.seek(self.start + (column * rows + first) * size)
                parts.append(self._stream.read(count * size))
            yield from self.view(b"".join(parts), (count, *self.shape[1:]))
