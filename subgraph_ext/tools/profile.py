"""The time, kernel and rate of each step."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import Any

from ..api import regions
from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..graph import Graph, Node
from ..host import runtime
from .explain import source_nodes, step_label
from .report import Report, some, table


def profile(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    backend: str = DEFAULT_BACKEND,
    repeats: int = 20,
    **options: Any,
) -> Report:
    """Median times. A convolution's rate counts a direct one's arithmetic, whichever kernel ran."""
    optimized, _ = as_model(model, samples, params, inputs).optimized(backend, options)
    if not optimized.samples or repeats < 1:
        raise ValueError("profile needs sample inputs and at least one repeat")
    graph = optimized.graph()
    steps, arenas = [], []
    for node in graph.nodes:
        if plan := regions.plan_of(node):
            result = regions.profile_region(optimized, graph, node, repeats)
            arenas.append(
                {
                    "region": node.name,
                    **{key: result[key] for key in ("threads", "arena_bytes", "peak_alive_bytes")},
                }
            )
            for operation in result["operations"]:
                at = operation["step"]
                label = step_label(plan["steps"][at]) if at < len(plan["steps"]) else "output"
                steps.append(
                    _row(
                        source_nodes(plan, at),
                        label,
                        operation["kernel"],
                        operation["seconds"],
                        operation["flops"],
                    )
                )
        elif not node.is_variable and node.inputs:
            backend_name = regions.backend_of(node)
            names = [each.name for each in regions.members(node)] if backend_name else [node.name]
            steps.append(
                _row(
                    names,
                    node.op,
                    backend_name or "MXNet",
                    _time_alone(optimized, graph, node, repeats),
                    0,
                )
            )
    total = sum(step["ms"] for step in steps)
    rows = [
        (
            f"{step['ms']:.3f}",
            f"{step['ms'] / total:.1%}",
            f"{step['gflops']:.0f}" if step["gflops"] else "-",
            step["kernel"],
            step["step"],
            some(step["nodes"], 2),
        )
        for step in steps
    ]
    text = (
        table(("ms", "share", "GFLOP/s", "kernel", "step", "nodes"), rows)
        + f"\n{total:.3f} ms in all"
    )
    return Report({"steps": steps, "ms": total, "regions": arenas}, text)


def _row(nodes: list[str], step: str, kernel: str, seconds: float, flops: float) -> dict[str, Any]:
    return {
        "nodes": nodes,
        "step": step,
        "kernel": kernel,
        "ms": seconds * 1e3,
        "gflops": flops / max(seconds, 1e-9) / 1e9,
    }


def _time_alone(model: Model, graph: Graph, node: Node, repeats: int) -> float:
    values = regions.input_values(model, graph, node)
    op = runtime.cached_op(runtime.to_symbol(Graph([node.alone()])))
    samples = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        op(*values).wait_to_read()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])
