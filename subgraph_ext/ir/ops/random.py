"""Operators that draw random numbers. Four distributions are steps, and the others follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...backend import Refusal
from ...graph import Node
from ..kinds import Broadcast, Cumsum, ExpandDims, Fill, Reduce, Sample, Size
from ..lowering import FLOAT32_OR_INTEGER, OPERATORS, Lowering, operator
from ..steps import FusedOp, Step
from .shapes import sliced
from .special import chosen


def drawn(op: Lowering, distribution: Any, x: Step) -> Step:
    """`x` is the parameter, or gives only the shape."""
    return op.step(Sample(distribution, op.new_label()), x)


def draws(node: Node) -> bool:
    if node.op == "Dropout":
        return bool(node.attr("mode") == "always")
    is_sampler = node.op in OPERATORS and OPERATORS[node.op].lower.__module__ == __name__
    return is_sampler or any(draws(each) for body in node.subgraphs for each in body.nodes)


def _times(x: Step) -> FusedOp:
    return FusedOp("mul", operand=x)


def _uniform(op: Lowering, low: Step, high: Step) -> Step:
    width = op.apply(high, FusedOp("sub", operand=low))
    return op.apply(drawn(op, "uniform", low), _times(width), FusedOp("add", operand=low))


def _normal(op: Lowering, mean: Step, deviation: Step) -> Step:
    return op.apply(drawn(op, "normal", mean), _times(deviation), FusedOp("add", operand=mean))


def _gamma(op: Lowering, shape: Step, scale: Step) -> Step:
    return op.apply(drawn(op, "gamma", shape), _times(scale))


def _exponential(op: Lowering, rate: Step) -> Step:
    logarithm = op.apply(drawn(op, "uniform", rate), FusedOp("rsub", 1.0), FusedOp("log"))
    return op.apply(logarithm, FusedOp("abs"), FusedOp("div", operand=rate))


def _poisson(op: Lowering, rate: Step) -> Step:
    return drawn(op, "poisson", rate)


def _negative_binomial(op: Lowering, count: Step, chance: Step) -> Step:
    odds = op.apply(chance, FusedOp("rsub", 1.0), FusedOp("div", operand=chance))
    return _poisson(op, _gamma(op, count, odds))


def _generalized_negative_binomial(op: Lowering, mean: Step, dispersion: Step) -> Step:
    rate = _gamma(
        op, op.apply(dispersion, FusedOp("rdiv", 1.0)), op.apply(mean, _times(dispersion))
    )
    return _poisson(op, chosen(op, dispersion, rate, mean))


# Each with the names and defaults of its parameters.
_DISTRIBUTIONS: dict[str, tuple[Callable[..., Step], dict[str, float]]] = {
    "uniform": (_uniform, {"low": 0, "high": 1}),
    "normal": (_normal, {"loc": 0, "scale": 1}),
    "gamma": (_gamma, {"alpha": 1, "beta": 1}),
    "exponential": (_exponential, {"lam": 1}),
    "poisson": (_poisson, {"lam": 1}),
    "negative_binomial": (_negative_binomial, {"k": 1, "p": 1}),
    "generalized_negative_binomial": (_generalized_negative_binomial, {"mu": 1, "alpha": 1}),
}


def _shape(op: Lowering, key: str = "shape") -> tuple[int, ...]:
    if min(shape := op.integers(key, ()), default=1) < 1:
        raise Refusal("its shape is left for MXNet to infer")
    return shape


def _with_axes(op: Lowering, x: Step, shape: tuple[int, ...]) -> Step:
    for _ in shape:
        x = op.step(ExpandDims(-1), x)
    return op.step(Broadcast(tuple(range(-len(shape), 0)), shape), x) if shape else x


@operator(*(f"_random_{name}{end}" for name in _DISTRIBUTIONS for end in ("", "_like")))
def with_numbers(op: Lowering) -> Step:
    """See [random numbers](usage.md#random-numbers)."""
    op.choice("dtype", (None, "float32"), None)
    sample, defaults = _DISTRIBUTIONS[op.node.op.removeprefix("_random_").removesuffix("_like")]
    if not (op.inputs or (shape := _shape(op))):
        raise Refusal("its shape is left for MXNet to infer")
    values = (float(op.number(key, default)) for key, default in defaults.items())
    fills = (Fill(value) if op.inputs else Fill(value, shape) for value in values)
    return sample(op, *(op.step(fill, *op.inputs) for fill in fills))


@operator(*(f"_sample_{name}" for name in _DISTRIBUTIONS))
def with_tensors(op: Lowering) -> Step:
    op.choice("dtype", (None, "float32"), None)
    sample, _ = _DISTRIBUTIONS[op.node.op.removeprefix("_sample_")]
    return sample(op, *(_with_axes(op, x, _shape(op)) for x in op.inputs))


@operator("_npi_uniform", "_npi_normal")
def numpy_style(op: Lowering) -> Step:
    """With a `size`, or with a tensor among the parameters."""
    op.choice("dtype", (None, "float32"), None)
    sample, defaults = _DISTRIBUTIONS[op.node.op.removeprefix("_npi_")]
    numbers, tensors = [op.number(key, None) for key in defaults], iter(op.inputs)
    if numbers.count(None) != len(op.inputs) or not (_shape(op, "size") or op.inputs):
        raise Refusal("it has no size")
    first, second = (next(tensors) if x is None else op.step(Fill(x)) for x in numbers)
    size = _shape(op, "size")
    like = op.step(Fill(0.0, size)) if size else op.step(Fill(0.0), second)
    return sample(op, op.apply(first, FusedOp("add", operand=like)), second)


@operator("_sample_multinomial", "_sample_categorical", dtypes=FLOAT32_OR_INTEGER)
def categorical(op: Lowering) -> Step:
    """Indices of classes, without `get_prob`."""
    op.choice("get_prob", (False,), False)
    if len(op.inputs) != 1 or op.node.inputs[0].dtype not in ("float32", None):
        raise Refusal("it counts the draws, or its probabilities are not float32")
    shape, sums = _shape(op), op.step(Cumsum(-1), op.x)
    last = sliced(op, sums, [(-1, -1, None, 1)])
    for _ in shape:
        sums = op.step(ExpandDims(-2), sums)
    like = _with_axes(op, op.step(Reduce("sum", (-1,), scalar=bool(shape)), last), shape)
    levels = op.step(ExpandDims(-1), drawn(op, "uniform", like))
    # The last class takes whatever the others' sum leaves.
    passed = op.apply(sums, FusedOp("less_equal", operand=levels))
    count = op.step(Reduce("sum", (-1,)), passed)
    limit = op.apply(op.step(Size(-1), op.x), FusedOp("sub", 1.0))
    return op.cast(
        op.apply(count, FusedOp("min", operand=limit)),
        op.choice("dtype", FLOAT32_OR_INTEGER, "int32"),
    )


@operator("Dropout")
def dropout(op: Lowering) -> Step:
    """Removed, unless `mode="always"`."""
    chance, axes = op.number("p", 0.5), op.integers("axes", ())
    if op.choice("mode", ("training", "always"), "training") == "training" or not chance:
        return op.x
    if not 0 < chance < 1:
        raise Refusal("its p is not below 1")
    like = op.step(Reduce("max", axes, keepdims=True), op.x) if axes else op.x
    mask = op.apply(
        drawn(op, "uniform", like), FusedOp("greater_equal", chance), FusedOp("div", 1 - chance)
    )
    return op.apply(op.x, _times(mask))
