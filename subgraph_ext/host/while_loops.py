"""MXNet leaves the rows of a `_while_loop`'s outputs unwritten for the rounds that it does not run.
A reference must have the zeros that a region gives."""

from __future__ import annotations

import contextlib
from typing import Any

import mxnet as mx

from ..graph import Graph, Node, Ref
from ..partition.static_forms import static_form
from . import runtime


def _counting(loop: Node) -> Node:
    """With one more loop variable, which counts the rounds."""
    (condition, body), attr = loop.subgraphs, loop.attr
    counted = Node("_plus_scalar", "__counted", [Node("null", "__count")], {"scalar": 1})
    attrs = {
        "num_args": attr("num_args") + 1,
        "num_outputs": attr("num_outputs") + 1,
        "func_input_locs": (*attr("func_input_locs"), len(loop.inputs)),
        "func_var_locs": (*attr("func_var_locs"), len(body.variables)),
    }
    result = Node(loop.op, loop.name, [*loop.inputs, Node("null", "count")], loop.attrs | attrs)
    result.subgraphs = [condition, Graph([*body.outputs, counted])]
    return result


def _whole(node: Node) -> Graph:
    return Graph(Ref(node, at) for at in range(node.attr("num_outputs")))


def run_padded(loop: Node, *inputs: Any) -> list[Any]:
    alone = loop.alone()
    arrays = {ref.node.name: each.as_nd_ndarray() for ref, each in zip(alone.inputs, inputs)}
    arrays["count"] = mx.nd.zeros((1,))
    *results, count = runtime.run_unfused(runtime.to_symbol(_whole(_counting(alone))), arrays)
    rounds, stacks = int(count.asscalar()), results[: loop.attr("num_out_data")]
    if stacks and not rounds:  # MXNet has then seen no output's shape
        with contextlib.suppress(mx.MXNetError):
            return runtime.run_unfused(runtime.to_symbol(static_form(_whole(alone))[0]), arrays)
    for stacked in stacks:
        if rounds < len(stacked):
            stacked[rounds:] = 0
    return results
