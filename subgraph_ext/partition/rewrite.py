"""Replaces regions by subgraph nodes, and keeps the model's inputs and outputs as they were."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Sequence

from .. import artifact
from ..backend import Compiled, Options, Region, Strategy, load_parameters, owner_name
from ..graph import Graph, Names, Node, Ref, Spec, dumps
from ..graph.control_flow import DYNAMIC
from ..native import PYTHON_OPERATOR
from ..native import digest as hash_of
from .static_forms import has_dynamic_flow, static_form

ARTIFACT = "__artifact__"  # marks the variable that holds one
# Attributes of a Python operator's node (docs/formats.md).
LOAD_OPTIONS, LIVE_WEIGHTS, INLINE = "load_options", "live_weights", "inline_artifact"
_NOT_FOR_LOAD = ("calibration", "inputs", "samplers", "dedup_subgraph")
_ARTIFACT_NAME = re.compile(r"_([0-9a-f]{8})_frozen(_\d+)?$")
_ONE_PART = {"num_outputs": "1", "axis": "-1"}
_NEVER_SCALAR = ("topk", "sort", "_contrib_box_nms")


def names_artifact(name: str) -> bool:
    """For where only a parameter's name is at hand."""
    return artifact_tag(name) is not None


def artifact_tag(name: str) -> str | None:
    """The start of the digest, if a parameter of this name holds an artifact."""
    found = "_frozen" in name and _ARTIFACT_NAME.search(name)
    return found[1] if found else None


def is_copy(node: Node) -> bool:
    """Such as give a region's outputs their names back."""
    return node.op == "_copy" or (node.op == "SliceChannel" and node.attrs == _ONE_PART)


def names_output(node: Node) -> bool:
    """Whether it is only such a copy."""
    return is_copy(node) and bool(owner_name(node.inputs[0].node))


def region_node(
    graph: Graph,
    region: Region,
    compiled: Compiled | None,
    owner: str,
    names: Names,
    in_body: bool = False,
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
    inner = region.graph(consumed)
    node.subgraphs = [static_form(inner)[0] if has_dynamic_flow(inner.nodes) else inner]
    if in_body and node.op == PYTHON_OPERATOR:  # a body can have no new variable
        pieces = compiled.artifact
        payload = b"".join(pieces if isinstance(pieces, (list, tuple)) else [pieces])
        node.attrs["artifact"] = hash_of(payload)
        node.attrs[INLINE] = base64.b64encode(payload).decode() or "="
    elif len(compiled.artifact) or node.op == PYTHON_OPERATOR:
        value, digest = artifact.pack(compiled.artifact)
        # The digest keeps the parameters of different compiled models apart in one parent block.
        hints = {"__shape__": value.shape, "__dtype__": 0, "__storage_type__": 0, ARTIFACT: digest}
        holder = Node("null", names.claim(f"{name}_{digest[:8]}_frozen"), attrs=hints)
        holder.specs[0] = Spec(value.shape, "float32", "default")
        graph.params[holder.name] = value
        node.inputs.append(Ref(holder))
        node.attrs.update(artifact=digest, __ext_extra_inputs__="1")
    return node


def note_for_load(node: Node, region: Region, strategy: Strategy, options: Options) -> None:
    """Gives a Python operator's node what the strategy's `load` asks for."""
    wanted = load_parameters(strategy) if node.op == PYTHON_OPERATOR else ()
    if "options" in wanted:
        node.attrs[LOAD_OPTIONS] = options_text(options)
    if "weights" in wanted:
        names = {
            at: region.names.get(ref) for at, ref in enumerate(node.inputs) if ref.node.is_param
        }
        dense = {at: name for at, name in names.items() if node.inputs[at].stype == "default"}
        node.attrs[LIVE_WEIGHTS] = json.dumps(dense)


def options_text(options: Options) -> str:
    """Those that JSON can hold."""
    kept = {}
    for name in options.keys() - _NOT_FOR_LOAD:
        with contextlib.suppress(TypeError, ValueError):
            kept[name] = json.loads(json.dumps(options[name]))
    return json.dumps(kept, sort_keys=True)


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
        loops = [ref.node for ref in numbered if ref.node.op in ("_foreach", *DYNAMIC)]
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


def replace_regions(
    graph: Graph, replacements: Sequence[tuple[Region, Node]], naming: Naming
) -> None:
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
    for old, ref in [*new.items(), *outputs.items()]:
        ref.node.specs[ref.output] = old.spec
    graph.outputs = [outputs[ref] for ref in graph.outputs]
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
