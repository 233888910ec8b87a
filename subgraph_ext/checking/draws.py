"""Lets another runtime be compared with MXNet on a model that draws random numbers."""

from __future__ import annotations

from dataclasses import replace

from ..api.model import Model
from ..graph import Names, Node, Ref
from ..host import runtime
from ..host.samplers import sampler_in
from . import reference


def with_draws_as_inputs(model: Model) -> Model:
    """Each sampler's result is an input that holds MXNet's draw, and what it read is an output."""
    graph = runtime.to_graph(model.symbol)
    samplers = dict.fromkeys(filter(sampler_in, graph.nodes))
    used = [*graph.outputs, *(ref for node in graph.nodes for ref in node.inputs)]
    drawn = [ref for ref in dict.fromkeys(used) if ref.node in samplers]
    values = reference.evaluate(replace(model, symbol=runtime.to_symbol(graph, drawn)))
    names = Names(node.name for node in graph.nodes)
    inputs = {ref: Node("null", names.claim(f"{ref.node.name}_draw")) for ref in drawn}
    read = (ref for node in samplers for ref in node.inputs if not ref.node.is_variable)
    graph.outputs = list(dict.fromkeys([*graph.outputs, *read]))
    graph.replace(inputs)
    graph.outputs = [Ref(Node("_copy", names.claim("output"), [ref])) for ref in graph.outputs]
    graph.refresh()
    given = {node.name: runtime.to_ndarray(value) for node, value in zip(inputs.values(), values)}
    return reference.model_of(graph, model.params, {**model.samples, **given})
