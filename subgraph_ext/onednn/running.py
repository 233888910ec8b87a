"""A compiled node in a finished graph: its weights, its options, its steps, and running it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import Backend, Node, native

Work = Backend.Work

_RUN_TIME_OPTIONS = ("layout", "winograd", "threads")
_SHOWN_CHAINS = ("pre", "inner", "middle", "post")


def plan_of(node: Node) -> Any:
    """None for another operator, and for a damaged plan: the native loader says what is wrong."""
    text = node.attrs.get("plan", "") if node.op == native.NATIVE_OPERATOR else ""
    if not text or native.digest(text.encode()) != node.attrs.get("plan_hash"):
        return None
    try:
        plan = json.loads(text)
        is_whole = isinstance(plan["options"], dict) and all(
            "weight" in entry for entry in plan["inputs"]
        )
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return plan if is_whole else None


class WatchedWeights(NamedTuple):
    names: list[str]
    binding: native.Binding

    def take_loss(self) -> float:
        return self.binding.take_loss()


def watch_weights(node: Node, arrays: Mapping[str, Any]) -> WatchedWeights | None:
    """Lets the node trust its weights' versions, where it would otherwise hash them."""
    if not (plan := plan_of(node)):
        return None
    flags = [*(entry["weight"] for entry in plan["inputs"]), True]  # the frozen parameter is last
    weights = [ref.node for ref, is_weight in zip(node.inputs, flags) if is_weight]
    if not all(weight.is_variable and weight.name in arrays for weight in weights):
        return None
    names = [weight.name for weight in weights]
    binding = native.Binding([arrays[name] for name in names])
    node.attrs["binding"] = binding.name
    return WatchedWeights(names, binding)


def reconfigure(node: Node, options: Mapping[str, Any]) -> list[str]:
    if not (plan := plan_of(node)):
        return []
    before = plan["options"]
    after = {**before, **{key: options[key] for key in _RUN_TIME_OPTIONS if key in options}}
    if options.get("tune") is False:
        after["tuned"] = False
    if after != before:
        text = json.dumps({**plan, "options": after}, separators=(",", ":"))
        node.attrs.update(plan=text, plan_hash=native.digest(text.encode()))
    too_late = {
        "tune": options.get("tune") and not before.get("tuned"),
        "precision": options.get("precision") == "int8" and "precisions" not in node.attrs,
        "mode": options.get("mode") == "library" and len(_source_nodes(plan["steps"])) > 1,
    }
    return [name for name, is_late in too_late.items() if is_late]


def _label(step: Mapping[str, Any]) -> str:
    def name(link: Mapping[str, Any]) -> str:
        bounds = float(link.get("a", 0)), float(link.get("b", 0))
        return "relu" if link["fn"] == "clip" and bounds == (0, math.inf) else link["fn"]

    before, *after = ([name(link) for link in step.get(chain, ())] for chain in _SHOWN_CHAINS)
    kind = [] if step["kind"] == "map" else [step["kind"]]
    return "+".join([*before, *kind, *(each for names in after for each in names)])


def _source_nodes(steps: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for step in steps for name in step.get("nodes", ())))


def steps(node: Node) -> list[Work]:
    """Those that read more than weights."""
    if not (plan := plan_of(node)):
        return []
    constant = [entry["weight"] for entry in plan["inputs"]] + [True] * len(plan["tensors"])
    running = []
    for step in plan["steps"]:
        operands = [link.get("operand") for chain in _SHOWN_CHAINS for link in step.get(chain, ())]
        reads = [value for value in [*step.get("inputs", ()), *operands] if value is not None]
        constant += [all(constant[value] for value in reads)] * step.get("results", 1)
        if not constant[-1]:
            running.append(Work(_label(step), step.get("nodes", [])))
    return running


class NativeRegion:
    def __init__(self, node: Node, params: Mapping[str, np.ndarray]) -> None:
        frozen = params[node.inputs[-1].node.name] if "artifact" in node.attrs else None
        self._runner = native.Runner(node.attrs, frozen)
        plan = plan_of(node)
        self._steps = plan["steps"]
        self.inputs = node.inputs[: len(plan["inputs"])]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._runner(arrays)

    def profile(
        self, arrays: Sequence[np.ndarray], repeats: int
    ) -> tuple[list[Work], dict[str, int]]:
        report = self._runner.profile(arrays, repeats)
        figures = {key: report[key] for key in ("threads", "arena_bytes", "peak_alive_bytes")}
        return [self._work(row) for row in report["rows"]], figures

    def _work(self, row: Mapping[str, Any]) -> Work:
        members = [self._steps[index] for index in row["steps"]]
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
