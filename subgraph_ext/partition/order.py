"""The order of a graph's variables, by which MXNet matches them to a caller's arrays."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import Graph, Node


def release_order(graph: Graph) -> list[Node]:
    """The variables in their order, which is then no longer held by `keep_order`."""
    order = graph.variables
    if any(node.after for node in order):
        for node in order:
            node.after = []
        graph.refresh()
    return order


def keep_order(graph: Graph, order: Sequence[Node]) -> None:
    """Restores the order of the variables that remain.

    MXNet lists inputs depth first, which a node with several outputs can change. A control
    dependency on the variable before puts one back in its place.
    """
    present = set(graph.nodes)
    wanted = [node for node in order if node in present]
    position = {node: index for index, node in enumerate(wanted)}
    listed = 0
    for node in graph.variables:
        for index in range(listed, position.get(node, -1)):
            wanted[index + 1].after = [wanted[index]]
        listed = max(listed, position.get(node, -1) + 1)
    if any(node.after for node in wanted):
        graph.refresh()
