"""Places in a graph where MXNet cannot have a subgraph operator as it is."""

from __future__ import annotations

from ...graph import Graph, Node
from .. import samplers


def _edits_input_shapes(node: Node) -> bool:
    if node.op in ("Concat", "_npi_concatenate"):
        return "None" in (node.attrs.get("dim"), node.attrs.get("axis"))
    return node.op == "_npi_dstack"


def barred(graph: Graph) -> dict[Node, str]:
    """MXNet would ask a region for the edited shape."""
    return {
        ref.node: f"MXNet's {node.op} rewrites the shape of its output"
        for node in graph.nodes
        if _edits_input_shapes(node)
        for ref in node.inputs
        if not ref.node.is_variable
    }


def barred_or_drawing(graph: Graph) -> dict[Node, str]:
    drawing = filter(samplers.sampler_in, graph.nodes)
    return {**barred(graph), **dict.fromkeys(drawing, "MXNet is to draw the random numbers")}
