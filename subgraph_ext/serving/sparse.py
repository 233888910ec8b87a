"""Inputs in compressed sparse rows: SciPy's matrices and arrays, and MXNet's. Neither is imported."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np


class _DType(NamedTuple):
    name: str


class Csr(ctypes.Structure):
    """`subgraph_ext_csr`, of float32. It stands where an array does, and keeps its `parts` alive."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("values", "columns", "row_starts")),
        ("count", ctypes.c_int64),
    ]
    dtype = _DType("csr")

    def __init__(self, matrix: Any) -> None:
        if len(matrix.shape) != 2:
            raise ValueError(f"a sparse input must be a matrix, and has the shape {matrix.shape}")
        if hasattr(matrix, "tocsr"):
            matrix = matrix.tocsr()
            if not matrix.has_canonical_format:  # entries in one place stand for their sum
                matrix = matrix.copy()
                matrix.sum_duplicates()
            parts = [matrix.data, matrix.indices, matrix.indptr]
        else:
            parts = [each.asnumpy() for each in (matrix.data, matrix.indices, matrix.indptr)]
        if parts[0].dtype.kind not in "biuf":
            raise TypeError(f"a sparse input must hold real numbers, not {parts[0].dtype}")
        self.shape = tuple(map(int, matrix.shape))
        self.parts = list(map(np.ascontiguousarray, parts, (np.float32, np.int64, np.int64)))
        values, columns, row_starts = self.parts
        if len(values) != len(columns) or (len(values) and len(row_starts) != self.shape[0] + 1):
            raise ValueError(f"the parts of a sparse input do not fit its shape {self.shape}")
        super().__init__(*(each.ctypes.data for each in self.parts), len(values))

    def checked_parts(self) -> list[np.ndarray]:
        """For NumPy and MXNet, which would misread a faulty matrix. The runtime checks its own."""
        values, columns, row_starts = self.parts
        width, count = self.shape[1], len(values)
        if (outside := columns[(columns < 0) | (columns >= width)]).size:
            raise ValueError(
                f"a sparse input of {width} columns has an entry in column {outside[0]}"
            )
        if count and (row_starts[0] or row_starts[-1] != count or (np.diff(row_starts) < 0).any()):
            raise ValueError(f"the rows of a sparse input do not run through its {count} entries")
        return self.parts

    def dense(self) -> np.ndarray:
        values, columns, row_starts = self.checked_parts()
        result = np.zeros(self.shape, np.float32)
        result[np.repeat(np.arange(len(row_starts) - 1), np.diff(row_starts)), columns] = values
        return result
