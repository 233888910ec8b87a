"""What a backend took, what it fused and froze, and why it left the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..api import regions
from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..graph import Graph, Node
from ..onednn.steps import CHAINS
from .report import Report, some, table


def explain(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    backend: str = DEFAULT_BACKEND,
    **options: Any,
) -> Report:
    """Optimizes a copy of the model, unless it is optimized already, and describes the result."""
    return describe(*as_model(model, samples, params, inputs).optimized(backend, options))


def describe(model: Model, reasons: Mapping[str, str]) -> Report:
    graph = model.graph()
    nodes = list(regions.walk(graph))
    data = {
        "regions": [_region(model, graph, node) for node in nodes if regions.backend_of(node)],
        "left": [
            {
                "name": node.name,
                "op": node.op,
                "reason": reasons.get(node.name, "the backend does not support it"),
            }
            for node in regions.left(graph)
        ],
    }
    return Report(data, _text(data))


def step_label(step: Mapping[str, Any]) -> str:
    """Such as "conv+add+relu"."""

    def name(link: Mapping[str, Any]) -> str:
        is_relu = link["fn"] == "clip" and (link.get("a", 0), link.get("b")) == (0, float("inf"))
        return "relu" if is_relu else link["fn"]

    before, *after = ([name(link) for link in step.get(chain, ())] for chain in CHAINS)
    kind = [] if step["kind"] == "map" else [step["kind"]]
    return "+".join([*before, *kind, *(each for names in after for each in names)])


def _running_steps(plan: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The steps that are not constants, and so run on every call."""
    constant = [entry["weight"] for entry in plan["inputs"]] + [True] * len(plan["tensors"])
    for step in plan["steps"]:
        operands = [link.get("operand") for chain in CHAINS for link in step.get(chain, ())]
        constant.append(
            all(
                constant[value]
                for value in [*step.get("inputs", ()), *operands]
                if value is not None
            )
        )
    return [
        step
        for step, is_constant in zip(plan["steps"], constant[len(constant) - len(plan["steps"]) :])
        if not is_constant
    ]


def _region(model: Model, graph: Graph, node: Node) -> dict[str, Any]:
    data = [ref for ref in node.inputs if ref.node.name not in model.params]
    described: dict[str, Any] = {
        "name": node.name,
        "backend": regions.backend_of(node),
        "operator": node.op,
        "nodes": [member.name for member in regions.members(node)],
        "inputs": [{"name": ref.node.name, "shape": ref.shape} for ref in data],
        "frozen": regions.frozen_params(node),
        "steps": [],
        "conversions": [],
    }
    if plan := regions.plan_of(node):
        described["steps"] = [
            {"step": step_label(step), "nodes": step.get("nodes", [])}
            for step in _running_steps(plan)
        ]
        if model.samples and node in graph.nodes:
            for operation in regions.profile_region(model, graph, node, 0)["operations"]:
                if operation["kernel"].startswith("reorder"):
                    described["conversions"].append(source_nodes(plan, operation["step"])[0])
    return described


def source_nodes(plan: Mapping[str, Any], step: int) -> list[str]:
    return (
        plan["steps"][step].get("nodes", ["(helper)"])
        if step < len(plan["steps"])
        else ["(output)"]
    )


def _grouped(pairs: Sequence[tuple[Any, str]]) -> dict[Any, list[str]]:
    groups = defaultdict(list)
    for key, name in pairs:
        groups[key].append(name)
    return groups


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
            fusions = _grouped(
                [(step["step"], " ".join(step["nodes"])) for step in region["steps"]]
            )
            rows = [(label, len(each), some(each[0].split(), 3)) for label, each in fusions.items()]
            lines.append(table(("fused step", "count", "the first stands for"), rows))
        else:
            lines.append(f"nodes: {some(region['nodes'], 8)}")
        parts.append("\n".join(lines))
    if data["left"]:
        groups = _grouped([((node["op"], node["reason"]), node["name"]) for node in data["left"]])
        parts.append(
            table(
                ("left to MXNet", "operator", "because"),
                [(some(names, 2), *key) for key, names in groups.items()],
            )
        )
    return "\n\n".join(parts)
