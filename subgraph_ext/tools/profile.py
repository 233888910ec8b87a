"""The time, kernel and rate of each layer, or fused group of layers."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Sequence
from typing import Any

from ..api.model import as_model
from ..api.optimize import DEFAULT_BACKEND
from ..api.outputs import Choice
from ..api.regions import open_region
from ..backend import Backend, owner_name
from ..graph import Graph, Node
from ..host import runtime
from ..partition.regions import members
from . import boundaries
from .report import Report, some, table


def profile(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
    backend: str = DEFAULT_BACKEND,
    repeats: int = 20,
    **options: Any,
) -> Report:
    """Median times. A convolution's rate counts a direct one's arithmetic, whichever kernel ran."""
    source = as_model(model, samples, params, inputs, outputs)
    if not source.samples or repeats < 1:
        raise ValueError("profile needs sample inputs and at least one repeat")
    model, _ = source.optimized(backend, options)
    graph = model.graph()
    nodes = [node for node in graph.nodes if node.inputs]
    values = boundaries.input_values(model, graph, nodes)
    work, figures = [], []
    for node in nodes:
        if region := open_region(node, model.params):
            rows, whole = region.profile(boundaries.arguments(region, values), repeats)
            work += rows
            figures.append({"region": node.name, **whole})
        else:
            work.append(_time_alone(node, [values[ref] for ref in node.inputs], repeats))
    steps = list(map(_row, work))
    total = sum(step["ms"] for step in steps)
    return Report({"steps": steps, "ms": total, "regions": figures}, _text(steps, total))


def _row(work: Backend.Work) -> dict[str, Any]:
    return {
        "nodes": work.nodes,
        "step": work.label,
        "group": work.group,
        "kernel": work.kernel,
        "ms": work.seconds * 1e3,
        "gflops": work.flops / max(work.seconds, 1e-9) / 1e9,
        "operations": [{"kernel": kernel, "ms": seconds * 1e3} for kernel, seconds in work.parts],
    }


def _text(steps: Sequence[dict[str, Any]], total: float) -> str:
    rows = [
        (
            f"{step['ms']:.3f}",
            f"{step['ms'] / max(total, 1e-9):.1%}",
            f"{step['gflops']:.0f}" if step["gflops"] else "-",
            step["kernel"],
            step["step"],
            some(step["nodes"], 2),
        )
        for step in steps
    ]
    header = ("ms", "share", "GFLOP/s", "kernel", "step", "nodes")
    return f"{table(header, rows)}\n{total:.3f} ms in all"


def _time_alone(node: Node, values: list[Any], repeats: int) -> Backend.Work:
    """In MXNet, which also runs the regions of a backend that cannot time its own."""
    op = runtime.cached_op(runtime.to_symbol(Graph([node.alone()])))
    samples = timeit.repeat(lambda: op(*values).wait_to_read(), number=1, repeat=repeats + 1)
    seconds, backend = statistics.median(samples[1:]), owner_name(node)
    names = [each.name for each in members(node)] if backend else [node.name]
    kernel = backend or "MXNet"
    return Backend.Work(node.op, names, kernel=kernel, seconds=seconds, parts=[(kernel, seconds)])
