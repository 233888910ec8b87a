"""A native library with a compile hook, as a backend like any other.

The library's own partitioner finds and reviews the regions. This mirrors
examples/cpp_backend/compile_hook.h.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import mxnet as mx
import numpy as np

from ... import native
from ...backend import UNSUPPORTED, Backend, Compiled, Options, Refusal, Region
from ...graph import Graph, Node, Ref, dumps
from .. import patching, runtime

_Write = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)
_NOT_FOR_LIBRARIES = ("freeze", "inputs", "calibration", "select", "samplers", "dedup_subgraph")


class _Input(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int),
        ("dtype", c_int),
        ("consumed", c_int),
    ]


class _Region(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("graph", c_char_p),
        ("attributes", POINTER(c_char_p)),
        ("inputs", POINTER(_Input)),
        ("input_count", c_size_t),
        ("write", _Write),
    ]


def optimize_in_host(
    symbol: Any, name: str, arrays: Mapping[str, Any], device: Any, options: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """By MXNet's own optimize_for: the new symbol, and the arrays afterwards."""
    args, aux = (
        {name: arrays[name] for name in names if name in arrays}
        for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
    )
    mx.nd.waitall()  # the host hands weights to a library without waiting for pending writes
    optimize_for = patching.original(mx.sym.Symbol, "optimize_for")
    return optimize_for(symbol, name, args, aux, device, **options), {**args, **aux}


class LibraryBackend(Backend):
    def __init__(self, name: str, hook: Any) -> None:
        self.name, self._hook = name, hook
        hook.restype = c_char_p
        self._run = threading.local()

    def validate(self, graph: Graph, options: Options) -> None:
        if options["calibration"] is not None:
            raise ValueError(
                f"backend '{self.name}' is not written in Python, and takes no calibration"
            )

    def supported_ops(self, graph: Graph, options: Options) -> list[int]:
        symbol = runtime.to_symbol(graph)
        arrays = {node.name: _array_for(node, graph) for node in graph.variables if node.shape}
        device = mx.gpu() if graph.device == "gpu" else mx.cpu()
        own = {**_own(options), "dedup_subgraph": True}
        result, _ = optimize_in_host(symbol, self.name, arrays, device, own)
        free = {node.name for node in graph.nodes if not node.is_variable}
        self._run.found = [
            node for node in runtime.to_graph(result).nodes if set() < _members(node) <= free
        ]
        colours = {name: at for at, node in enumerate(self._run.found) for name in _members(node)}
        return [colours.get(node.name, UNSUPPORTED) for node in graph.nodes]

    def compile(self, region: Region, options: Options) -> Compiled | Refusal:
        found = self._run.found[region.colour]
        if _members(found) != {node.name for node in region.nodes}:
            return Refusal("only a part of the region that the library accepted can be replaced")
        attrs = {key: value for key, value in found.attrs.items() if not key.startswith("__ext_")}
        texts = [
            str(text).encode() for pair in (*_own(options).items(), *attrs.items()) for text in pair
        ]
        constants = {name: np.asarray(each, order="C") for name, each in region.constants.items()}
        inputs = (_Input * len(region.inputs))(
            *(_described(ref, region.names[ref], constants) for ref in region.inputs)
        )
        pieces: list[bytes] = []
        failures: list[MemoryError] = []

        def write(address: int | None, size: int) -> None:
            try:
                pieces.append(bytes((ctypes.c_char * size).from_address(address or 0)))
            except MemoryError as error:  # ctypes would only print it
                failures.append(error)

        request = _Region(
            ctypes.sizeof(_Region),
            dumps(region.graph()).encode(),
            (c_char_p * (len(texts) + 1))(*texts),
            inputs,
            len(inputs),
            _Write(write),
        )
        if (reason := self._hook(ctypes.byref(request))) is not None:
            return Refusal(reason.decode(errors="replace"))
        if failures:
            raise failures[0]
        consumed = [ref.node.name for ref, each in zip(region.inputs, inputs) if each.consumed]
        return Compiled(list(filter(None, pieces)), consumed, found.op, attrs)


def _own(options: Options) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in _NOT_FOR_LIBRARIES}


def _members(node: Node) -> set[str]:
    return {each.name for inner in node.subgraphs for each in inner.nodes if not each.is_variable}


def _array_for(variable: Node, graph: Graph) -> Any:
    if (value := graph.params.get(variable.name)) is not None:
        return mx.nd.array(value, mx.cpu(), dtype=value.dtype)
    return mx.nd.zeros(variable.shape, mx.cpu(), variable.dtype, variable.stype)


def _described(ref: Ref, name: str, constants: dict[str, np.ndarray]) -> _Input:
    value = constants.get(ref.node.name) if ref.node.is_variable else None
    shape = ref.shape or ()
    return _Input(
        name.encode(),
        None if value is None else value.ctypes.data,
        (c_int64 * len(shape))(*shape),
        -1 if ref.shape is None else len(shape),
        native.DTYPES.index(ref.dtype) if ref.dtype in native.DTYPES else -1,
    )
