"""What a backend took, what it fused and froze, and why it left the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..api.outputs import Choice
from ..api.regions import open_region
from ..backend import Backend, owner_name, owner_of
from ..graph import Graph, Node
from ..partition import regions
from . import boundaries
from .report import Report, some, table

_UNSUPPORTED = "the backend does not support it"


def explain(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
    backend: str = DEFAULT_BACKEND,
    **options: Any,
) -> Report:
    """Optimizes a copy of the model, unless it is optimized already, and describes the result."""
    return describe(*as_model(model, samples, params, inputs, outputs).optimized(backend, options))


def describe(model: Model, reasons: Mapping[str, str]) -> Report:
    graph = model.graph()
    work = _work_at_samples(model, graph)
    compiled = filter(owner_name, regions.walk(graph))
    data = {
        "regions": [_region(model, node, work.get(node, [])) for node in compiled],
        "left": [
            {"name": node.name, "op": node.op, "reason": reasons.get(node.name, _UNSUPPORTED)}
            for node in regions.left(graph)
        ],
    }
    return Report(data, _text(data))


def _work_at_samples(model: Model, graph: Graph) -> dict[Node, list[Backend.Work]]:
    """Groups and conversions depend on shapes, which a region in a loop body does not show."""
    nodes = graph.nodes if model.samples else []
    nodes = [node for node in nodes if (owner := owner_of(node)) and owner.region_steps(node)]
    opened = {node: each for node in nodes if (each := open_region(node, model.params))}
    values = boundaries.input_values(model, graph, opened)
    return {
        node: region.profile(boundaries.arguments(region, values), 0)[0]
        for node, region in opened.items()
    }


def _region(model: Model, node: Node, work: Sequence[Backend.Work]) -> dict[str, Any]:
    data = [ref for ref in node.inputs if ref.node.name not in model.params]
    backend = owner_of(node)
    steps = backend.region_steps(node) if backend else []
    return {
        "name": node.name,
        "backend": owner_name(node),
        "operator": node.op,
        "nodes": [member.name for member in regions.members(node)],
        "inputs": [{"name": ref.node.name, "shape": ref.shape} for ref in data],
        "frozen": regions.frozen_params(node),
        "steps": [{"step": step.label, "nodes": step.nodes} for step in steps],
        "layers": [each._asdict() for each in backend.region_layers(node)] if backend else [],
        "groups": [
            {"group": each.group, "step": each.label, "nodes": each.nodes}
            for each in work
            if each.group
        ],
        "conversions": [each.nodes[0] for each in work for _ in range(each.conversions)],
    }


def _grouped(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, name in pairs:
        groups[key].append(name)
    return groups


def _counted(title: str, pairs: Sequence[tuple[str, list[str]]]) -> str:
    rows = [(label, len(each), some(each[0], 3)) for label, each in _grouped(pairs).items()]
    return table((title, "count", "the first stands for"), rows)


def _precisions(layers: Sequence[Mapping[str, Any]]) -> str:
    errors = ("-" if each["error"] is None else f"{each['error']:.2%}" for each in layers)
    rows = [
        (some(x["nodes"]), x["precision"], error, x["reason"]) for x, error in zip(layers, errors)
    ]
    return table(("layer", "precision", "own error", "because"), rows)


def _text(data: Mapping[str, Any]) -> str:
    taken = sum(len(region["nodes"]) for region in data["regions"])
    parts = [
        f"regions: {len(data['regions'])}, holding {taken} nodes; left to MXNet: {len(data['left'])} nodes"
    ]
    for region in data["regions"]:
        lines = [
            f"region {region['name']} ({region['backend']}): {len(region['nodes'])} nodes",
            f"frozen parameters: {len(region['frozen'])}"
            + (f" ({some(region['frozen'], 2)})" if region["frozen"] else ""),
        ]
        if region["steps"]:
            lines.append(f"layout conversions at: {some(region['conversions']) or 'none seen'}")
            steps = [(each["step"], each["nodes"]) for each in region["steps"]]
            lines.append(_counted("fused step", steps))
            groups = [(f"{e['group']}: {e['step']}", e["nodes"]) for e in region["groups"]]
            lines += [_counted("fused group", groups)] if groups else []
        else:
            lines.append(f"nodes: {some(region['nodes'], 8)}")
        parts.append("\n".join(lines))
        parts += [_precisions(region["layers"])] if region["layers"] else []
    if data["left"]:
        causes = _grouped([((node["op"], node["reason"]), node["name"]) for node in data["left"]])
        rows = [(some(names, 2), *key) for key, names in causes.items()]
        parts.append(table(("left to MXNet", "operator", "because"), rows))
    return "\n\n".join(parts)
