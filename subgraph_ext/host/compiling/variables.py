"""Which variables are parameters, and which are inputs, for callers who do not say.

MXNet's own calls hand over sample inputs and weights in one dict. Freezing an input would give
wrong answers silently, so a variable counts as a parameter only on evidence.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from ...graph import Graph, Node, Spec
from ...partition.rewrite import ARTIFACT
from .. import runtime, signatures

_NORMALISED = ("data", "gamma", "beta", "mean", "var")
_SLOTS = {
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected"), ("data", "weight", "bias")),
    **dict.fromkeys(
        ("BatchNorm", "_contrib_SyncBatchNorm", "LayerNorm", "InstanceNorm"), _NORMALISED
    ),
    **dict.fromkeys(("Embedding", "UpSampling"), ("data", "weight")),
    "LeakyReLU": ("data", "gamma"),
}


def _slots(graph: Graph, variable: Node) -> set[str]:
    """The roles in which a variable is read; "data" stands for any that is not a weight's."""
    roles = set()
    for reader in graph.readers(variable):
        nearest = reader.op == "UpSampling" and reader.attr("sample_type") != "bilinear"
        names = () if nearest else _SLOTS.get(reader.op, ())
        for index, ref in enumerate(reader.inputs):
            if ref.node is variable:
                roles.add(names[index] if index < len(names) else "data")
    return roles or {"data"}


def in_call_order(inputs: list[str]) -> list[str]:
    """Gluon numbers its inputs; depth-first order need not be the order of the arguments."""
    is_numbered = all(re.fullmatch(r"data\d+", name) for name in inputs)
    return sorted(inputs, key=lambda name: int(name[4:])) if is_numbered else inputs


def likely_params(graph: Graph, aux: Collection[str], by_role_alone: bool) -> set[str]:
    """`by_role_alone` is for weights that stay live, where a mistake costs only time."""
    found = set(aux)
    for node in graph.variables:
        roles = _slots(graph, node)
        in_weight_role = "data" not in roles
        named_for_role = in_weight_role and node.name.endswith(tuple(roles))
        # An AttrScope puts multipliers on inputs too; only Gluon gives all three hints.
        from_gluon = {"__lr_mult__", "__wd_mult__", "__storage_type__"} <= node.attrs.keys()
        if (
            from_gluon
            or ARTIFACT in node.attrs
            or named_for_role
            or (in_weight_role and by_role_alone)
        ):
            found.add(node.name)
    return found


def mark_params(
    graph: Graph,
    aux: Collection[str],
    arrays: Mapping[str, Any],
    specs: Mapping[str, Spec],
    options: Mapping[str, Any],
) -> set[str]:
    """Sets `is_param` and `graph.params`, and returns the parameters' names."""
    everything = [node.name for node in graph.variables]
    if options["inputs"] is None:
        params = likely_params(graph, aux, by_role_alone=not options["freeze"])
        expected = params - set(specs)
    else:
        if unknown := sorted(set(options["inputs"]) - set(everything)):
            raise ValueError(f"option 'inputs' names '{unknown[0]}', which the model does not have")
        params = expected = set(everything) - set(options["inputs"])
    missing = [name for name in everything if name in expected and name not in arrays]
    if missing and arrays and options["freeze"]:
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise ValueError(
            f"the weight '{missing[0]}'{more} is missing. If it is an input of the model, list "
            "all the inputs in the option 'inputs'"
        )
    # An operator written in Python may change its aux states in the middle of any call.
    customs = {ref.node for node in graph.nodes if node.op == "Custom" for ref in node.inputs}
    for node in graph.variables:
        node.is_param = node.name in params and not (node.name in aux and node in customs)
        if node.is_param and node.name in arrays and arrays[node.name].stype == "default":
            graph.params[node.name] = runtime.view(arrays[node.name])
    return {node.name for node in graph.variables if node.is_param}


def inputs_of(symbol: Any, params: Collection[str], listed: Collection[str] | None) -> list[str]:
    """In the order of a call. `listed` is the option `inputs`."""
    if isinstance(listed, (list, tuple)):
        return list(listed)
    inputs = [name for name in dict.fromkeys(symbol.list_inputs()) if name not in params]
    inputs = [name for name in inputs if not listed or name in listed]
    if (saved := signatures.read(symbol)) and (saved := saved.of_graph(inputs)):
        return [each.name for each in saved.used]
    return in_call_order(inputs)
