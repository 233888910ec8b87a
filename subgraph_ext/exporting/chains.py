"""The element-wise functions of a chain in ONNX, and the normalisations that they complete."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ir.steps import RELU, FusedOp
from . import qdq
from .builder import Builder
from .tensors import Tensor

# Runtimes turn a BatchNormalization into x * scale + bias, whose rounding grows with the bias.
_MOST_SHIFT = 64


def sigmoid(g: Builder, x: Tensor) -> Tensor:
    """ONNX Runtime's own is off by up to 1e-7, which is all of a small probability."""
    return g.Reciprocal(g.Exp(-x) + 1)


def exp_minus_one(g: Builder, x: Tensor) -> Tensor:
    """For x up to 1. Subtracting 1 from exp(x) would lose the digits of a small x."""
    half = g.Tanh(x * 0.5)
    return half * 2 / (1 - half)


def _clip(g: Builder, x: Tensor, fused: FusedOp) -> Tensor:
    return g.Relu(x) if fused == RELU else g.Clip(x, fused.a, fused.b)


def _prelu(g: Builder, x: Tensor, slope: Any) -> Tensor:
    return g.PRelu(x, slope) if isinstance(slope, Tensor) else g.LeakyRelu(x, alpha=float(slope))


BINARY: dict[str, Callable[[Builder, Tensor, Any], Tensor]] = {
    "add": lambda g, x, y: x + y,
    "sub": lambda g, x, y: x - y,
    "rsub": lambda g, x, y: y - x,
    "mul": lambda g, x, y: x * y,
    "div": lambda g, x, y: x / y,
    "rdiv": lambda g, x, y: y / x,
    "max": lambda g, x, y: g.Max(x, y),
    "min": lambda g, x, y: g.Min(x, y),
    "pow": lambda g, x, y: g.Pow(x, y),
    "rpow": lambda g, x, y: g.Pow(y, x),
    "equal": lambda g, x, y: g.Equal(x, y).cast(x.dtype),
    "not_equal": lambda g, x, y: (~g.Equal(x, y)).cast(x.dtype),
    "greater": lambda g, x, y: (x > y).cast(x.dtype),
    "greater_equal": lambda g, x, y: (x >= y).cast(x.dtype),
    "less": lambda g, x, y: (x < y).cast(x.dtype),
    "less_equal": lambda g, x, y: (x <= y).cast(x.dtype),
    "prelu": _prelu,
}
_SAME_NAME = [
    "tanh",
    "softplus",
    "softsign",
    "exp",
    "log",
    "sqrt",
    "abs",
    "erf",
    "sign",
    "floor",
    "ceil",
    "sin",
    "cos",
]
UNARY: dict[str, Callable[[Builder, Tensor, FusedOp], Tensor]] = {
    **dict.fromkeys(_SAME_NAME, lambda g, x, fused: g.add(fused.fn.title(), x)),
    "clip": _clip,
    "sigmoid": lambda g, x, fused: sigmoid(g, x),
    "elu": lambda g, x, fused: g.Relu(x) + exp_minus_one(g, g.Min(x, 0)) * fused.a,
    "gelu": lambda g, x, fused: x * (g.Erf(x / math.sqrt(2)) + 1) * 0.5,
    "swish": lambda g, x, fused: x * sigmoid(g, x * fused.a),
    "hard_swish": lambda g, x, fused: x * g.HardSigmoid(x, alpha=fused.a, beta=fused.b),
    "mish": lambda g, x, fused: x * g.Tanh(g.Softplus(x)),
    "cbrt": lambda g, x, fused: g.Sign(x) * g.Pow(g.Abs(x), 1 / 3),
    "square": lambda g, x, fused: x * x,
    "trunc": lambda g, x, fused: g.Sign(x) * g.Floor(g.Abs(x)),
}
FILLS = ("fill_if", "fill_unless")


class _Applied(NamedTuple):
    """A function with a vector along one axis, and what it was applied to."""

    fn: str
    axis: int
    vector: Tensor
    source: Tensor


