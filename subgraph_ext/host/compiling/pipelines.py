"""Runs partition/pipeline.py, with the services that it needs of MXNet.

Only a program that compiles something imports this.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import mxnet as mx

from ...backend import PROPERTY_SUFFIX, UNSUPPORTED, Backend, Options, Region
from ...graph import Graph, Node, loads
from ...partition.pipeline import Pipeline, Review
from .. import inference, patching, runtime, samplers
from ..calibration.observing import calibrate, offer_samples
from ..python_operators import callbacks
from . import flow_shapes, measuring, wiring


def pipeline_for(
    backend: Backend, options: Options, as_property: bool, graph: Graph, arrays: Mapping[str, Any]
) -> Pipeline:
    """The option `calibration` must have been read."""
    pipeline = Pipeline(
        backend,
        options,
        inference.annotate,
        runtime.output_names,
        lambda graph: wiring.check(runtime.to_symbol(graph)),
        functools.partial(_barred, options["samplers"] == "backend"),
    )
    if options["select"] == "measure":
        pipeline.measure = measuring.why_it_loses
    if as_property:
        pipeline.select = functools.partial(_select_in_host, backend.name + PROPERTY_SUFFIX)
    if options["calibration"] is not None:
        pipeline.calibrate = functools.partial(calibrate, options["calibration"], arrays)
    elif samples := [node.name for node in graph.variables if not node.is_param]:
        pipeline.calibrate = functools.partial(offer_samples, samples, arrays)
    return pipeline


def _barred(may_draw: bool, graph: Graph) -> dict[Node, str]:
    """Nodes that no backend may take. MXNet would ask a region for a shape that it has edited."""
    barred = {
        ref.node: f"MXNet's {node.op} rewrites the shape of its output"
        for node in filter(_edits_input_shapes, graph.nodes)
        for ref in node.inputs
        if not ref.node.is_variable
    }
    barred.update(flow_shapes.hazards(graph))
    drawing = () if may_draw else filter(samplers.sampler_in, graph.nodes)
    return {**barred, **dict.fromkeys(drawing, "MXNet is to draw the random numbers")}


def _edits_input_shapes(node: Node) -> bool:
    if node.op in ("Concat", "_npi_concatenate"):
        return "None" in (node.attrs.get("dim"), node.attrs.get("axis"))
    return node.op == "_npi_dstack"


def _select_in_host(name: str, graph: Graph, regions: list[Region], review: Review) -> list[Region]:
    """For NAME_property: the regions that MXNet's own partitioner forms and the backend accepts.

    Each region has a colour of its own, which spares us the host's faults: it can make cycles of
    groups that are each convex. It also keys colours by name, so it sees nodes named by number.
    """
    region_of = {node: index for index, region in enumerate(regions) for node in region.nodes}
    verdicts: dict[int, bool] = {}

    def supported_ops(text: bytes, count: int, colours: Any) -> None:
        for index, node in enumerate(loads(text.decode()).nodes[:count]):
            colours[index] = region_of.get(graph.nodes[int(node.name)], UNSUPPORTED)

    def review_subgraph(text: bytes, accept: Any) -> None:
        index = region_of[graph.nodes[int(loads(text.decode()).outputs[0].node.name)]]
        if index not in verdicts:
            verdicts[index] = review(regions[index])
        accept[0] = verdicts[index]

    originals = [(node.name, node.attrs) for node in graph.nodes]
    for index, node in enumerate(graph.nodes):
        # The host fails on a region's second output unless it finds these, whatever they hold.
        outputs = max(node.specs) + 1
        fillers = {"__ext_shape__": str([[1]] * outputs), "__ext_dtype__": str([0] * outputs)}
        node.name, node.attrs = str(index), {**node.attrs, **fillers}
    symbol = runtime.to_symbol(graph)
    for node, original in zip(graph.nodes, originals):
        node.name, node.attrs = original
    with callbacks.answering(supported_ops=supported_ops, review=review_subgraph):
        patching.original(mx.sym.Symbol, "optimize_for")(symbol, name)
    return [region for index, region in enumerate(regions) if verdicts.get(index)]
