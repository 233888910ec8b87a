"""A whole region in ONNX, and whether a node can be part of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Refusal, Region
from ..graph import Names, Node, Ref
from ..graph.graph import depth_first
from .operators import OPERATORS
from .writing import Writer, Written

_OPSET, _IR_VERSION = 17, 8
_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes


def onnx_refusal(node: Node) -> Refusal | None:
    """Why `to_onnx` cannot convert the node; None if it can."""
    try:
        _converted(node, ["input"] * len(node.inputs), "output", Names(()))
    except Refusal as refusal:
        return Refusal(refusal.reason)
    return None


def to_onnx(region: Region) -> Any:
    """An `onnx.ModelProto` whose tensors have `region.names`. Constants are initializers, and the
    other inputs keep their order. Sizes are left open, except the weights'."""
    from onnx import ModelProto, TensorProto, helper, numpy_helper  # an optional dependency

    ranks_vary = any(map(_rank_follows_sizes, depth_first(region.inputs)))

    def described(ref: Ref) -> Any:
        sizes: Any = ref.shape
        if sizes is not None and not ref.node.is_param:
            open_sizes = [f"{region.names[ref]}_size{axis}" for axis in range(len(sizes))]
            sizes = None if ranks_vary else open_sizes
        return helper.make_tensor_value_info(region.names[ref], TensorProto.FLOAT, sizes)

    if sum(value.nbytes for value in region.constants.values()) > _MOST_BYTES:
        raise Refusal("its region's weights exceed the 2 GiB that an ONNX model holds")
    model = ModelProto(ir_version=_IR_VERSION, opset_import=[helper.make_opsetid("", _OPSET)])
    graph, names = model.graph, region.names
    graph.name, taken = "region", Names(names.values())
    for ref in region.inputs:
        if ref.node.is_variable and ref.node.name in region.constants:
            value = region.constants[ref.node.name]
            graph.initializer.append(numpy_helper.from_array(value, names[ref]))
        else:
            graph.input.append(described(ref))
    for node in region.nodes:
        inputs = [names[ref] for ref in node.inputs]
        for op, name, reads, attrs in _converted(node, inputs, names[Ref(node)], taken):
            if isinstance(attrs.get("value"), np.ndarray):
                attrs["value"] = numpy_helper.from_array(attrs["value"])
            graph.node.append(helper.make_node(op, reads, [name], name, **attrs))
    graph.output.extend(described(ref) for ref in region.outputs)
    return model


def _rank_follows_sizes(node: Node) -> bool:
    inner = (each for subgraph in node.subgraphs for each in subgraph.nodes)
    squeezes_all = node.op.endswith("squeeze") and node.attr("axis") is None
    return squeezes_all or any(map(_rank_follows_sizes, inner))


def _converted(node: Node, inputs: Sequence[str], output: str, names: Names) -> list[Written]:
    if node.op not in OPERATORS:
        raise Refusal("it has no ONNX form here")
    for ref in [*node.inputs, Ref(node)]:
        if ref.dtype != "float32" or ref.stype != "default":
            raise Refusal(f"'{ref.node.name}' is not known to be dense float32")
        if ref.shape and 0 in ref.shape:
            raise Refusal(f"'{ref.node.name}' is empty")
    if len(node.specs) > 1:
        raise Refusal("more than its first output is read")
    writer = Writer(node, inputs, names)
    OPERATORS[node.op](writer)
    if writer.unread:
        raise Refusal(f"its attribute {min(writer.unread)} has no ONNX form here")
    return [*writer.written[:-1], writer.written[-1]._replace(name=output)]
