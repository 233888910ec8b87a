"""The regions of an optimized model, read back from its graph."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import native
from ..backend import FROZEN
from ..graph import Graph, Node
from ..host import runtime
from .model import Model


def backend_of(node: Node) -> str | None:
    """The backend that made a node; None for any other node."""
    owner = node.attrs.get("backend") or node.attrs.get("__backend__")
    return owner.partition("/")[0] if owner and node.subgraphs else None


def walk(graph: Graph) -> Iterator[Node]:
    """The operators, with those in loop bodies but not those inside regions."""
    for node in graph.nodes:
        if not node.is_variable:
            yield node
        for body in node.subgraphs if backend_of(node) is None else ():
            yield from walk(body)


def left(graph: Graph) -> Iterator[Node]:
    """What MXNet runs, less the copies that only give a region's outputs their names back."""
    for node in walk(graph):
        if not backend_of(node) and not (node.op == "_copy" and backend_of(node.inputs[0].node)):
            yield node


def members(region: Node) -> list[Node]:
    return [
        node
        for node in region.subgraphs[0].nodes
        if not node.is_variable and FROZEN not in node.attrs
    ]


def frozen_params(region: Node) -> list[str]:
    return [node.attrs[FROZEN] for node in region.subgraphs[0].nodes if FROZEN in node.attrs]


def plan_of(region: Node) -> Any:
    return json.loads(region.attrs["plan"]) if region.op == native.NATIVE_OPERATOR else None


def runner_of(model: Model, region: Node) -> native.Runner:
    frozen = (
        runtime.view(model.params[region.inputs[-1].node.name])
        if "artifact" in region.attrs
        else None
    )
    return native.Runner(region.attrs, frozen)


def input_values(model: Model, graph: Graph, node: Node) -> list[Any]:
    """What a node is given when the model runs on its samples."""
    computed = [ref for ref in node.inputs if not ref.node.is_variable]
    values = {}
    if computed:
        symbol = runtime.to_symbol(graph, computed)
        values = dict(zip(computed, runtime.run_unfused(symbol, model.arrays)))
    return [values[ref] if ref in values else model.arrays[ref.node.name] for ref in node.inputs]


def profile_region(model: Model, graph: Graph, region: Node, repeats: int) -> Any:
    values = input_values(model, graph, region)[: len(plan_of(region)["inputs"])]
    return runner_of(model, region).profile(
        [np.ascontiguousarray(runtime.view(each)) for each in values], repeats
    )
