"""The native library, called directly. This mirrors lib_src/abi/direct.cc."""

from __future__ import annotations

import ctypes
import functools
import json
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

NATIVE_OPERATOR = "_onednn_ext"
PYTHON_OPERATOR = "_subgraph_ext_python"
DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
_LIBRARY = "lib/libsubgraph_ext.so"


class Array(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("shape", ctypes.POINTER(c_int64)),
        ("rank", c_int),
        ("dtype", c_int),
        ("version", c_size_t),
    ]


def lib_path() -> str:
    """The absolute path of the extension library."""
    path = Path(__file__).resolve().parent / _LIBRARY
    if not path.exists():
        # A checkout in the working folder hides the installed package, which has the library.
        from importlib import metadata

        for distribution in metadata.distributions(name="subgraph_ext"):
            installed = Path(str(distribution.locate_file(f"subgraph_ext/{_LIBRARY}")))
            if installed.exists():
                return str(installed.resolve())
        raise FileNotFoundError(f"{path} has not been built: run `pip install .`")
    return str(path)


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(lib_path())
    loaded.sx_error.restype = c_char_p
    loaded.sx_copy_string.restype = c_void_p
    loaded.sx_hash.restype = ctypes.c_uint64
    return loaded


def _call(name: str, *arguments: Any) -> str:
    function = getattr(library(), name)
    function.restype = c_char_p
    result = function(*(each.encode() if isinstance(each, str) else each for each in arguments))
    if result is None:
        raise RuntimeError(library().sx_error().decode(errors="replace"))
    return result.decode()


def digest(data: Any) -> str:
    """The hash that the native loader checks, of any contiguous buffer."""
    view = np.frombuffer(data, np.uint8)
    return f"{library().sx_hash(c_void_p(view.ctypes.data), c_size_t(view.size)):016x}"


def describe() -> dict[str, Any]:
    """The ABI, oneDNN's version, the instruction set and the default number of threads."""
    return json.loads(_call("sx_describe"))


def cache_info() -> dict[str, Any]:
    """Hits, misses, evictions, bytes and keys of the cache of compiled shapes."""
    info = json.loads(_call("sx_cache_report"))
    info["keys"] = [_cache_key(*entry) for entry in info["keys"]]
    return info


def _cache_key(model: str, threads: int, *numbers: int) -> dict[str, Any]:
    shapes, dtypes = [], []
    while numbers:
        dtype, rank = numbers[:2]
        dtypes.append(DTYPES[dtype])
        shapes.append(list(numbers[2 : 2 + rank]))
        numbers = numbers[2 + rank :]
    return {"model": model, "threads": threads, "shapes": shapes, "dtypes": dtypes}


def set_cache_capacity(capacity: int) -> None:
    """Sets the bytes that the cache may keep beyond what the models in use need."""
    if isinstance(capacity, bool) or not isinstance(capacity, int) or not 0 <= capacity < 2**63:
        raise ValueError(f"the cache's capacity must be a number of bytes, not {capacity!r}")
    _call("sx_cache_capacity", c_int64(capacity))


def clear_cache() -> None:
    """Drops every cached shape and packed weight; models make them again when next called."""
    _call("sx_cache_clear")


def set_tuned(layer: str, algorithm: str) -> None:
    _call("sx_tuned", layer, algorithm)


class Binding:
    """Keeps weights alive, so that a node which carries `name` may trust their versions."""

    def __init__(self, arrays: object) -> None:
        self.arrays = arrays
        self.name = _call("sx_binding_open")
        weakref.finalize(self, _call, "sx_binding_close", self.name).atexit = False

    def take_loss(self) -> float:
        return float(_call("sx_binding_loss", self.name))


def as_numpy(array: Array) -> np.ndarray:
    """A view that is valid only as long as the memory behind `array`."""
    if not 0 <= array.dtype < len(DTYPES):
        raise TypeError(f"NumPy has no dtype for MXNet's code {array.dtype}")
    shape, dtype = array.shape[: array.rank], np.dtype(DTYPES[array.dtype])
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(array.data) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


def _arrays(arrays: Sequence[np.ndarray]) -> tuple[Any, c_size_t]:
    described = (Array * len(arrays))()
    for slot, array in zip(described, arrays):
        if not array.flags.c_contiguous or array.dtype.name not in DTYPES:
            raise TypeError(f"expected a contiguous array of one of {DTYPES}, not {array.dtype}")
        slot.data, slot.shape = array.ctypes.data, (c_int64 * array.ndim)(*array.shape)
        slot.rank, slot.dtype = array.ndim, DTYPES.index(array.dtype.name)
    return described, c_size_t(len(arrays))


class Runner:
    """A compiled node, run on NumPy arrays without MXNet. Any thread may call it."""

    def __init__(self, attrs: Mapping[str, str], frozen: np.ndarray | None) -> None:
        self._frozen = [] if frozen is None else [frozen]
        self._binding = Binding(self._frozen)
        self._handle = c_void_p()
        names = (attrs.get(key, "") for key in ("plan", "plan_hash", "artifact"))
        _call("sx_region_open", *names, self._binding.name, ctypes.byref(self._handle))
        weakref.finalize(self, _call, "sx_region_close", self._handle).atexit = False

    def _types(self, arrays: tuple[Any, c_size_t]) -> list[tuple[tuple[int, ...], str]]:
        lines = map(str.split, _call("sx_region_types", self._handle, *arrays).splitlines())
        return [(tuple(map(int, shape)), dtype) for dtype, *shape in lines]

    def shapes(self, inputs: Sequence[np.ndarray]) -> list[tuple[int, ...]]:
        """Those of the outputs. Nothing runs."""
        return [shape for shape, _ in self._types(_arrays([*inputs, *self._frozen]))]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = _arrays([*inputs, *self._frozen])
        outputs = [np.empty(shape, dtype) for shape, dtype in self._types(arrays)]
        _call("sx_region_run", self._handle, *arrays, *_arrays(outputs))
        return outputs

    def profile(
        self, inputs: Sequence[np.ndarray], repeats: int, algorithm: str = "", pieces: bool = False
    ) -> Any:
        """A row for each step or fused group, with median times. With no repeats, nothing runs.

        With `pieces`, one thread runs everything, and times each piece of each thread's share.
        """
        arrays = _arrays([*inputs, *self._frozen])
        return json.loads(
            _call("sx_region_profile", self._handle, *arrays, algorithm, repeats, pieces)
        )
