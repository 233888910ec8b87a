"""Replaces regions by subgraph nodes, and keeps the model's inputs and outputs as they were."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .. import artifact
from ..backend import Compiled, Region
from ..graph import Graph, Names, Node, Ref, dumps
from ..native import PYTHON_OPERATOR

ARTIFACT = "__artifact__"  # marks the variable that holds one
_ONE_PART = {"num_outputs": "1", "axis": "-1"}
_NEVER_SCALAR = ("topk", "sort", "_contrib_box_nms")


def names_artifact(name: str) -> bool:
    """For where only a parameter's name is at hand."""
    return bool(re.search(r"_[0-9a-f]{8}_frozen(_\d+)?$", name))


def is_copy(node: Node) -> bool:
    """Such as give a region's outputs their names back."""
    return node.op == "_copy" or (node.op == "SliceChannel" and node.attrs == _ONE_PART)


def region_node(
    graph: Graph, region: Region, compiled: Compiled | None, owner: str, names: Names
) -> Node:
    """`owner` is the backend's name, with the strategy's number after a slash if it has several."""
    name = names.claim(owner.partition("/")[0] + "_region")
    if compiled is None:
        inner = region.graph()
        # _CachedOp rejects attributes that it does not know, unless they are spelt as hidden.
        attrs = {f"__{key}__": value for key, value in {**region.attrs, "backend": owner}.items()}
        node = Node(
            "_CachedOp", name, region.inputs, {**attrs, "inline_limit": 0, "subgraph": dumps(inner)}
        )
        node.subgraphs = [inner]
        return node

    if isinstance(compiled.consumed, str):
        raise TypeError(f"'consumed' must be a collection of names, not '{compiled.consumed}'")
    consumed = frozenset(compiled.consumed)
    if foreign := sorted(consumed - set(region.constants)):
        raise ValueError(f"compile consumed '{foreign[0]}', which is not in region.constants")
    inputs = [
        ref for ref in region.inputs if not (ref.node.is_variable and ref.node.name in consumed)
    ]
    attrs = {**region.attrs, **compiled.attrs, "backend": owner}
    node = Node(compiled.operator or PYTHON_OPERATOR, name, inputs, attrs)
    node.subgraphs = [region.graph(consumed)]
    if len(compiled.artifact) or node.op == PYTHON_OPERATOR:
        value, digest = artifact.pack(compiled.artifact)
        # The digest keeps the parameters of different compiled models apart in one parent block.
        hints = {"__shape__": value.shape, "__dtype__": 0, "__storage_type__": 0, ARTIFACT: digest}
        holder = Node("null", names.claim(f"{name}_{digest[:8]}_frozen"), attrs=hints)
        graph.params[holder.name] = value
        node.inputs.append(Ref(holder))
        node.attrs.update(artifact=digest, __ext_extra_inputs__="1")
    return node


class Naming:
    """How the model's outputs keep their names, once regions compute them.

    MXNet calls a node's only output NAME_output, and several NAME_output0, NAME_output1 and so on,
    unless the operator has names of its own. A copy can take the first form. For the second, one
    loop or topk gives its region its name and its first outputs, and a split into one part can
    take NAME_output0 from an operator whose result always has an axis.
    """

    def __init__(self, graph: Graph, names: Sequence[str], compiles: bool) -> None:
        self.names = dict(zip(graph.outputs, names))
        numbered = [ref for ref, name in self.names.items() if not name.endswith("_output")]
        loops = [ref.node for ref in numbered if ref.node.op == "_foreach"]
        # A region that MXNet runs has names of its own.
        tops = [ref.node for ref in numbered if ref.node.op == "topk" and ref.output and compiles]
        self.donor = next(iter(loops + tops), None)
        self.first_outputs = [
            Ref(node, index)
            for node in (loops + tops)[:1]
            for index in range(node.attr("num_outputs", 2))
        ]
        self.by_split = {
            ref
            for ref, name in self.names.items()
            if ref.node.op in _NEVER_SCALAR and name == f"{ref.node.name}_output0"
        }

    def beyond_reach(self) -> dict[Node, str]:
        return {
            ref.node: name
            for ref, name in reversed(self.names.items())
            if not name.endswith("_output")
            and ref.node is not self.donor
            and ref not in self.by_split
        }


def substitute(graph: Graph, replacements: Sequence[tuple[Region, Node]], naming: Naming) -> None:
    new = {
        ref: Ref(node, index)
        for region, node in replacements
        for index, ref in enumerate(region.outputs)
    }
    for node in [*graph.nodes, *(node for _, node in replacements)]:
        node.inputs = [new.get(ref, ref) for ref in node.inputs]
    outputs = {ref: new.get(ref, ref) for ref in graph.outputs}
    for old, ref in outputs.items():
        if old == ref or old not in naming.names:
            continue
        name = naming.names[old].removesuffix("_output")
        if old.node is naming.donor:
            ref.node.name = old.node.name
        elif old in naming.by_split:
            outputs[old] = Ref(Node("SliceChannel", old.node.name, [ref], _ONE_PART))
        elif ref.node.op != "_CachedOp" and len(ref.node.subgraphs[0].outputs) == 1:
            ref.node.name = name
        else:
            outputs[old] = Ref(Node("_copy", name, [ref]))
    graph.outputs = [outputs[ref] for ref in graph.outputs]
    graph.refresh()


def release_order(graph: Graph) -> list[Node]:
    """The variables in their order, which is then no longer held by `keep_order`."""
    order = graph.variables
    if any(node.after for node in order):
        for node in order:
            node.after = []
        graph.refresh()
    return order


def keep_order(graph: Graph, order: Sequence[Node]) -> None:
    """Restores the order of the variables that remain.

    MXNet lists inputs depth first, which a node with several outputs can change. A control
    dependency on the variable before puts one back in its place.
    """
    present = set(graph.nodes)
    wanted = [node for node in order if node in present]
    position = {node: index for index, node in enumerate(wanted)}
    listed = 0
    for node in graph.variables:
        for index in range(listed, position.get(node, -1)):
            wanted[index + 1].after = [wanted[index]]
        listed = max(listed, position.get(node, -1) + 1)
    if any(node.after for node in wanted):
        graph.refresh()


def make_names_unique(graph: Graph) -> Names:
    """Renames operators that share a name, except those that name the model's outputs."""
    names = Names([*graph.params, *(node.name for node in graph.nodes)])
    keep = {*graph.variables, *(ref.node for ref in graph.outputs)}
    seen = {node.name for node in keep}
    for node in graph.nodes:
        if node not in keep and node.name in seen:
            node.name = names.claim(node.name)
        seen.add(node.name)
    return names
