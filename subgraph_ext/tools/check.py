"""Compares a backend with MXNet, and finds the first node that it gets wrong."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..accuracy import TOLERANCE
from ..api.model import Model, as_model
from ..api.optimize import DEFAULT_BACKEND
from ..api.outputs import Choice
from ..backend import owner_name
from ..checking import nans, reference
from ..checking.verdict import Verdict, allowed_error, judge
from ..graph import Graph, Node
from ..host import runtime
from ..host.libraries import names
from ..partition import regions
from ..sparing import first_true
from .report import Report, some


def require_tolerance(tolerance: Any) -> None:
    if tolerance is None:
        return
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < math.inf:
        raise ValueError(f"the tolerance must be a finite number from 0 up, not {tolerance!r}")


def check(
    model: Any,
    *samples: Any,
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
    backend: str = DEFAULT_BACKEND,
    tolerance: float | None = None,
    **options: Any,
) -> Report:
    """The report has `ok`, `error` and, after a mismatch, `first_wrong_node`.

    Without `tolerance`, the limit is 1e-4, or what the backend states for its regions.
    """
    source = as_model(model, samples, params, inputs, outputs)
    return check_model(source, backend, options, tolerance)


def check_model(source: Model, backend: str, options: Mapping[str, Any], tolerance: Any) -> Report:
    require_tolerance(tolerance)
    if not source.samples:
        raise ValueError("check needs sample inputs")
    graph = runtime.to_graph(source.symbol)
    if any(regions.compiled_by(graph, each) for each in names.python_backends(backend)):
        raise ValueError("this model is compiled already; check needs the original to compare with")
    options = source.with_data_read(options)
    return compare(source, source.optimized(backend, options)[0], backend, options, tolerance)


def _first_wrong(model: Model, is_right: Callable[[Model], bool]) -> Node | None:
    """Bisects over the graph's first so many nodes, with all that later ones read as outputs."""
    graph = reference.separable_graph(model)
    nodes = [node for node in graph.nodes if not node.is_variable]

    def is_wrong(last: int) -> bool:
        kept = set(nodes[: last + 1])
        later = [ref for node in nodes[last + 1 :] for ref in node.inputs]
        part = Graph(ref for ref in dict.fromkeys([*later, *graph.outputs]) if ref.node in kept)
        # MXNet cannot run a graph without inputs.
        return bool(part.variables) and not is_right(replace(model, symbol=runtime.to_symbol(part)))

    return nodes[first_true(is_wrong, 0, len(nodes) - 1)] if nodes else None


def compare(
    source: Model,
    optimized: Model,
    backend: str,
    options: Mapping[str, Any],
    tolerance: float | None = None,
) -> Report:
    if reference.draws_samples(source) and names.python_backends(backend):
        options = {**options, "samplers": "mxnet"}  # only the same draws can be compared
        optimized, _ = source.optimized(backend, options)
    stated = allowed_error(optimized)
    limit = stated if tolerance is None else tolerance

    def judged(model: Model, result: Model | None = None, **more: Any) -> Verdict:
        def optimize(part: Model) -> Model:
            return part.optimized(backend, {**options, **more})[0]

        return judge(model, result or optimize(model), optimize, limit)

    verdict = judged(source, optimized)
    nodes = regions.walk(runtime.to_graph(optimized.symbol))
    taken = sum(len(regions.members(node)) for node in nodes if owner_name(node))
    data: dict[str, Any] = {
        "taken": taken,
        "ok": verdict.ok,
        "error": verdict.error,
        "tolerance": limit,
        "signal_to_noise": verdict.decibels,
        "agreement": verdict.agreement,
        "near_ties": verdict.near_ties,
        "float64": verdict.float64,
        "bad_weights": [],
        "first_wrong_node": None,
        "cured_by": None,
    }
    lines = [
        *([] if taken else _nothing_taken(optimized, backend)),
        f"{'' if verdict.ok else 'MISMATCH: '}largest error {verdict.error:.1e}, relative to each "
        f"output's largest value (limit {limit:.2g})",
        *(_closeness(verdict) if stated > TOLERANCE else ()),
        *_allowances(verdict),
    ]
    if not (verdict.ok and verdict.is_finite):
        data["bad_weights"], cause = nans.find_cause(source, verdict.is_finite)
        lines += [cause] if cause else []
    if not verdict.ok:
        if node := _first_wrong(source, lambda part: judged(part).ok):
            data["first_wrong_node"] = node.name
            lines.append(f"the first wrong node is '{node.name}' ({node.op})")
        authors = names.python_backends(backend)
        cure = {key: value for each in authors for key, value in each.exact_options.items()}
        if cure and judged(source, **cure).ok:
            data["cured_by"] = cure
            spelt = " and ".join(f"{name}={value}" for name, value in cure.items())
            lines.append(f"the option {spelt} cures it")
    return Report(data, "\n".join(lines))


def _nothing_taken(optimized: Model, backend: str) -> list[str]:
    if optimized.refusal:
        return [f"NOTHING TAKEN, so this compares MXNet with itself: {optimized.refusal}"]
    if len(names.python_backends(backend)) < len(names.split(backend)):
        return []  # the regions of MXNet's own backends and of other libraries bear no mark
    return [f"NOTHING TAKEN: backend '{backend}' made no region, so this checks only its passes"]


def _closeness(verdict: Verdict) -> list[str]:
    return [
        f"output {index}: signal to noise {decibels:.1f} dB"
        + ("" if share is None else f"; the highest score agrees in {share:.1%}")
        for index, (decibels, share) in enumerate(zip(verdict.decibels, verdict.agreement))
    ]


def _allowances(verdict: Verdict) -> list[str]:
    lines = []
    if verdict.near_ties:
        lines.append(
            f"that is rounding: near-ties fall the other way in {some(verdict.near_ties)}, and "
            "with those decided alike the outputs agree"
        )
    if verdict.float64:
        lines.append(
            "that is rounding: MXNet is {mxnet:.1e} from the answer in float64, and the optimized "
            "model {ours:.1e}".format(**verdict.float64)
        )
    return lines
