"""A backend that rounds sees one region at a time. The rest of the model may magnify its error."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx

from ... import sparing
from ...backend import Backend
from ...graph import Graph, Node, Ref
from ...partition import regions
from ...partition.rewrite import make_names_unique
from .. import runtime, samplers
from ..deciding import decides
from .fidelity import faithful_graph


def spared_layers(
    backend: Backend,
    symbol: Any,
    arrays: Mapping[str, Any],
    first: Any,
    again: Callable[[Any, Mapping[str, str]], Any],
    max_error: Any,
) -> dict[str, str]:
    """Those of a partly compiled model that must stay float32, by name, each with the reason.

    `first` is the optimized `symbol`, and `again` optimizes a symbol with some layers spared.
    """
    compiled = regions.compiled_by(first.graph, backend)
    listed = (layer for node in compiled for layer in backend.region_layers(node))
    layers = [name for each in listed if each.precision != "float32" for name in each.nodes[:1]]
    is_whole = len(compiled) == 1 and not any(regions.left(first.graph))
    if is_whole or not layers:
        return {}
    graph = faithful_graph(symbol)
    make_names_unique(graph)
    if not (tensors := _last_continuous(graph, set(layers))):
        return {}
    part, data = runtime.to_symbol(graph, tensors, like=symbol), first.calibration

    def batches() -> Iterator[dict[str, Any]]:
        for batch in data.by_name() if data else [{}]:
            yield {name: runtime.to_ndarray(value) for name, value in batch.items()}

    def exact(batch: Mapping[str, Any]) -> sparing.Arrays:
        return runtime.evaluate(part, {**arrays, **batch})

    def runner(spared: Sequence[str]) -> sparing.Run:
        is_new = spared or tensors != graph.outputs
        result = again(part, dict.fromkeys(spared, "on trial")) if is_new else first
        return lambda batch: runtime.evaluate(result.symbol, {**arrays, **result.changed, **batch})

    try:
        some = sparing.trial_batches(batches(), len(data) if data else 1)
        search = sparing.Search(layers, runner, [(batch, exact(batch)) for batch in some])
    except (KeyError, mx.MXNetError):  # there are no samples, or they stand only for their shapes
        return {}
    if max_error is not None:
        return search.within(float(max_error), batches, exact)
    return search.without_ruin(max(backend.tolerance(node) or 0 for node in compiled))


def _last_continuous(graph: Graph, layers: Collection[str]) -> list[Ref]:
    def inside(node: Node) -> list[Node]:
        return [node, *(x for body in node.subgraphs for each in body.nodes for x in inside(each))]

    def is_opaque(node: Node) -> bool:
        """It may answer otherwise each time, or have effects."""
        return node.op == "Custom" or samplers.draws(node)

    def jumps(ref: Ref) -> bool:
        return any(is_opaque(each) or decides(each) for each in inside(ref.node))

    place = {node: at for at, node in enumerate(graph.nodes)}
    used = {*graph.outputs, *(ref for node in graph.nodes for ref in node.inputs)}
    refs = sorted(used, key=lambda ref: (place[ref.node], ref.output))
    starts = [r for r in refs if any(x.name in layers or is_opaque(x) for x in inside(r.node))]
    return sparing.last_continuous(refs, graph.outputs, starts, lambda ref: ref.node.inputs, jumps)
