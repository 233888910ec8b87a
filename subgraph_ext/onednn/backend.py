"""The hooks of the oneDNN backend."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .. import Backend, Compiled, Graph, Node, Option, Refusal, Region
from ..ir import graphs, ops, quantized, sparse
from ..ir.lowering import OPERATORS
from ..ir.zeros import tie_inferred_sizes
from . import precision, running
from .plan import compile_region

_MAX_NODES = 20_000  # keeps a plan within the native loader's limits
_LIBRARY_OPERATORS = ("Convolution", "FullyConnected", "Pooling")


def _count(nodes: Collection[Node]) -> int:
    return len(nodes) + sum(_count(body.nodes) for node in nodes for body in node.subgraphs)


def _colours(nodes: list[Node]) -> dict[Node, int]:
    """Cuts nodes, which are in order, into runs that each fit a plan."""
    colours, colour, room = {}, 0, _MAX_NODES
    for node in nodes:
        size = _count([node]) if node.subgraphs else 1
        if size > room:
            colour, room = colour + 1, _MAX_NODES
        colours[node], room = colour, room - size
    return colours


class OneDnnBackend(Backend):
    name = "onednn_ext"
    options = {
        "select": Option("size", ("size", "measure", "all")),
        "mode": Option("graph", ("graph", "library")),
        "layout": Option("auto", ("auto", "nhwc", "blocked")),
        "winograd": Option(True),
        "tune": Option(False),
        "threads": Option(0, range(1025)),
        "precision": Option("float32", ("float32", "float16", "int8")),
        "max_error": Option(None),
        "exclude": Option(None),
    }
    exact_options = {"winograd": False}
    takes_loops = joins_whole_graph = True
    takes_fused = ops.fused.WITH_BODIES

    def validate(self, graph: Graph, options: Mapping[str, Any]) -> None:
        precision.validate(graph, options)

    def needs_frozen(self, options: Mapping[str, Any]) -> bool:
        return bool(options["precision"] != "float32")

    def is_pure_speed_up(self, options: Mapping[str, Any]) -> bool:
        return bool(options["precision"] == "float32")

    def prepare(self, graph: Graph, options: Mapping[str, Any]) -> None:
        if graph.device == "cpu" and options["mode"] == "graph":
            tie_inferred_sizes(graph)

    def supported_ops(self, graph: Graph, options: Mapping[str, Any]) -> list[int | Refusal]:
        nodes = [node for node in graph.nodes if not node.is_variable]
        singly = options["mode"] == "library"
        if graph.device != "cpu":
            refused = dict.fromkeys(nodes, Refusal("the model is on a GPU"))
        else:
            refused = graphs.refusals(nodes)
            if options["precision"] == "int8":
                why = Refusal("int8 measures its errors, which needs the same answer twice")
                refused.update(dict.fromkeys(filter(ops.random.draws, nodes), why))
            if singly:
                why = Refusal(f"mode=library takes only {', '.join(_LIBRARY_OPERATORS)}")
                refused.update({node: why for node in nodes if node.op not in _LIBRARY_OPERATORS})
        refused.update(sparse.refusals(graph, refused))
        refused.update(quantized.refusals(graph, refused, options["freeze"]))
        taken = [node for node in nodes if node not in refused]
        colours = {node: at for at, node in enumerate(taken)} if singly else _colours(taken)
        return [refused.get(node) or colours.get(node, -2) for node in graph.nodes]

    def review(self, region: Region, options: Mapping[str, Any]) -> bool | Refusal:
        quantized.check_region(region)
        if any(ref.stype == "csr" for ref in region.outputs):
            return Refusal("its region would give a sparse result")
        if _count(region.nodes) > _MAX_NODES:
            return Refusal(f"its body has more than {_MAX_NODES} nodes")
        if options["select"] != "size" or len(region.nodes) > 2:
            return True
        return any(OPERATORS[node.op].heavy for node in region.nodes) or Refusal(
            "its region has no heavy operator and at most two nodes"
        )

    def compile(self, region: Region, options: Mapping[str, Any]) -> Compiled | Refusal:
        compiled = compile_region(region, options)
        if options["tune"]:
            from . import measuring

            measuring.tune(measuring.Trial(region, compiled))
        return compiled

    def tolerance(self, node: Node) -> float | None:
        return precision.tolerance_of(node)

    def region_layers(self, node: Node) -> list[Backend.Layer]:
        return precision.layers_of(node)

    def bind(self, node: Node, arrays: Mapping[str, Any]) -> running.WatchedWeights | None:
        return running.watch_weights(node, arrays)

    def reconfigure_region(self, node: Node, options: Mapping[str, Any]) -> Collection[str]:
        return running.reconfigure(node, options)

    def region_steps(self, node: Node) -> list[Backend.Work]:
        return running.steps(node)

    def open_region(self, node: Node, params: Mapping[str, Any]) -> running.NativeRegion | None:
        return running.NativeRegion(node, params) if running.plan_of(node) else None
