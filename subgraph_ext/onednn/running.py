"""A compiled node in a finished graph: its weights, its options, its steps, and running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import Backend, Node, native
from ..ir.kinds import Map
from ..ir.reading import DamagedPlan, Plan
from ..ir.steps import RELU, Program, Step
from ..ir.writing import Options, write_plan

Work = Backend.Work

_RUN_TIME_OPTIONS = ("layout", "winograd", "threads")


def _attributes(text: str) -> dict[str, str]:
    return {"plan": text, "plan_hash": native.digest(text.encode())}


def written(
    program: Program, inputs: Sequence[Step], options: Mapping[str, Any]
) -> tuple[dict[str, str], list[Any]]:
    """The operator's attributes, and the buffers of its artifact."""
    chosen = {key: options[key] for key in _RUN_TIME_OPTIONS}
    text, buffers = write_plan(program, inputs, Options(**chosen, tuned=options["tune"]))
    return _attributes(text), buffers


def plan_of(node: Node) -> Plan | None:
    """None for another operator, and for a damaged plan: the native loader says what is wrong."""
    text = node.attrs.get("plan", "") if node.op == native.NATIVE_OPERATOR else ""
    if not text or native.digest(text.encode()) != node.attrs.get("plan_hash"):
        return None
    try:
        return Plan(text)
    except DamagedPlan:
        return None


class WatchedWeights(NamedTuple):
    names: list[str]
    binding: native.Binding
    operator: str | None

    def stay_cached(self) -> None:
        native.call("sx_binding_stay_cached", self.binding.name)


def watch_weights(node: Node, arrays: Mapping[str, Any]) -> WatchedWeights | None:
    """Lets the node trust its weights' versions, where it would otherwise hash them."""
    if not (plan := plan_of(node)):
        return None
    flags = [*(step.constant for step in plan.inputs), True]  # the frozen parameter is last
    weights = [ref.node for ref, is_weight in zip(node.inputs, flags) if is_weight]
    if not all(weight.is_variable and weight.name in arrays for weight in weights):
        return None
    names = [weight.name for weight in weights]
    binding = native.Binding([arrays[name] for name in names])
    node.attrs["binding"] = binding.name
    try:
        texts = (node.attrs.get(key, "") for key in ("plan", "plan_hash", "artifact"))
        native.call("sx_binding_attach", binding.name, *texts)
    except RuntimeError:  # the call will say what is wrong with the plan
        return WatchedWeights(names, binding, None)
    return WatchedWeights(names, binding, f"{native.NATIVE_OPERATOR}_bound")


def reconfigure(node: Node, options: Mapping[str, Any]) -> list[str]:
    if not (plan := plan_of(node)):
        return []
    before = plan.options
    after = before._replace(**{key: options[key] for key in _RUN_TIME_OPTIONS if key in options})
    if options.get("tune") is False:
        after = after._replace(tuned=False)
    if after != before:
        node.attrs.update(_attributes(plan.text_with(after)))
    too_late = {
        "tune": options.get("tune") and not before.tuned,
        "precision": options.get("precision", "float32") != "float32"
        and "precisions" not in node.attrs,
        "mode": options.get("mode") == "library" and len(_source_nodes(plan.steps)) > 1,
    }
    return [name for name, is_late in too_late.items() if is_late]


def _label(step: Step) -> str:
    before, after = (
        ["relu" if fused == RELU else fused.fn for fused in chain]
        for chain in (step.pre, step.inner + step.middle + step.post)
    )
    return "+".join([*before, *([] if step.is_a(Map) else [step.attrs.name]), *after])


def _source_nodes(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(name for step in steps for name in step.nodes))


def steps(node: Node) -> list[Work]:
    """Those that read more than weights."""
    every = plan.steps if (plan := plan_of(node)) else []
    return [Work(_label(step), list(step.nodes)) for step in every if not step.constant]


class NativeRegion:
    def __init__(self, node: Node, params: Mapping[str, np.ndarray]) -> None:
        frozen = params[node.inputs[-1].node.name] if "artifact" in node.attrs else None
        self._runner = native.Runner(node.attrs, frozen)
        self._plan = Plan(node.attrs["plan"])
        self.inputs = node.inputs[: len(self._plan.inputs)]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._runner(arrays)

    def profile(
        self, arrays: Sequence[np.ndarray], repeats: int
    ) -> tuple[list[Work], dict[str, int]]:
        report = self._runner.profile(arrays, repeats)
        figures = {key: report[key] for key in ("threads", "arena_bytes", "peak_alive_bytes")}
        return [self._work(row) for row in report["rows"]], figures

    def _work(self, row: Mapping[str, Any]) -> Work:
        members = [self._plan.steps[index] for index in row["steps"]]
        parts = [(each["kernel"], each["seconds"]) for each in row["operations"]]
        return Work(
            " > ".join(map(_label, members)) or "output",
            _source_nodes(members) or ["(helper)" if members else "(output)"],
            row["group"],
            row["kernel"],
            row["seconds"],
            row["flops"],
            sum(kernel.startswith("reorder") for kernel, _ in parts),
            parts,
        )
