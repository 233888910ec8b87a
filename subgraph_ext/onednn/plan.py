"""Turns a region into a plan and the weights that it froze (docs/formats.md)."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from .. import Compiled, Node, Ref, Region, native
from . import passes
from .kinds import Cast, Frozen, Input, Result
from .lowering import lower_node
from .steps import ALL_CHAINS, Link, Program, Shared, Step
from .whole_numbers import convertible_inputs

FORMAT = 2
_ALIGNMENT = 16  # floats


def leaf(ref: Ref, constants: Mapping[str, np.ndarray]) -> Step:
    """A region's input. A parameter that is not frozen is a weight that the runtime watches."""
    node = ref.node
    is_weight = node.is_param and ref.dtype in ("float32", None)
    data = constants.get(node.name) if is_weight else None
    shape = ref.shape if is_weight else None
    return Step(
        Input() if data is None else Frozen(),
        nodes=(node.name,),
        constant=is_weight,
        shape=shape,
        rank=None if shape is None else len(shape),
        dtype="float32" if is_weight else None,
        data=data,
    )


def check_support(node: Node) -> None:
    """Raises the Refusal that lowering would."""
    lower_node(node, [leaf(ref, {}) for ref in node.inputs], Shared())


def compile_region(region: Region, options: Mapping[str, Any]) -> Compiled:
    values = {ref: leaf(ref, region.constants) for ref in region.inputs}
    leaves = list(values.values())
    known = Shared()
    for ref in filter(convertible_inputs(region).__contains__, region.inputs):
        dtype: Any = ref.dtype or "float32"
        values[ref] = known.make(Cast(dtype, lossless=True), [values[ref]], ())
        values[ref].nodes = (ref.node.name,)
    for node in region.nodes:
        outputs = lower_node(node, [values[ref] for ref in node.inputs], known)
        values.update({Ref(node, index): step for index, step in enumerate(outputs)})
    program = Program([values[ref] for ref in region.outputs])
    passes.optimize(program)

    inputs = [step for step in leaves if step.is_a(Input)]
    tensors = [step for step in program.steps if step.is_a(Frozen)]
    steps = [step for step in program.steps if not step.is_a(Input, Frozen, Result)]
    ids, count = {}, 0
    for step in (*inputs, *tensors, *steps):
        ids[step], count = count, count + step.attrs.results()
    for step in program.steps:
        if step.is_a(Result):
            ids[step] = ids[step.inputs[0]] + step.attrs.index
    table, buffers = _lay_out(tensors)
    plan = {
        "format": FORMAT,
        "options": {
            **{key: options[key] for key in ("layout", "winograd", "threads")},
            "tuned": options["tune"],
        },
        "inputs": [{"name": step.nodes[0], "weight": step.constant} for step in inputs],
        "tensors": table,
        "steps": [_describe(step, ids) for step in steps],
        "outputs": [ids[step] for step in program.outputs],
    }
    text = json.dumps(plan, separators=(",", ":"), allow_nan=False)
    consumed = [step.nodes[0] for step in leaves if step.is_a(Frozen)]
    if not buffers and len(consumed) == len(leaves):
        buffers = [b""]  # an operator needs an input
    return Compiled(
        buffers,
        consumed,
        native.NATIVE_OPERATOR,
        {"plan": text, "plan_hash": native.digest(text.encode())},
    )


def _lay_out(tensors: list[Step]) -> tuple[list[dict[str, Any]], list[Any]]:
    table, buffers, offset = [], [], 0
    for step in tensors:
        assert step.data is not None
        # Only tensors that are large enough to gain from alignment pay for it.
        gap = -offset % _ALIGNMENT if step.data.size >= 16 * _ALIGNMENT else 0
        table.append({"name": step.nodes[0], "offset": offset + gap, "shape": step.data.shape})
        buffers += [np.zeros(gap, np.float32), np.ascontiguousarray(step.data).reshape(-1)]
        offset += gap + step.data.size
    return table, buffers


def _plain(value: Any) -> Any:
    """An attribute as strict JSON can hold it, less what is at its default."""
    if is_dataclass(value):
        given = ((each, getattr(value, each.name)) for each in fields(value))
        return {each.name: _plain(item) for each, item in given if item != each.default}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _describe(step: Step, ids: Mapping[Step, int]) -> dict[str, Any]:
    def link(each: Link) -> dict[str, Any]:
        given = {**each._asdict(), "operand": each.operand and ids[each.operand]}
        return {
            key: _plain(value)
            for key, value in given.items()
            if repr(value) != repr(Link._field_defaults.get(key))  # repr tells -0.0 from 0.0
        }

    results = step.attrs.results()
    described = {
        "kind": step.attrs.name,
        "inputs": [each and ids[each] for each in step.inputs],
        "attrs": _plain(step.attrs),
        "results": results if results > 1 else None,
        **{chain: [link(each) for each in getattr(step, chain)] for chain in ALL_CHAINS},
        "nodes": list(dict.fromkeys(step.nodes)),
    }
    return {key: value for key, value in described.items() if value}
