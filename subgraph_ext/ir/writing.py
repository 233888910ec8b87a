"""Writes steps as a plan and its frozen weights (docs/formats.md)."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from .kinds import Frozen, Input, Result
from .steps import ALL_CHAINS, FusedOp, Program, Step

FORMAT = 3
_ALIGNMENT = 16  # floats
_FUSED_OP_DEFAULTS = [(key, FusedOp._field_defaults.get(key)) for key in FusedOp._fields]


class Options(NamedTuple):
    """What a plan tells the runtime. None of it changes what is computed."""

    layout: str
    winograd: bool
    threads: int
    tuned: bool


def write_plan(
    program: Program, inputs: Sequence[Step], options: Options
) -> tuple[str, list[np.ndarray]]:
    """The plan's text, and the buffers of its payload."""
    given = set(inputs)
    tensors, steps, results = [], [], []
    for step in program.steps:
        kind = type(step.attrs)
        if kind is Result:
            results.append(step)
        elif kind is Frozen and step not in given:
            tensors.append(step)
        elif kind is not Frozen and kind is not Input:
            steps.append(step)
    ids: dict[Step | None, int | None] = {None: None}
    count = 0
    for step in (*inputs, *tensors, *steps):
        ids[step], count = count, count + step.attrs.results()
    for step in results:
        ids[step] = ids[step.inputs[0]] + step.attrs.index
    table, buffers = _lay_out(tensors)
    kinds = {step.attrs.key: step.attrs for step in steps}
    attributes = {key: _plain(kind) for key, kind in kinds.items()}
    plan = {
        "format": FORMAT,
        "options": options._asdict(),
        "inputs": [{"name": step.nodes[0], "weight": step.constant} for step in inputs],
        "tensors": table,
        "steps": [_describe(step, attributes[step.attrs.key], ids) for step in steps],
        "outputs": [ids[step] for step in program.outputs],
    }
    return json.dumps(plan, separators=(",", ":"), allow_nan=False, check_circular=False), buffers


def _lay_out(tensors: list[Step]) -> tuple[list[dict[str, Any]], list[np.ndarray]]:
    table, buffers, offset = [], [], 0
    for step in tensors:
        data = step.data
        assert data is not None
        # Only tensors that are large enough to gain from alignment pay for it.
        if data.size >= 16 * _ALIGNMENT and (gap := -offset % _ALIGNMENT):
            buffers.append(np.zeros(gap, np.float32))
            offset += gap
        table.append({"name": step.nodes[0], "offset": offset, "shape": data.shape})
        buffers.append(data.ravel())
        if data.itemsize != 4:
            table[-1]["dtype"] = data.dtype.name
            buffers.append(np.zeros(-data.nbytes % 4, np.int8))
        offset += (data.nbytes + 3) // 4
    return table, buffers


def _plain(value: Any) -> Any:
    """An attribute as strict JSON can hold it, less what is at its default."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, tuple):
        return [item if isinstance(item, int) else _plain(item) for item in value]
    if isinstance(value, (int, str)) or not is_dataclass(value):
        return value
    given = ((each, getattr(value, each.name)) for each in fields(value))
    return {each.name: _plain(item) for each, item in given if item != each.default}


def _describe(step: Step, attributes: Any, ids: Mapping[Any, Any]) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": step.attrs.name}
    if step.inputs:
        described["inputs"] = [ids[each] for each in step.inputs]
    if attributes:
        described["attrs"] = attributes
    if (results := step.attrs.results()) > 1:
        described["results"] = results
    for key in ALL_CHAINS:
        if chain := getattr(step, key):
            described[key] = [_describe_fused_op(fused, ids) for fused in chain]
    if step.nodes:
        described["nodes"] = list(dict.fromkeys(step.nodes))
    return described


def _describe_fused_op(fused: FusedOp, ids: Mapping[Any, Any]) -> dict[str, Any]:
    described = {}
    for value, (key, default) in zip(fused, _FUSED_OP_DEFAULTS):
        if value is default:
            continue
        if key == "operand":
            described[key] = ids[value]
        elif value != default or repr(value) != repr(default):  # repr tells -0.0 from 0.0
            described[key] = _plain(value) if isinstance(value, float) else value
    return described
