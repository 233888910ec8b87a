"""Symbol JSON, as MXNet 1.9 and 2.0 write it. MXNet itself upgrades older files."""

from __future__ import annotations

import contextlib
import gc
import json
import re
from collections.abc import Iterator
from typing import Any

from .graph import Graph, Node, Ref

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_new_tuple = tuple.__new__  # a third of the time of a NamedTuple's own constructor
_MANY_OBJECTS = 20_000
_ESCAPE = re.compile(r"\\(u....|.)")


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """While a large graph is made, Python's collector would spend most of the time on live nodes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS:
                gc.collect(1)  # once, and not again in the middle of a later call
            gc.enable()


@collector_paused()
def loads(text: str) -> Graph:
    return _read(json.loads(text, strict=False))


def _read(document: dict[str, Any]) -> Graph:
    nodes: list[Node] = []
    for entry in document["nodes"]:
        node = Node(entry["op"], entry["name"])
        node.inputs = [_new_tuple(Ref, (nodes[edge[0]], edge[1])) for edge in entry["inputs"]]
        if "attrs" in entry:
            node.attrs = entry["attrs"]
        if "control_deps" in entry:
            node.after = [nodes[index] for index in entry["control_deps"]]
        if "subgraphs" in entry:
            node.subgraphs = [*map(_read, entry["subgraphs"])]
        nodes.append(node)
    graph = Graph(Ref(nodes[edge[0]], edge[1]) for edge in document["heads"])
    graph.attrs = document.get("attrs", {})
    return graph


@collector_paused()
def dumps(graph: Graph, outputs: list[Ref] | None = None) -> str:
    return encode(_write(graph, outputs or graph.outputs))


def encode(document: Any) -> str:
    """MXNet's parser knows no \\u, \\b or \\f, and takes those characters as they are."""
    text = _ENCODER.encode(document)
    if not any(escape in text for escape in ("\\u", "\\b", "\\f")):
        return text
    return _ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"') if m[1][0] in "ubf" else m[0], text)


def _write(graph: Graph, outputs: list[Ref]) -> dict[str, Any]:
    ids = {node: index for index, node in enumerate(graph.nodes)}
    entries = []
    for node in graph.nodes:
        entry: dict[str, Any] = {"op": node.op, "name": node.name}
        if node.attrs:
            entry["attrs"] = node.attrs
        entry["inputs"] = [(ids[ref.node], ref.output, 0) for ref in node.inputs]
        if node.after:
            entry["control_deps"] = [ids[other] for other in node.after]
        if node.subgraphs:
            entry["subgraphs"] = [_write(inner, inner.outputs) for inner in node.subgraphs]
        entries.append(entry)
    document = {
        "nodes": entries,
        "arg_nodes": [ids[node] for node in graph.variables],
        "heads": [(ids[ref.node], ref.output, 0) for ref in outputs],
    }
    return {**document, "attrs": graph.attrs} if graph.attrs else document
