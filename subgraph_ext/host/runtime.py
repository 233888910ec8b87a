"""The running MXNet: its version, and its arrays and symbols as ours."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str_array, check_call

from ..graph import Graph, Ref, Spec, dumps, loads

IS_V2 = mx.__version__.startswith("2.")
# Without both flags, MXNet makes an operator's state anew on every call.
STATIC = {"static_alloc": True, "static_shape": True}


def to_json(symbol: Any) -> str:
    text = ctypes.c_char_p()
    # Not symbol.tojson(), which on 2.0 also removes AMP's casts.
    check_call(_LIB.MXSymbolSaveToJSON(symbol.handle, ctypes.byref(text)))
    return (text.value or b"").decode()


def to_graph(symbol: Any) -> Graph:
    return loads(to_json(symbol))


def to_symbol(graph: Graph, outputs: list[Ref] | None = None, like: Any = None) -> Any:
    """`like` is a symbol whose class, classic or NumPy-style, the result takes."""
    graph.attrs = {**graph.attrs, "mxnet_version": ["int", _version()]}
    symbol = from_json(dumps(graph, outputs))
    return symbol if like is None else with_class_of(symbol, like)


def as_symbol(graph: Graph) -> Any:
    """A graph as an MXNet Symbol, for a backend that wants MXNet to run a region."""
    return to_symbol(graph)


def output_names(graph: Graph) -> list[str]:
    """Each depends on its node alone, so MXNet need not parse the rest of the graph."""
    return to_symbol(
        Graph(Ref(ref.node.alone(), ref.output) for ref in graph.outputs)
    ).list_outputs()


def with_class_of(symbol: Any, like: Any) -> Any:
    return symbol.as_np_ndarray() if isinstance(like, mx.sym.numpy._Symbol) else symbol


def _version() -> int:
    version = ctypes.c_int()
    check_call(_LIB.MXGetVersion(ctypes.byref(version)))
    return version.value


def from_json(text: str) -> Any:
    handle = ctypes.c_void_p()
    check_call(_LIB.MXSymbolCreateFromJSON(text.encode(), ctypes.byref(handle)))
    return mx.sym.Symbol(handle)


def operator_handle(name: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle


def bare_operator(creator: ctypes.c_void_p, attrs: Sequence[tuple[str, str]]) -> Any:
    """A symbol of one operator that has no inputs yet."""
    handle = ctypes.c_void_p()
    keys, values = (c_str_array([pair[side] for pair in attrs]) for side in (0, 1))
    check_call(
        _LIB.MXSymbolCreateAtomicSymbol(creator, len(attrs), keys, values, ctypes.byref(handle))
    )
    return mx.sym.Symbol(handle)


@contextlib.contextmanager
def shape_semantics(is_numpy: bool) -> Iterator[None]:
    """MXNet's own scope refuses to leave NumPy's shapes while NumPy's arrays are on."""
    if is_numpy == mx.is_np_shape():
        yield
        return
    previous = ctypes.c_int()
    check_call(_LIB.MXSetIsNumpyShape(int(is_numpy), ctypes.byref(previous)))
    try:
        yield
    finally:
        check_call(_LIB.MXSetIsNumpyShape(previous, ctypes.byref(ctypes.c_int())))


def load_arrays(file: object) -> Any:
    """From a path or bytes. A params file loads only under the shape semantics that saved it."""

    def load() -> Any:
        return mx.nd.load_frombuffer(file) if isinstance(file, bytes) else mx.nd.load(str(file))

    try:
        return load()
    except mx.MXNetError as error:
        if "np shape" not in str(error):
            raise
    with shape_semantics(not mx.is_np_shape()):
        return load()


def device_of(array: Any) -> Any:
    return array.device if hasattr(type(array), "device") else array.context


def current_device() -> Any:
    return mx.current_device() if IS_V2 else mx.current_context()


@functools.cache
def dtype_name(dtype: Any) -> str:
    return (np.dtype(dtype).names or [np.dtype(dtype).name])[0]  # bfloat16 is a record


def spec_of(array: Any) -> Spec:
    return Spec(array.shape, dtype_name(array.dtype), array.stype)


class _Memory:
    """Lends an NDArray's memory to NumPy, and keeps the NDArray alive meanwhile."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.__array_interface__ = {
            "data": (data_address(array), True),
            "shape": array.shape,
            "typestr": np.dtype(array.dtype).str,
            "version": 3,
        }


def data_address(array: Any) -> int:
    """Waits for pending writes, and has MXNet put the array back in plain layout."""
    array.wait_to_read()
    address = ctypes.c_void_p()
    check_call(_LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return address.value or 0


def view(array: Any) -> np.ndarray:
    """An NDArray's values, read-only and where possible without a copy."""
    if device_of(array).device_type == "gpu" or array.stype != "default" or array.size == 0:
        return array.asnumpy()
    return np.asarray(_Memory(array))


def to_ndarray(value: Any, device: Any = None) -> Any:
    """A NumPy array as the kind of array that Gluon expects at present."""
    if not isinstance(value, mx.nd.NDArray):
        value = np.asarray(value)
        value = mx.nd.array(value, device, dtype=value.dtype)
    return value.as_np_ndarray() if mx.npx.is_np_array() and value.stype == "default" else value


def cached_op(symbol: Any, flags: Any = ()) -> Any:
    return mx.nd.CachedOp(symbol, list(flags))


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def run_unfused(symbol: Any, arrays: Mapping[str, Any]) -> list[Any]:
    """A symbol's outputs. A bare CachedOp fuses nothing, whatever the environment says."""
    with mx.autograd.pause():
        outputs = cached_op(symbol)(*(arrays[name] for name in symbol.list_inputs()))
    return as_list(outputs)


def evaluate(symbol: Any, arrays: Mapping[str, Any]) -> list[np.ndarray]:
    return [output.asnumpy() for output in run_unfused(symbol, arrays)]


def finished(outputs: Any) -> Any:
    """Raises now what MXNet would raise when the outputs are read."""
    arrays = as_list(outputs)
    try:
        for array in arrays:
            array.wait_to_read()
    except mx.MXNetError:
        for array in arrays:  # or another output's error would come up in a later waitall
            with contextlib.suppress(mx.MXNetError):
                array.wait_to_read()
        raise
    return outputs


def unprefixed(key: str) -> str:
    """Params files put "arg:" or "aux:" before each name."""
    return re.sub("^(arg|aux):", "", key)


def fork_safe_lock() -> Any:
    """A fork waits for it, so the child never finds it held."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
