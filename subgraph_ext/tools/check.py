"""Compares a backend with MXNet, and finds the first node that it gets wrong."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..api import regions
from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..graph import Node, Ref
from ..host import runtime
from .report import Report

TOLERANCE = 1e-4


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value. NaN and infinity must coincide."""
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not (
        np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
        and np.isfinite(actual[finite]).all()
    ):
        return np.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    scale = np.abs(expected[finite]).max(initial=0)
    # Below float32's normal range, values are flushed to zero.
    return float(difference / scale if scale > 1e-33 else 0 if difference < 1e-33 else np.inf)


def largest_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    return max(map(relative_error, actual, expected)) if len(actual) == len(expected) else np.inf


def error_of(model: Model, optimized: Model) -> float:
    return largest_error(optimized.run(), model.reference())


def check(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    backend: str = DEFAULT_BACKEND,
    **options: Any,
) -> Report:
    """The report has `ok`, `error` and, after a mismatch, `first_wrong_node`."""
    source = as_model(model, samples, params, inputs)
    if not source.samples:
        raise ValueError("check needs sample inputs")
    if any(map(regions.plan_of, regions.walk(runtime.to_graph(source.symbol)))):
        raise ValueError("this model is compiled already; check needs the original to compare with")
    return compare(source, source.optimized(backend, options)[0], backend, options)


def compare(source: Model, optimized: Model, backend: str, options: Mapping[str, Any]) -> Report:
    error = error_of(source, optimized)
    data: dict[str, Any] = {"ok": error <= TOLERANCE, "error": error, "first_wrong_node": None}
    text = f"largest error {error:.1e}, relative to each output's largest value (limit {TOLERANCE:.0e})"
    if not data["ok"]:
        node = _first_wrong(source, backend, options)
        data["first_wrong_node"] = node.name
        text = f"MISMATCH: {text}\nthe first wrong node is '{node.name}' ({node.op})"
    return Report(data, text)


def _first_wrong(model: Model, backend: str, options: Mapping[str, Any]) -> Node:
    """Bisects over the graph's first so many nodes, with all that later nodes read as outputs."""
    graph = runtime.to_graph(model.symbol)
    nodes = [node for node in graph.nodes if not node.is_variable]

    class Verdicts:
        def __getitem__(self, last: int) -> bool:
            kept = set(nodes[: last + 1])
            later = [ref for node in nodes[last + 1 :] for ref in node.inputs]
            cut: list[Ref] = [
                ref for ref in dict.fromkeys([*later, *graph.outputs]) if ref.node in kept
            ]
            part = replace(model, symbol=runtime.to_symbol(graph, cut))
            return error_of(part, part.optimized(backend, options)[0]) > TOLERANCE

    verdicts: Any = Verdicts()
    return nodes[bisect.bisect_left(verdicts, True, 0, len(nodes) - 1)]
