"""The boundaries of regions, and finding regions in a finished graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ..backend import FROZEN, Backend, Region, owner_name
from ..graph import Graph, Node, Ref
from .rewrite import names_output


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


def walk(graph: Graph) -> Iterator[Node]:
    """The operators, with those in loop bodies but not those inside regions."""
    for node in graph.nodes:
        if not node.is_variable:
            yield node
        for body in node.subgraphs if owner_name(node) is None else ():
            yield from walk(body)


def left(graph: Graph) -> Iterator[Node]:
    """What MXNet runs, less the copies that only give a region's outputs their names back."""
    for node in walk(graph):
        if not owner_name(node) and not names_output(node):
            yield node


def members(region: Node) -> list[Node]:
    return [
        node
        for node in region.subgraphs[0].nodes
        if not node.is_variable and FROZEN not in node.attrs
    ]


def frozen_params(region: Node) -> list[str]:
    return [node.attrs[FROZEN] for node in region.subgraphs[0].nodes if FROZEN in node.attrs]


def compiled_by(graph: Graph, backend: Backend | None) -> list[Node]:
    """A backend's regions, less those that MXNet's own operators run."""
    return [
        node
        for node in walk(graph)
        if backend and owner_name(node) == backend.name and node.op != "_CachedOp"
    ]
