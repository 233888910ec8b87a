"""Constants, ranges and embeddings."""

from __future__ import annotations

import math

from ...backend import Refusal
from ..kinds import Arange, Fill, Gather
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import Step
from ..terms import Term
from .arithmetic import exact, result_dtype
from .boxes import at_least

# The coefficients of their cosines.
_WINDOWS = {
    "_npi_hanning": (0.5, 0.5, 0),
    "_npi_hamming": (0.54, 0.46, 0),
    "_npi_blackman": (0.42, 0.5, 0.08),
}


def _only_float32(op: Lowering) -> None:
    op.choice("dtype", (None, "float32"), None)


def _in_its_dtype(op: Lowering, made: Step, *numbers: float) -> Step:
    """Integers are made as floats, so the `numbers` that decide them must be exact as those."""
    dtype = op.choice("dtype", (None, *FLOAT32_OR_INTEGER), None) or result_dtype(op)
    if dtype != "float32" and not all(abs(each) <= 2**24 and each % 1 == 0 for each in numbers):
        raise Refusal("its integers are not whole numbers up to 2**24")
    return op.cast(made, dtype)


@exact("zeros_like", "ones_like", "_npi_full_like")
def fill_like(op: Lowering) -> Step:
    value = op.number("fill_value", float(op.node.op == "ones_like"))
    return _in_its_dtype(op, op.step(Fill(value), op.x), value)


@exact("_zeros", "_ones", "_full", "_npi_zeros", "_npi_ones")
def fill(op: Lowering) -> Step:
    """The whole shape must be given."""
    shape = op.integers("shape", (0,))
    if min(shape) <= 0:
        raise Refusal("its shape is left for MXNet to infer")
    value = op.number("value", float(op.node.op.endswith("ones")))
    return _in_its_dtype(op, op.step(Fill(value, shape)), value)


@exact("_arange", "_npi_arange", "_contrib_arange_like")
def arange(op: Lowering) -> Step:
    """No `infer_range`. Integers up to 2**24."""
    start, step, repeat = op.number("start", 0.0), op.number("step", 1.0), op.integer("repeat", 1)
    if op.inputs:
        whole = result_dtype(op) != "float32"
        made = op.step(Arange(start, step, repeat, op.integer("axis", None), whole=whole), op.x)
        return _in_its_dtype(op, made, start, step)
    stop = op.number("stop", None)
    start, stop = (0.0, start) if stop is None else (start, stop)
    count = (stop - start) / step if step else 0
    if op.flag("infer_range") or not 0 < count < 2**31:
        raise Refusal("its range is empty or left for MXNet to infer")
    made = op.step(Arange(start, step, repeat, shape=(math.ceil(count) * repeat,)))
    return _in_its_dtype(op, made, start, step, stop, stop - start)


@exact("_npi_full")
def full(op: Lowering) -> Step:
    keys = ("int_value", "uint_value", "double_value")
    op.ignore(*keys)
    value, shape = op.number(keys[op.choice("value_type", range(3))]), op.integers("shape", ())
    if min(shape, default=1) < 1:
        raise Refusal("it is empty")
    return _in_its_dtype(op, op.step(Fill(value, shape)), value)


@operator("_linspace", "_npi_linspace", "_npi_logspace")
def linspace(op: Lowering) -> Term:
    _only_float32(op)
    forms = ("_int", "_uint", "_double")  # in which 2.0 holds the two ends
    op.ignore(*(end + form for end in ("start", "stop") for form in forms))
    form = "" if "start" in op.node.attrs else forms[op.choice("value_type", range(3), 0)]
    start, count = op.number("start" + form), at_least(op, "num", 1)
    step = (op.number("stop" + form) - start) / max(count - op.flag("endpoint", True), 1)
    y = op.term(Arange(start, step, 1, shape=(count,)))
    return op.number("base", 10.0) ** y if op.node.op.endswith("logspace") else y


@operator(*_WINDOWS)
def window(op: Lowering) -> Term:
    _only_float32(op)
    if (count := at_least(op, "M", 1)) == 1:
        return op.term(Fill(1.0, (1,)))
    angles, (middle, first, second) = (
        op.arange(count) * (2 * math.pi / (count - 1)),
        _WINDOWS[op.node.op],
    )
    return middle - first * angles.then("cos") + second * (2 * angles).then("cos")


@operator("Embedding", heavy=True, integer_inputs=(0,))
def embedding(op: Lowering) -> Step:
    """Float or integer indices."""
    _only_float32(op)
    op.ignore("input_dim", "output_dim")
    return op.step(Gather(), *op.inputs)
