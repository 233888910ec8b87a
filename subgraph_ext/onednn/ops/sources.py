"""Constants, ranges and embeddings."""

from __future__ import annotations

import math

from ... import Refusal
from ..kinds import Arange, Fill, Gather
from ..lowering import Lowering, operator
from ..steps import Step


def _only_float32(op: Lowering) -> None:
    op.choice("dtype", (None, "float32"), None)


@operator("zeros_like", "ones_like", "_npi_full_like")
def fill_like(op: Lowering) -> Step:
    _only_float32(op)
    return op.step(Fill(op.number("fill_value", float(op.node.op == "ones_like"))), op.x)


@operator("_zeros", "_ones", "_full", "_npi_zeros", "_npi_ones")
def fill(op: Lowering) -> Step:
    """The whole shape must be given."""
    _only_float32(op)
    shape = op.integers("shape", (0,))
    if min(shape) <= 0:
        raise Refusal("its shape is left for MXNet to infer")
    return op.step(Fill(op.number("value", float(op.node.op.endswith("ones"))), shape))


@operator("_arange", "_npi_arange", "_contrib_arange_like")
def arange(op: Lowering) -> Step:
    """No `infer_range`."""
    start, step, repeat = op.number("start", 0.0), op.number("step", 1.0), op.integer("repeat", 1)
    if op.inputs:
        return op.step(Arange(start, step, repeat, op.integer("axis", None)), op.x)
    _only_float32(op)
    stop = op.number("stop", None)
    start, stop = (0.0, start) if stop is None else (start, stop)
    count = (stop - start) / step if step else 0
    if op.flag("infer_range") or not 0 < count < 2**31:
        raise Refusal("its range is empty or left for MXNet to infer")
    return op.step(Arange(start, step, repeat, shape=(math.ceil(count) * repeat,)))


@operator("Embedding", heavy=True, integer_inputs=(0,))
def embedding(op: Lowering) -> Step:
    """Dense tables; float or integer indices."""
    _only_float32(op)
    op.ignore("input_dim", "output_dim")
    return op.step(Gather(), *op.inputs)
