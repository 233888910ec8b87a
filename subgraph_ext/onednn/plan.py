"""Turns a region into a plan and the weights that it froze (docs/formats.md)."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .. import Compiled, Ref, Region, native
from ..ir import quantized, sparse
from ..ir.graphs import leaf, lower_nodes
from ..ir.kinds import Cast, Frozen, Input
from ..ir.steps import Program, Shared, Step
from . import passes
from .precision import frozen
from .running import written
from .whole_numbers import convertible_inputs


def compile_region(region: Region, options: Mapping[str, Any]) -> Compiled:
    values = {ref: leaf(ref, region.constants) for ref in region.inputs}
    for ref in quantized.int8_weights(region):
        values[ref] = frozen(ref.node.name, region.constants[ref.node.name])
    leaves = list(values.values())
    known = Shared()
    for ref in filter(convertible_inputs(region).__contains__, region.inputs):
        dtype: Any = ref.dtype or "float32"
        values[ref] = known.make(Cast(dtype, lossless=True), [values[ref]], ())
        values[ref].nodes = (ref.node.name,)
    program = Program(lower_nodes(region.nodes, values, region.outputs, known))
    if matrices := {values[ref] for ref in region.inputs if ref.stype == "csr"}:
        sparse.multiply_sparsely(program, matrices)
    passes.optimize(program)

    inputs = {step: ref for ref, step in zip(region.inputs, leaves) if step.is_a(Input)}
    layers: dict[str, str] = {}
    warnings: list[str] = []
    if options["precision"] != "float32" or any(map(quantized.is_quantized, region.nodes)):
        from . import int8

        program, layers, warnings = int8.quantize(program, inputs, region, options)
    attrs, buffers = written(program, list(inputs), options)
    consumed = [step.nodes[0] for step in leaves if step.is_a(Frozen)]
    if not buffers and len(consumed) == len(leaves):
        buffers = [b""]  # an operator needs an input
    attrs["samples"] = _samples(inputs)
    return Compiled(buffers, consumed, native.NATIVE_OPERATOR, {**attrs, **layers}, warnings)


def _samples(inputs: Mapping[Step, Ref]) -> str:
    """What a predictor describes itself by, and packs its weights for."""
    entries = [
        {"shape": ref.shape, "dtype": ref.dtype} if not step.constant else None
        for step, ref in inputs.items()
    ]
    return json.dumps(entries, separators=(",", ":"))
