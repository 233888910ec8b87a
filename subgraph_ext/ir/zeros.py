"""Zeros whose batch size is left for MXNet to infer, as a recurrent network's first states are.

MXNet works that size out backwards, from their readers. A plan only works forwards, so the zeros
are tied to a tensor that has the size.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from ..graph import Graph, Node, Ref
from ..graph.control_flow import body_inputs

Axis = tuple[Ref, int]

_ONE_SHAPE = {
    "elemwise_add", "elemwise_sub", "elemwise_mul", "elemwise_div", "add_n", "_maximum", "_minimum",
    "Activation", "relu", "sigmoid", "tanh", "clip", "Dropout", "BlockGrad", "_copy", "Cast",
    "zeros_like", "ones_like",
}  # fmt: skip
_KEEP_BATCH = {
    "FullyConnected", "Convolution", "Deconvolution", "Pooling", "BatchNorm", "LayerNorm",
    "LeakyReLU", "Flatten",
}  # fmt: skip


def tie_inferred_sizes(graph: Graph) -> None:
    fills = (node for node in graph.nodes if node.op in ("_zeros", "_ones", "_full"))
    waiting = {node: axis for node in fills if (axis := _open_axis(node)) is not None}
    while waiting:  # a later layer's zeros may have to wait until the layer before it has a size
        unsized = set(waiting)
        for node in graph.nodes:
            for ref in node.inputs:
                if ref.node in unsized:
                    unsized.add(node)
        found = {node: _sized(graph, (Ref(node), axis), unsized) for node, axis in waiting.items()}
        if not any(found.values()):
            return
        for node, witness in found.items():
            if witness:
                _tie(node, waiting.pop(node), *witness)
        graph.refresh()


def _open_axis(node: Node) -> int | None:
    shape = node.attr("shape")
    if not isinstance(shape, tuple) or len(shape) < 2 or None in shape:
        return None
    unknown = [axis for axis, size in enumerate(shape) if size <= 0]
    return unknown[0] if len(unknown) == 1 else None


def _tie(node: Node, axis: int, like: Ref, like_axis: int) -> None:
    shape = tuple(max(size, 1) for size in node.attr("shape"))
    row = Node(node.op, f"{node.name}_row", attrs={**node.attrs, "shape": shape})
    node.op, node.inputs = "broadcast_like", [Ref(row), like]
    node.attrs = {"lhs_axes": f"({axis},)", "rhs_axes": f"({like_axis},)"}


def _sized(graph: Graph, start: Axis, unsized: Container[Node]) -> Axis | None:
    return next((each for each in _equal_axes(graph, start) if each[0].node not in unsized), None)


def _equal_axes(graph: Graph, start: Axis) -> Iterator[Axis]:
    """Those that have the same size in any valid graph, the nearest first."""
    queue, seen = [start], {start}
    for ref, axis in queue:
        yield ref, axis
        for node in (*graph.readers(ref.node), ref.node):
            tied = _tied_by(node, ref, axis)
            if (ref, axis) in tied:
                queue += [each for each in dict.fromkeys(tied) if each not in seen]
                seen.update(tied)


def _tied_by(node: Node, ref: Ref, axis: int) -> list[Axis]:
    """Axes that one node makes equal. All these tensors have at least two dimensions."""
    if node.op == "_foreach":
        return _tied_in_body(node, ref, axis)
    tensors: list[Ref] = []
    if node.op in _ONE_SHAPE or node.op.endswith("_scalar"):
        tensors = [*node.inputs, Ref(node)]
    elif node.op == "where":
        tensors = [*node.inputs[1:], Ref(node)]
    elif node.op in _KEEP_BATCH and axis == 0:
        tensors = [node.inputs[0], Ref(node)]
    elif node.op == "RNN" and axis == 1:
        tensors = [node.inputs[0], *node.inputs[2 : 4 if node.attr("mode") == "lstm" else 3]]
    elif node.op == "Concat" and _is_other(node.attr("dim", 1), axis):
        tensors = [*node.inputs, Ref(node)]
    elif node.op == "SliceChannel" and _is_other(node.attr("axis", 1), axis):
        parts = [Ref(node, index) for index in range(node.attr("num_outputs"))]
        tensors = [] if node.attr("squeeze_axis") else [*node.inputs, *parts]
    return [(each, axis) for each in tensors]


def _is_other(named: int | None, axis: int) -> bool:
    return named is not None and (named != axis if named >= 0 else (named, axis) == (-1, 0))


def _tied_in_body(loop: Node, ref: Ref, axis: int) -> list[Axis]:
    sequences = len(loop.attr("in_data_locs"))
    if ref not in loop.inputs[sequences:]:
        return []
    (places,) = body_inputs(loop, range(len(loop.inputs)))
    variables = loop.subgraphs[0].variables
    start = Ref(variables[places.index(loop.inputs.index(ref, sequences))]), axis
    position = dict(zip(variables, places))
    return [
        (loop.inputs[position[inner.node]], own + (position[inner.node] < sequences))
        for inner, own in _equal_axes(loop.subgraphs[0], start)
        if inner.node in position
    ]
