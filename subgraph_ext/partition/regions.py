"""The boundaries of regions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..backend import Region
from ..graph import Graph, Node, Ref


def _inputs_in_host_order(outputs: list[Ref], members: set[Node]) -> list[Ref]:
    """MXNet matches a node's inputs to its subgraph's variables in depth-first order."""
    inputs: dict[Ref, None] = {}
    seen: set[Node] = set()
    stack = outputs[::-1]
    while stack:
        ref = stack.pop()
        if ref.node not in members:
            inputs.setdefault(ref)
        elif ref.node not in seen:
            seen.add(ref.node)
            stack += ref.node.inputs[::-1]
    return list(inputs)


def make_regions(
    graph: Graph, groups: list[tuple[int, list[Node]]], freeze: bool, first: Sequence[Ref] = ()
) -> list[Region]:
    """The tensors in `first` are the first outputs of their region, whether read or not."""
    owner = {node: index for index, (_, members) in enumerate(groups) for node in members}
    leaving = [*first, *graph.outputs]
    for node in graph.nodes:
        leaving += [ref for ref in node.inputs if owner.get(ref.node) != owner.get(node)]
    outputs: list[dict[Ref, None]] = [{} for _ in groups]
    for ref in leaving:
        if ref.node in owner:
            outputs[owner[ref.node]].setdefault(ref)

    # MXNet binds variables by name, so two variables of one name are one parameter.
    named = Counter(node.name for node in graph.variables)
    model_outputs = {ref.node for ref in graph.outputs}

    def is_private(node: Node, members: set[Node]) -> bool:
        return (
            node.is_param
            and node.name in graph.params
            and named[node.name] == 1
            and node not in model_outputs
            and all(reader in members for reader in graph.readers(node))
        )

    regions = []
    for (colour, nodes), leaves in zip(groups, outputs):
        members = set(nodes)
        inputs = _inputs_in_host_order(list(leaves), members)
        private = [ref.node.name for ref in inputs if freeze and is_private(ref.node, members)]
        constants = {name: graph.params[name] for name in private}
        regions.append(Region(nodes, inputs, list(leaves), colour, constants))
    return regions
