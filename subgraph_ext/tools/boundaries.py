"""The values that a model's nodes are given when it runs on its samples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..api.model import Model
from ..backend import Executable
from ..graph import Graph, Node, Ref
from ..host import runtime


def input_values(model: Model, graph: Graph, nodes: Iterable[Node]) -> dict[Ref, Any]:
    """From one run of the whole graph, as zeros may take their size from a later node."""
    arrays = model.arrays
    refs = dict.fromkeys(ref for node in nodes for ref in node.inputs)
    values = {ref: arrays[ref.node.name] for ref in refs if ref.node.is_variable}
    if computed := [ref for ref in refs if ref not in values]:
        outputs = list(dict.fromkeys([*computed, *graph.outputs]))
        results = runtime.run_unfused(runtime.to_symbol(graph, outputs), arrays)
        values.update(zip(outputs, results))
    return values


def arguments(region: Executable, values: Mapping[Ref, Any]) -> list[np.ndarray]:
    return [np.require(runtime.view(values[ref]), requirements="C") for ref in region.inputs]
