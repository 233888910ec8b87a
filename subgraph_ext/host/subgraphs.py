"""The regions in a finished graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..backend import owner_name
from ..graph import Graph, Node, Ref, loads
from . import runtime


def all_nodes(graph: Graph) -> list[Node]:
    """A graph's nodes, with those of its loop bodies and its subgraphs."""
    nodes = list(graph.nodes)
    for node in nodes:
        nodes += [inner for subgraph in node.subgraphs for inner in subgraph.nodes]
    return nodes


class Contents(NamedTuple):
    """Which of our nodes a symbol holds."""

    regions: bool  # compiled ones, which have no backward pass
    wrappers: bool  # regions that MXNet's own operators run


def contents(symbol: Any) -> Contents:
    text = runtime.to_json(symbol)
    if '"backend": ' not in text and '"__backend__": ' not in text:
        return Contents(False, False)
    wrapped = [node.op == "_CachedOp" for node in all_nodes(loads(text)) if owner_name(node)]
    return Contents(not all(wrapped), any(wrapped))


def inlined(graph: Graph, opens: Callable[[Node], Any]) -> tuple[Graph, dict[Ref, Ref]]:
    """A copy in which those regions have their nodes back, and where each tensor is in it."""

    def copy(source: Graph, places: dict[Ref, Ref]) -> list[Ref]:
        read = [*(ref for node in source.nodes for ref in node.inputs), *source.outputs]
        counts = dict(sorted(((node, at + 1) for node, at in read if at), key=lambda each: each[1]))
        for node in source.nodes:
            if node.is_variable and Ref(node) in places:
                continue
            inputs = [places[ref] for ref in node.inputs]
            if opens(node):
                inner = node.subgraphs[0]
                results = copy(inner, dict(zip(map(Ref, inner.variables), inputs)))
            else:
                new = Node(node.op, node.name)
                new.inputs, new.attrs, new.subgraphs = inputs, dict(node.attrs), node.subgraphs
                new.after = [places[Ref(each)].node for each in node.after]
                results = [Ref(new, at) for at in range(max(counts.get(node, 1), _results(node)))]
            for at, ref in enumerate(results):
                places[Ref(node, at)] = ref
        return [places[ref] for ref in source.outputs]

    places: dict[Ref, Ref] = {}
    result = Graph(copy(graph, places))
    result.attrs = graph.attrs
    return result, places


def _results(node: Node) -> int:
    return len(node.subgraphs[0].outputs) if node.subgraphs and owner_name(node) else 1


def is_wrapper(node: Node) -> bool:
    return node.op == "_CachedOp" and "__backend__" in node.attrs


def fixed_in_inference(symbol: Any) -> str | None:
    """A node that would compute otherwise in training mode, were it not in a compiled region."""
    nodes = all_nodes(runtime.to_graph(symbol)) if contents(symbol).regions else []
    inner = (each.subgraphs[0] for each in nodes if owner_name(each) and each.op != "_CachedOp")
    names = (node.name for each in inner for node in all_nodes(each) if _differs_in_training(node))
    return next(names, None)


def _differs_in_training(node: Node) -> bool:
    if "BatchNorm" in node.op:
        return not node.attr("use_global_stats")
    if node.op == "Dropout":
        return node.attr("p", 0.5) > 0 and node.attr("mode") != "always"
    return (node.op == "RNN" and node.attr("p", 0) > 0) or node.attr("act_type") == "rrelu"
