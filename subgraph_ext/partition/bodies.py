"""The bodies of MXNet's control-flow operators, and what their variables stand for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..graph import Graph, Node, Ref, Spec

_INPUT_LISTS = {
    "_while_loop": ("cond_input_locs", "func_input_locs"),
    "_cond": ("cond_input_locs", "then_input_locs", "else_input_locs"),
}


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
    kind = node.op.removeprefix("_npx")
    if kind == "_foreach":
        data, states, rest = (node.attr(f"{key}_locs") for key in ("in_data", "in_state", "remain"))
        sources = dict(zip([*data, *states, *rest], node.inputs))
        yield _body(node.subgraphs[0], sources, changing={*data, *states}, sliced=set(data))
    for body, key in zip(node.subgraphs, _INPUT_LISTS.get(kind, ())):
        places = node.attr(key)
        looping = {node.attr("func_input_locs")[at] for at in node.attr("func_var_locs", ())}
        sources = {at: node.inputs[place] for at, place in enumerate(places)}
        yield _body(
            body, sources, {at for at, place in enumerate(places) if place in looping}, set()
        )


def _body(
    body: Graph, sources: dict[int, Ref], changing: set[int], sliced: set[int]
) -> tuple[Graph, dict[str, Spec]]:
    specs = {}
    for at, variable in enumerate(body.variables):
        spec = sources[at].spec
        variable.is_param = sources[at].node.is_param and at not in changing
        specs[variable.name] = (
            spec._replace(shape=spec.shape[1:] or None) if at in sliced and spec.shape else spec
        )
    return body, specs
