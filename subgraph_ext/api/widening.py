"""Checkpoints in float16, as a GPU or AMP trains them. MXNet multiplies no such matrices on a CPU,
so the model becomes one that computes in float32, for us and for MXNet as the reference."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph import Graph, Node
from ..host import inference, runtime, subgraphs
from ..partition.rewrite import ARTIFACT

_PRODUCT = re.compile(r"onvolution|FullyConnected|RNN|dot|matmul|_linalg_|einsum")
_HALF = {"dtype": "float16", "out_dtype": "float16", "__dtype__": "2"}


def widen(graph: Graph, params: dict[str, Any], samples: dict[str, Any]) -> bool:
    """Edits all three, and says whether the graph has changed. Inputs still take float16."""
    frozen = {node.name for node in graph.variables if ARTIFACT in node.attrs}
    weights, inputs = (_halves(arrays) - frozen for arrays in (params, samples))
    declaring = [node for node in subgraphs.all_nodes(graph) if _HALF.items() & node.attrs.items()]
    if declaring or inputs:
        arrays = {**params, **samples}
        if not _needs_widening(graph, arrays, bool(weights)):
            return False
        inputs |= {e.name for e in graph.variables if e.name not in arrays and e in declaring}
    for arrays, names in ((params, weights), (samples, inputs.intersection(samples))):
        arrays.update({name: arrays[name].astype("float32") for name in names})
    for node in declaring:
        for key, _ in _HALF.items() & node.attrs.items():
            node.attrs[key] = "0" if key == "__dtype__" else "float32"
        # Unlike amp_cast, this says its result's dtype without a sample.
        if node.op == "amp_cast" and (source := node.inputs[0].node).is_variable:
            node.op = "Cast" if source.dtype in (None, "float16", "float32") else node.op
    for node in (node for node in graph.variables if node.name in inputs):
        node.attrs.pop("__dtype__", None)
        graph.replace({node: Node("Cast", f"{node.name}_float32", [node], {"dtype": "float32"})})
    return bool(declaring or inputs)


def _halves(arrays: Mapping[str, Any]) -> set[str]:
    return {name for name, array in arrays.items() if array.dtype == np.float16}


def _needs_widening(graph: Graph, arrays: Mapping[str, Any], has_half_weights: bool) -> bool:
    """A model that rounds to float16 on purpose, and that MXNet can run, keeps its meaning."""
    if any(runtime.device_of(array).device_type == "gpu" for array in arrays.values()):
        return False
    # Only dtypes matter. Without samples, MXNet may fail on the weights' shapes alone.
    specs = {name: runtime.spec_of(each)._replace(shape=None) for name, each in arrays.items()}
    try:
        inference.annotate(graph, specs)
    except TypeError:  # as when the samples are float32
        return True
    if has_half_weights and not any(ref.dtype == "float16" for ref in graph.outputs):
        return True
    return any(
        any(ref.dtype == "float16" for ref in node.inputs) and _multiplies(node)
        for node in graph.nodes
    )


def _multiplies(node: Node) -> bool:
    inner = (each for body in node.subgraphs for each in body.nodes)
    return bool(_PRODUCT.search(node.op)) or any(map(_multiplies, inner))
