"""Choosing a model's outputs by name or by position."""

from __future__ import annotations

import difflib
import numbers
from collections import defaultdict
from collections.abc import Sequence
from typing import Union

from ..backend import owner_name
from ..graph import Graph, Ref
from ..host import runtime

Choice = Union[str, int, Sequence[Union[str, int]]]


def choose_outputs(graph: Graph, choice: Choice) -> None:
    """Ends the graph at these: nodes, tensors as `get_internals` names them, or present outputs."""
    wanted = list(choice) if isinstance(choice, (list, tuple)) else [choice]
    if not wanted:
        raise ValueError("choose at least one output")
    tensors = _tensors_by_name(graph)
    graph.outputs = [_find(graph, tensors, each) for each in wanted]
    graph.refresh()


def _tensors_by_name(graph: Graph) -> dict[str, list[Ref]]:
    """Several tensors may share a name. A node's name stands for its first output."""
    tensors: dict[str, list[Ref]] = defaultdict(list)
    internals = runtime.to_symbol(graph).get_internals()
    listed = runtime.to_graph(internals)  # the same nodes, in the same order
    original = dict(zip(listed.nodes, graph.nodes))
    for name, ref in zip(internals.list_outputs(), listed.outputs):
        node = original[ref.node]
        for key in {name, node.name} if ref.output == 0 else {name}:
            tensors[key].append(Ref(node, ref.output))
    return dict(tensors)


def _find(graph: Graph, tensors: dict[str, list[Ref]], wanted: object) -> Ref:
    if isinstance(wanted, str) and wanted not in tensors and wanted.isdecimal():
        wanted = int(wanted)
    if isinstance(wanted, numbers.Integral) and not isinstance(wanted, bool):
        count = len(graph.outputs)
        if not -count <= int(wanted) < count:
            raise ValueError(f"there is no output {wanted}; the model's are 0 to {count - 1}")
        return graph.outputs[int(wanted)]
    if not isinstance(wanted, str):
        raise TypeError(f"an output is chosen by its name or its position, not by {wanted!r}")
    found = tensors.get(wanted, [])
    present = list(dict.fromkeys(ref for ref in graph.outputs if ref in found))
    if len(present or found) == 1:
        return (present or found)[0]
    if found:
        raise ValueError(f"{len(found)} of the model's nodes are named '{wanted}'")
    for region in filter(owner_name, graph.nodes):
        if any(wanted.removesuffix("_output") == each.name for each in region.subgraphs[0].nodes):
            raise ValueError(f"'{wanted}' is inside a region; choose outputs on the original model")
    names = [node.name for node in graph.nodes if not node.is_variable]
    alike = difflib.get_close_matches(wanted, names)
    hint = f"did you mean {alike}?" if alike else f"its last nodes are {names[-5:]}"
    raise ValueError(f"the model has no output or node '{wanted}'; {hint}")
