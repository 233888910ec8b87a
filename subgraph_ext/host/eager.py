"""Runs a graph one imperative call at a time, as a block that is not hybridized does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ..graph import Graph, Node, Ref
from . import runtime, while_loops
from .python_operators import operators

Operator = Callable[..., Any]  # of NDArrays; it gives one, or a list


def imperative(node: Node, outputs: int) -> Operator:
    # Some quantized operators run only in a graph.
    if node.holds_subgraph or "quantized" in node.op:
        alone = node.alone()
        ends = [Ref(alone, index) for index in range(outputs)]
        if not node.holds_subgraph:  # a CachedOp would ask for its gradient
            ends = [Ref(Node("BlockGrad", f"{node.name}_{end.output}", [end])) for end in ends]
        op = runtime.cached_op(runtime.to_symbol(Graph(ends)))
        op.handle.loaded = [operators.slots_of(node.attrs.get("artifact", ""))]
        return op
    handle = runtime.operator_handle(node.op)
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("__")}
    invoke = mx.nd._internal._imperative_invoke
    return lambda *inputs: invoke(
        handle.value, inputs, list(attrs), list(attrs.values()), None, False, False
    )


def for_reference(node: Node, outputs: int) -> Operator:
    """Gives a list of results in plain layout: some of MXNet's operators crash on the blocked one
    that its convolutions leave behind."""
    call = imperative(node, outputs)
    if node.op == "_contrib_ROIAlign":
        call = functools.partial(_skipping_with_zeros, call)
    elif node.op == "_while_loop":
        call = functools.partial(while_loops.run_padded, node)

    def run(*inputs: Any) -> list[Any]:
        results = runtime.as_list(call(*inputs))
        for result in results:
            if result.stype == "default":
                runtime.data_address(result)
        return results

    return run


def _skipping_with_zeros(roi_align: Operator, data: Any, regions: Any) -> Any:
    """A negative image index skips a region, as in GluonCV's feature pyramids. MXNet's GPU gives
    zeros for it. Its CPU leaves the result unwritten, and zeroes a number of another region."""
    regions = regions.as_nd_ndarray()
    is_wanted = regions[:, 0] > -1
    pooled = roi_align(data, mx.nd.where(is_wanted, regions, mx.nd.zeros_like(regions)))
    return mx.nd.where(is_wanted, pooled, mx.nd.zeros_like(pooled))


def has_open_size(node: Node) -> bool:
    """Such zeros take their size from their readers, so they cannot run step by step."""
    shape = None if node.inputs or node.is_variable else node.attr("shape")
    return isinstance(shape, tuple) and min(shape, default=0) <= 0


def stepwise(
    graph: Graph, make: Callable[[Node, int], Operator] = for_reference
) -> Callable[[Mapping[str, Any]], list[np.ndarray]]:
    """`make` gives the operator for a node and the number of its outputs that are read."""
    run = steps([node for node in graph.nodes if not node.is_variable], graph.outputs, make)
    return lambda arrays: run({Ref(node): arrays[node.name] for node in graph.variables})


def steps(
    nodes: Sequence[Node],
    results: Sequence[Ref],
    make: Callable[[Node, int], Operator] = for_reference,
) -> Callable[[dict[Ref, Any]], list[np.ndarray]]:
    """Some of a graph's nodes, as a function of what they read. It uses its argument up."""
    last_reader: dict[Ref, Node | None] = {ref: node for node in nodes for ref in node.inputs}
    last_reader.update(dict.fromkeys(results))
    outputs = {ref.node: ref.output + 1 for ref in sorted(last_reader, key=lambda ref: ref.output)}
    calls = {node: make(node, outputs.get(node, 1)) for node in nodes}

    def run(values: dict[Ref, Any]) -> list[np.ndarray]:
        with mx.autograd.pause():
            for node, call in calls.items():
                made = runtime.as_list(call(*(values[ref] for ref in node.inputs)))
                values.update({Ref(node, index): each for index, each in enumerate(made)})
                for ref in node.inputs:
                    if last_reader[ref] is node:
                        values.pop(ref, None)
        return [values[ref].asnumpy() for ref in results]

    return run