class Chains:
    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        self._applied: dict[Tensor, _Applied] = {}

    def apply(self, x: Tensor, fused: FusedOp, operand: Tensor | None) -> Tensor:
        x = x.cast("float32")
        if weight := self._dequantized(x, fused, operand):
            return weight
        if operand is None or fused.axis is None or not x.rank:
            return self._function(x, fused, operand)
        axis = fused.axis % x.rank
        y = self._function(x, fused, operand.unsqueeze(*range(operand.rank, x.rank - axis)))
        if operand.rank != 1 or operand.dtype != "float32":
            return y
        self._applied[y] = _Applied(fused.fn, axis, operand, x)
        return self._normalisation(y) or y

    def _dequantized(self, x: Tensor, fused: FusedOp, scale: Tensor | None) -> Tensor | None:
        """int8 weights times one scale, or one for each row."""
        whole = next(iter(qdq.made_by(x, "Cast")), x).value
        if fused.fn != "mul" or whole is None or whole.dtype != np.int8:
            return None
        if scale is None or scale.value is None or scale.rank != 1:
            return None
        by_row = fused.axis == 0 or scale.value.size == 1
        return qdq.dequantized_rows(self._graph, whole, scale.value) if by_row else None

    def _function(self, x: Tensor, fused: FusedOp, operand: Tensor | None) -> Tensor:
        g = self._graph
        if fused.fn in UNARY:
            return UNARY[fused.fn](g, x, fused)
        if fused.fn not in FILLS:
            return BINARY[fused.fn](g, x, operand.cast("float32") if operand else fused.a)
        mask = (operand or g.constant(fused.a)).cast("bool")
        return g.Where(mask, fused.b, x) if fused.fn == "fill_if" else g.Where(mask, x, fused.b)

    def _normalisation(self, y: Tensor) -> Tensor | None:
        """The one operator that runtimes know, where `y` is the end of it."""
        g, shift = self._graph, self._applied[y]

        def before(x: Tensor, fn: str) -> _Applied | None:
            found = self._applied.get(x)
            alike = found and (found.fn, found.axis, found.vector.shape) == (
                fn,
                shift.axis,
                shift.vector.shape,
            )
            return found if alike else None

        scale = before(shift.source, "mul")
        if shift.fn != "add" or not scale or shift.vector.shape in ((1,), (None,)):
            return None
        first = scale.source.producer
        if first and first.op == "LayerNormalization" and len(first.inputs) == 2:
            is_last = shift.axis == y.rank - 1
            given = (first.inputs[0], scale.vector, shift.vector)
            return g.LayerNormalization(*given, **first.attrs) if is_last else None
        centre = before(scale.source, "sub")
        return centre and self._batch_norm(centre, scale.vector, shift.vector)

    def _batch_norm(self, centre: _Applied, scale: Tensor, shift: Tensor) -> Tensor | None:
        g, mean = self._graph, centre.vector
        if centre.axis != 1:
            return None

        def whole(x: Tensor) -> Tensor:
            ones = g.constant(np.ones(mean.dims, np.float32))  # type: ignore[arg-type]
            return g.BatchNormalization(x, scale, shift, mean, ones, epsilon=0.0)

        def in_parts(x: Tensor) -> Tensor:
            a, b, c = (each.unsqueeze(*range(1, x.rank - 1)) for each in (mean, scale, shift))
            return (x - a) * b + c

        bias = mean * scale
        if bias.value is not None:
            if layer := qdq.with_batch_norm(g, centre.source, mean, scale, shift):
                return layer
            return whole(centre.source) if np.abs(bias.value).max() <= _MOST_SHIFT else None
        # A runtime that is given the weights as constants settles this as it loads.
        is_near = g.ReduceMax(g.Abs(bias), keepdims=0) <= _MOST_SHIFT
        return g.choose(is_near, centre.source, whole, in_parts)
