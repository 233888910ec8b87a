"""The native library, called directly. This mirrors lib_src/abi/direct.cc."""

from __future__ import annotations

import ctypes
import functools
import json
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

NATIVE_OPERATOR = "_onednn_ext"
PYTHON_OPERATOR = "_subgraph_ext_python"
DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
TYPE_CODES = {**{name: code for code, name in enumerate(DTYPES)}, "csr": 64}
_LIBRARY = "lib/libsubgraph_ext.so"
_CODES = {np.dtype(name): code for code, name in enumerate(DTYPES)}

Type = tuple[tuple[int, ...], np.dtype]  # a shape and a dtype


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
    loaded.sx_hash.restype = ctypes.c_uint64
    return loaded


def failure() -> RuntimeError:
    return RuntimeError(library().sx_error().decode(errors="replace"))


def call(name: str, *arguments: Any) -> str:
    """The text that an entry point answers. It may hold names from a file, which are any bytes."""
    function = getattr(library(), name)
    function.restype = c_char_p
    result = function(*(each.encode() if isinstance(each, str) else each for each in arguments))
    if result is None:
        raise failure()
    return result.decode(errors="replace")


def digest(data: Any) -> str:
    """The hash that the native loader checks, of any contiguous buffer."""
    view = np.frombuffer(data, np.uint8)
    return f"{library().sx_hash(c_void_p(view.ctypes.data), c_size_t(view.size)):016x}"


def describe() -> dict[str, Any]:
    """The ABI, oneDNN's version, the instruction set and the default number of threads."""
    return json.loads(call("sx_describe"))


def cache_info() -> dict[str, Any]:
    """Hits, misses, evictions, bytes and keys of the cache of compiled shapes."""
    info = json.loads(call("sx_cache_report"))
    info["keys"] = [_cache_key(*entry) for entry in info["keys"]]
    return info


def _cache_key(model: str, threads: int, *numbers: int) -> dict[str, Any]:
    shapes, dtypes = [], []
    while numbers:
        dtype, rank = numbers[:2]
        dtypes += [name for name, code in TYPE_CODES.items() if code == dtype]
        shapes.append(list(numbers[2 : 2 + rank]))
        numbers = numbers[2 + rank :]
    return {"model": model, "threads": threads, "shapes": shapes, "dtypes": dtypes}


def set_cache_capacity(capacity: int) -> None:
    """Sets the bytes that the cache may keep beyond what the models in use need."""
    if isinstance(capacity, bool) or not isinstance(capacity, int) or not 0 <= capacity < 2**63:
        raise ValueError(f"the cache's capacity must be a number of bytes, not {capacity!r}")
    call("sx_cache_capacity", c_int64(capacity))


def set_memory_limit(limit: int) -> None:
    """Sets the bytes that one call may need for its intermediate tensors and its outputs."""
    if isinstance(limit, bool) or not isinstance(limit, int) or not 0 < limit < 2**63:
        raise ValueError(f"the memory limit must be a number of bytes, not {limit!r}")
    call("sx_memory_limit", c_int64(limit))


def clear_cache() -> None:
    """Drops every cached shape and packed weight; models make them again when next called."""
    call("sx_cache_clear")


def set_tuned(layer: str, algorithm: str) -> None:
    call("sx_tuned", layer, algorithm)


class Binding:
    """Keeps weights alive, so that a node which carries `name` may trust their versions."""

    def __init__(self, arrays: object) -> None:
        self.arrays = arrays
        self.name = call("sx_binding_open")
        weakref.finalize(self, call, "sx_binding_close", self.name).atexit = False


def as_numpy(array: Array) -> np.ndarray:
    """A view that is valid only as long as the memory behind `array`."""
    if not 0 <= array.dtype < len(DTYPES):
        raise TypeError(f"NumPy has no dtype for MXNet's code {array.dtype}")
    shape, dtype = array.shape[: array.rank], np.dtype(DTYPES[array.dtype])
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    memory: Any = (c_char * size).from_address(array.data) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


def described(arrays: Sequence[np.ndarray]) -> tuple[Any, c_size_t]:
    """As the library takes them: each as an `Array`, and their number."""
    entries = (Array * len(arrays))()
    for entry, array in zip(entries, arrays):
        if array.dtype not in _CODES or not array.flags.c_contiguous:
            raise TypeError(f"expected a contiguous array of one of {DTYPES}, not {array.dtype}")
        entry.data, entry.shape = array.ctypes.data, (c_int64 * array.ndim)(*array.shape)
        entry.rank, entry.dtype = array.ndim, _CODES[array.dtype]
    return entries, c_size_t(len(arrays))


class Runner:
    """One compiled node on NumPy arrays, for tuning and the tools. Any thread may call it."""

    def __init__(self, attrs: Mapping[str, str], frozen: np.ndarray | None) -> None:
        self._frozen = [] if frozen is None else [frozen]
        self._binding = Binding(self._frozen)
        self._handle = c_void_p()
        self._last: tuple[list[Type] | None, list[Type]] = None, []  # of inputs, and of outputs
        names = (attrs.get(key, "") for key in ("plan", "plan_hash", "artifact"))
        call("sx_region_open", *names, self._binding.name, ctypes.byref(self._handle))
        weakref.finalize(self, call, "sx_region_close", self._handle).atexit = False

    def _call(self, name: str, inputs: Sequence[np.ndarray], *rest: Any) -> str:
        return call(name, self._handle, *described([*inputs, *self._frozen]), *rest)

    def output_types(self, inputs: Sequence[np.ndarray]) -> list[Type]:
        """Nothing runs."""
        taken, given = self._last
        if taken != (types := [(each.shape, each.dtype) for each in inputs]):
            lines = map(str.split, self._call("sx_region_types", inputs).splitlines())
            given = [(tuple(map(int, shape)), np.dtype(dtype)) for dtype, *shape in lines]
            self._last = types, given
        return given

    def shapes(self, inputs: Sequence[np.ndarray]) -> list[tuple[int, ...]]:
        return [shape for shape, _ in self.output_types(inputs)]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = [np.empty(*each) for each in self.output_types(inputs)]
        self._call("sx_region_run", inputs, *described(outputs))
        return outputs

    def profile(
        self, inputs: Sequence[np.ndarray], repeats: int, algorithm: str = "", pieces: bool = False
    ) -> Any:
        """A row for each step or fused group, with median times. With no repeats, nothing runs.

        With `pieces`, one thread runs everything, and times each piece of each thread's share.
        """
        return json.loads(self._call("sx_region_profile", inputs, algorithm, repeats, pieces))
