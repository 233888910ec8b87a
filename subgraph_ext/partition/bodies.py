"""The bodies of MXNet's control-flow operators, and what their variables stand for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..graph import Graph, Node, Spec
from ..graph.control_flow import body_inputs, loop_variables


class Body(NamedTuple):
    node: Node
    graph: Graph
    specs: dict[str, Spec]  # of its variables
    outer: Graph

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """For a while, the body is a model like the one round it."""
        self.graph.attrs, self.graph.device = self.outer.attrs, self.outer.device
        yield
        self.graph.attrs = {}


def bodies_in(graph: Graph) -> list[Body]:
    holders = (node for node in graph.nodes if node.subgraphs)
    return [Body(node, *each, graph) for node in holders for each in bodies(node)]


def bodies(node: Node) -> Iterator[tuple[Graph, dict[str, Spec]]]:
    """Each body, with its parameters marked, and the shapes and types of its variables."""
    sequences, states = (len(node.attr(f"in_{key}_locs", ())) for key in ("data", "state"))
    changing = {*range(sequences + states), *loop_variables(node)}
    for body, places in zip(node.subgraphs, body_inputs(node, range(len(node.inputs)))):
        specs = {}
        for variable, at in zip(body.variables, places):
            spec = node.inputs[at].spec
            variable.is_param = node.inputs[at].node.is_param and at not in changing
            if at < sequences and spec.shape:
                spec = spec._replace(shape=spec.shape[1:] or None)
            specs[variable.name] = spec
        yield body, specs
