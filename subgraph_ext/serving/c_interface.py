"""include/subgraph_ext.h, for ctypes."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from ctypes import POINTER, addressof, c_char, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from .. import native

MAX_RANK = 16


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("data", c_void_p),
    ]

    @classmethod
    def of(cls, shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
        if len(shape) > MAX_RANK:
            raise ValueError(f"an array has {len(shape)} dimensions, and the limit is {MAX_RANK}")
        return cls(None, native.TYPE_CODES[dtype.name], len(shape), tuple(shape))

    @property
    def label(self) -> str:
        """A name from a file may be any bytes."""
        return str(self.name.decode(errors="replace"))

    @property
    def type(self) -> native.Type:
        return tuple(self.shape[: self.rank]), np.dtype(native.DTYPES[self.dtype])


class File(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("data", c_char_p), ("size", c_size_t)]


class Options(ctypes.Structure):
    _fields_ = [
        ("symbol", File),
        ("params", File),
        ("weights", POINTER(Tensor)),
        ("weight_count", c_int32),
        ("threads", c_int32),
        ("winograd", c_int32),
        ("layout", c_char_p),
    ]


class Tensors:
    """Tensors of given types, with all but their addresses prepared."""

    def __init__(self, types: Sequence[native.Type]) -> None:
        self.types, self.count = types, len(types)
        self._pack = struct.Struct(f"{Tensor.data.offset}sP" * len(types)).pack
        self._fields: list[Any] = [part for each in types for part in (bytes(Tensor.of(*each)), 0)]

    def at(self, addresses: Sequence[int] | None = None) -> bytes:
        fields = self._fields.copy()
        if addresses:
            fields[1::2] = addresses
        return self._pack(*fields)


@functools.cache
def library() -> ctypes.CDLL:
    loaded = native.library()
    loaded.subgraph_ext_open.restype, loaded.subgraph_ext_free.restype = c_void_p, None
    loaded.subgraph_ext_last_error.restype = c_char_p
    return loaded


def last_error() -> str:
    return str(library().subgraph_ext_last_error().decode(errors="replace"))


def checked(status: int) -> int:
    if status < 0:
        raise RuntimeError(last_error())
    return status


_first_byte: Any = c_char.from_buffer


def addresses_of(arrays: Sequence[np.ndarray]) -> list[int]:
    try:
        return [*map(addressof, map(_first_byte, arrays))]  # a third of the time of .ctypes
    except (TypeError, ValueError):  # one is read-only, empty or not contiguous
        return list(map(_address_of, arrays))


def _address_of(array: Any) -> int:
    if isinstance(array, ctypes.Structure):  # a sparse matrix
        return addressof(array)
    if not array.flags.c_contiguous:
        raise TypeError("expected contiguous arrays")
    return array.ctypes.data
