"""Whether a symbol survives the way through JSON, which is the only way to edit one."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import mxnet as mx

from ...graph import Graph, Node, attributes, loads
from .. import inference, runtime

# 2.0 writes these keys for traced operators, and reads only the right ones.
_MISSPELT = {"is_ascend_s": "is_ascend", "decimal": "decimals"}
_MOST_TRACED = 1 << 16

# By a traced node's name and attributes: their full text, or a number that has no sure place.
_traced: dict[tuple[str, frozenset[tuple[str, str]]], dict[str, str] | float] = {}


def faithful_graph(symbol: Any) -> Graph:
    """The symbol as a Graph that computes the same; else a ValueError that names the obstacle."""
    graph = runtime.to_graph(symbol)
    suspects = []
    for node in graph.nodes:
        exact = _traced.get(_key(node.name, node.attrs), {}) if _traced else {}
        if not isinstance(exact, dict):
            raise _unfaithful(node, f"MXNet keeps only six digits of {exact!r}")
        node.attrs.update(exact)
        if node.op in ("sort", "argsort", "_npi_around"):
            node.attrs = {_MISSPELT.get(key, key): value for key, value in node.attrs.items()}
        if node.op == "_CachedOp" and "subgraph" not in node.attrs:
            raise _unfaithful(node, "MXNet cannot load the subgraphs that it makes itself")
        if node.subgraphs or (runtime.IS_V2 and not node.is_variable):
            suspects.append(node)
    for node in {(node.op, *node.attrs.items()): node for node in suspects}.values():
        try:
            runtime.to_symbol(Graph([node.alone()]))
        except (mx.MXNetError, ValueError) as error:
            raise _unfaithful(node, inference.last_line(error)) from None
    return graph


def _unfaithful(node: Node, why: str) -> ValueError:
    return ValueError(
        f"the model cannot be optimized, because its node '{node.name}' ({node.op}) does not "
        f"survive being saved as JSON: {why}"
    )


def _rounded(number: float) -> float:
    return float(f"{number:.6g}")


def loses_digits(number: float) -> bool:
    return number == number and _rounded(number) != number


def _same_in_float32(a: float, b: float) -> bool:
    try:
        return struct.pack("f", a) == struct.pack("f", b)
    except OverflowError:
        return a == b


def _key(name: str, attrs: Mapping[str, str]) -> tuple[str, frozenset[tuple[str, str]]]:
    return name, frozenset(each for each in attrs.items() if not each[0].startswith("__"))


def note_traced(node: Any, numbers: Sequence[float]) -> None:
    """Remembers the numbers from which 2.0 made a node, where it wrote only six digits."""
    attrs = node.list_attr()
    if exact := _exact_attributes(attrs, numbers):
        _traced[_key(node.name, attrs)] = exact
        if len(_traced) > _MOST_TRACED:
            del _traced[next(iter(_traced))]


def restored(symbol_text: str) -> str:
    """What tells apart two traced graphs that differ only beyond six digits."""
    if not _traced:
        return ""
    return repr([_traced.get(_key(each.name, each.attrs)) for each in loads(symbol_text).nodes])


def _exact_attributes(attrs: Mapping[str, str], numbers: Sequence[float]) -> dict[str, str] | float:
    parsed = {key: attributes.parse(text) for key, text in attrs.items()}
    held = [
        item
        for value in parsed.values()
        for item in (value if isinstance(value, tuple) else [value])
        if isinstance(item, (int, float))
    ]
    exact = {}
    for number in set(filter(loses_digits, numbers)):
        alike = [each for each in numbers if _rounded(each) == _rounded(number)]
        keys = [key for key, value in parsed.items() if value == _rounded(number)]
        if number in held or _rounded(number) not in held:
            continue  # written in full, or not an attribute
        if len(keys) == len(alike) and len(set(alike)) == 1:
            exact.update(dict.fromkeys(keys, repr(number)))
        elif not _same_in_float32(number, _rounded(number)):
            return number
    return exact


def fingerprint(symbol: Any) -> bytes:
    """Equal for two traces of the same code, though MXNet numbers their nodes anew."""

    def essence(graph: Any, is_outer: bool) -> list[Any]:
        nodes = [
            (
                node["name"] if is_outer and node["op"] == "null" else node["op"],
                sorted(each for each in node.get("attrs", {}).items() if each[0][:2] != "__"),
                [edge[:2] for edge in node["inputs"]],
                [essence(inner, False) for inner in node.get("subgraphs", ())],
            )
            for node in graph["nodes"]
        ]
        return [nodes, [edge[:2] for edge in graph["heads"]]]

    text = runtime.to_json(symbol)
    found = essence(json.loads(text, strict=False), True)
    return hashlib.sha256(f"{found}{restored(text)}".encode()).digest()
