"""Operators' attributes as the running MXNet declares them."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

from mxnet.base import _LIB, check_call

from ..graph import Node, attributes
from . import runtime

_WINDOWED = ("Convolution", "Deconvolution", "Pooling")
_WHERE_EMPTY = {"stride": 1, "dilate": 1, "pad": 0, "adj": 0}


class _Declared(NamedTuple):
    kind: str  # such as "int", "boolean or None" or "Shape(tuple)"
    default: str | None


def attribute(node: Node, key: str) -> Any:
    """An attribute as MXNet reads it: in its declared type, and with its default if it is absent."""
    if node.is_variable:
        raise KeyError(f"'{node.name}' is a variable, and MXNet declares no attributes for those")
    declared = _declarations(node.op)
    if key not in declared:
        raise KeyError(
            f"{node.op} has no attribute '{key}'; it has: {', '.join(declared) or 'none'}"
        )
    kind, default = declared[key]
    text = node.attrs.get(key, default)
    if text is None:
        raise KeyError(f"'{node.name}' lacks the attribute '{key}', which has no default")
    value = _typed(text, kind)
    if value == () and key in _WHERE_EMPTY and node.op.endswith(_WINDOWED):
        return (_WHERE_EMPTY[key],) * len(attribute(node, "kernel"))
    return value


def _typed(text: str, kind: str) -> Any:
    value = text if kind == "string" else attributes.parse(text)
    if not isinstance(value, (int, float)):
        return value
    if kind.startswith(("Shape", "tuple")):
        return (value,)
    if kind.startswith("boolean"):
        return bool(value)
    return float(value) if kind.startswith(("float", "double")) else value


@functools.cache
def _declarations(op: str) -> dict[str, _Declared]:
    name, summary, counted, returned = (ctypes.c_char_p() for _ in range(4))
    keys, kinds, notes = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    count = ctypes.c_uint()
    results = (name, summary, count, keys, kinds, notes, counted, returned)
    check_call(
        _LIB.MXSymbolGetAtomicSymbolInfo(runtime.operator_handle(op), *map(ctypes.byref, results))
    )
    declared = {}
    for key, text in zip(keys[: count.value], map(bytes.decode, kinds[: count.value])):
        if not text.startswith(("NDArray", "Symbol")):
            kind, found, default = text.partition("optional, default=")
            kind = kind.removesuffix("required").rstrip(", ")
            declared[key.decode()] = _Declared(kind, default.strip("'") if found else None)
    return declared
