"""Operators that draw random numbers. Four distributions are steps, and the others follow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...backend import Refusal
from ...graph import Node
from ..kinds import INFER, Broadcast, Calculate, Cumsum, Fill, Reduce, Sample, Shape, Sort, Take
from ..lowering import FLOAT32_OR_INTEGER, OPERATORS, Lowering, operator
from ..terms import Term
from .arithmetic import combine

_LEVELS = 2**24  # that a uniform draw can take
_PREFIX = -2  # starts a `size` that goes before the parameters' axes


def draws(node: Node) -> bool:
    if node.op == "Dropout":
        return bool(node.attr("mode") == "always")
    is_sampler = node.op in OPERATORS and OPERATORS[node.op].lower.__module__ == __name__
    return is_sampler or any(draws(each) for body in node.subgraphs for each in body.nodes)


def _drawn(distribution: Any, x: Term) -> Term:
    """`x` is the parameter, or gives only the shape."""
    return x.via(Sample(distribution, x.op.new_label()))


def _fraction(like: Term) -> Term:
    """Uniform, and neither 0 nor 1."""
    return _drawn("uniform", like).clip(0.5 / _LEVELS, 1 - 1 / _LEVELS)


def _exponential(like: Term) -> Term:
    return -_fraction(like).then("log")


def _gumbel(like: Term) -> Term:
    return -_exponential(like).then("log")


def _logistic(like: Term) -> Term:
    chance = _fraction(like)
    return (chance / (1 - chance)).then("log")


def _gamma(shape: Term, scale: Term) -> Term:
    return _drawn("gamma", shape) * scale


def _generalized_negative_binomial(mean: Term, dispersion: Term) -> Term:
    return _drawn("poisson", _gamma(1 / dispersion, mean * dispersion).where(dispersion, mean))


# Each with the names and defaults of its parameters. The first has the shape of the result.
Distributions = dict[str, tuple[Callable[..., Term], dict[str, float]]]
_PLACED: dict[str, float] = {"loc": 0, "scale": 1}
_CLASSIC: Distributions = {
    "uniform": (
        lambda low, high: _drawn("uniform", low) * (high - low) + low,
        {"low": 0, "high": 1},
    ),
    "normal": (lambda loc, scale: _drawn("normal", loc) * scale + loc, _PLACED),
    "gamma": (_gamma, {"alpha": 1, "beta": 1}),
    "exponential": (lambda rate: _exponential(rate) / rate, {"lam": 1}),
    "poisson": (lambda rate: _drawn("poisson", rate), {"lam": 1}),
    "negative_binomial": (lambda k, p: _drawn("poisson", _gamma(k, (1 - p) / p)), {"k": 1, "p": 1}),
    "generalized_negative_binomial": (_generalized_negative_binomial, {"mu": 1, "alpha": 1}),
}
_NUMPY: Distributions = {
    **{name + end: _CLASSIC[name] for name in ("uniform", "normal") for end in ("", "_n")},
    "gamma": (_gamma, {"shape": 1, "scale": 1}),
    "exponential": (lambda scale: _exponential(scale) * scale, {"scale": 1}),
    "gumbel": (lambda loc, scale: _gumbel(loc) * scale + loc, _PLACED),
    "logistic": (lambda loc, scale: _logistic(loc) * scale + loc, _PLACED),
    "laplace": (lambda loc, scale: (_exponential(loc) - _exponential(loc)) * scale + loc, _PLACED),
    "pareto": (lambda a: (_exponential(a) / a).via(Calculate("expm1")), {"a": 1}),
    "powerd": (lambda a: _fraction(a) ** (1 / a), {"a": 1}),
    "rayleigh": (lambda scale: (2 * _exponential(scale)).then("sqrt") * scale, {"scale": 1}),
    "weibull": (lambda a: _exponential(a) ** (1 / a), {"a": 1}),
}


def _whole(shape: tuple[int, ...]) -> tuple[int, ...]:
    if min(shape, default=1) < 1:
        raise Refusal("its shape is left for MXNet to infer")
    return shape


def _with_axes(x: Term, shape: tuple[int, ...], in_front: bool = False) -> Term:
    axes = range(len(shape)) if in_front else range(-len(shape), 0)
    wider = x.expand(*[0 if in_front else -1] * len(shape))
    return wider.via(Broadcast(tuple(axes), _whole(shape))) if shape else x


@operator(*(f"_random_{name}{end}" for name in _CLASSIC for end in ("", "_like")))
def with_numbers(op: Lowering) -> Term:
    """See [random numbers](usage.md#random-numbers)."""
    op.choice("dtype", (None, "float32"), None)
    sample, defaults = _CLASSIC[op.node.op.removeprefix("_random_").removesuffix("_like")]
    shape = () if op.inputs else _whole(op.integers("shape", (0,)))
    values = (float(op.number(key, default)) for key, default in defaults.items())
    return sample(*(op.term(Fill(value, shape), *op.terms) for value in values))


@operator(*(f"_sample_{name}" for name in _CLASSIC))
def with_tensors(op: Lowering) -> Term:
    op.choice("dtype", (None, "float32"), None)
    sample, _ = _CLASSIC[op.node.op.removeprefix("_sample_")]
    return sample(*(_with_axes(x, op.integers("shape", ())) for x in op.terms))


def _numpy_parameters(op: Lowering, keys: Any) -> list[Term]:
    """Each is a number or an input. The first is given the shape of the result."""
    numbers, tensors = [op.number(key, None) for key in keys], iter(op.terms)
    if numbers.count(None) != len(op.inputs):
        raise Refusal("its parameters are neither all numbers nor all given")
    first, *others = (next(tensors) if x is None else op.term(Fill(x)) for x in numbers)
    first, size = sum((each.filled(0) for each in others), first), op.integers("size", ())
    if size[:1] == (_PREFIX,) or op.node.op.endswith("_n"):
        return [_with_axes(first, size[size[:1] == (_PREFIX,) :], in_front=True), *others]
    return [first + op.term(Fill(0.0, _whole(size))), *others]


@operator(*(f"_npi_{name}" for name in _NUMPY))
def numpy_style(op: Lowering) -> Term:
    """A parameter out of range is no error here."""
    op.choice("dtype", (None, "float32"), None)
    sample, defaults = _NUMPY[op.node.op.removeprefix("_npi_")]
    return sample(*_numpy_parameters(op, defaults))


@operator("_npi_bernoulli", dtypes=FLOAT32_OR_INTEGER)
def bernoulli(op: Lowering) -> Term:
    op.ignore("prob", "logit")
    (given,) = _numpy_parameters(op, ["logit" if op.flag("is_logit") else "prob"])
    chance = given.then("sigmoid") if op.flag("is_logit") else given
    return (_fraction(chance) < chance).cast(op.made_dtype())


def _wide_integers(op: Lowering, like: Term) -> Term:
    """Uniform below 2**48. One draw would favour some numbers of a large range, and tie in a sort."""
    high, low = ((_fraction(like) * _LEVELS).cast("int64").step for _ in range(2))
    return Term(op, combine(op, "add", "int64", combine(op, "mul", "int64", high, _LEVELS), low))


@operator("_random_randint", dtypes=FLOAT32_OR_INTEGER)
def integers(op: Lowering) -> Term:
    """Among up to 2**32 numbers."""
    low, high = op.get("low"), op.get("high")
    if not (isinstance(low, int) and isinstance(high, int) and 0 < high - low <= 2**32):
        raise Refusal("it does not draw among 1 to 2**32 numbers")
    wide = _wide_integers(op, op.term(Fill(0.0, _whole(op.integers("shape", (0,))))))
    y = combine(op, "add", "int64", combine(op, "mod", "int64", wide.step, high - low), low)
    return Term(op, y).cast(op.made_dtype())


def _order(op: Lowering, keys: Term, count: int | None = None) -> Term:
    return Term(op, op.results(Sort(0, count, descending=True), keys.step)[1])


@operator("_shuffle", dtypes=FLOAT32_OR_INTEGER)
def shuffle(op: Lowering) -> Term:
    (x,) = op.terms
    return x.via(Take(0, "clip"), _order(op, _wide_integers(op, x.positions(0))))


def _classes(chances: Term, shape: tuple[int, ...]) -> Term:
    """Draws of this shape for each row of chances."""
    sums = chances.via(Cumsum(-1))
    like = _with_axes(sums.slice(-1, -1).sum(-1, scalar=bool(shape)), shape)
    passed = sums.expand(*[-2] * len(shape)) <= _drawn("uniform", like).expand(-1)
    # The last class takes whatever the others' sum leaves.
    return passed.sum(-1, scalar=False).min(chances.size(-1) - 1)


@operator("_sample_multinomial", "_sample_categorical", dtypes=FLOAT32_OR_INTEGER)
def categorical(op: Lowering) -> Term:
    """Indices of classes, without `get_prob`."""
    op.choice("get_prob", (False,), False)
    if len(op.inputs) != 1 or op.node.inputs[0].dtype not in ("float32", None):
        raise Refusal("it counts the draws, or its probabilities are not float32")
    dtype = op.choice("dtype", FLOAT32_OR_INTEGER, "int32")
    return _classes(op.terms[0], op.integers("shape", ())).cast(dtype)


@operator("_npi_choice", dtypes=FLOAT32_OR_INTEGER)
def choice(op: Lowering) -> Term:
    """With a `size`."""
    size, count = _whole(op.integers("size", (0,))), op.integer("a", None)
    items = op.terms[0].reshape(INFER) if count is None else op.term(Fill(0.0, _whole((count,))))
    chances, like = op.terms[-1:] * op.flag("weighted"), op.term(Fill(0.0, size))
    if not op.flag("replace", True):  # the largest of the perturbed logarithms
        keys = chances[0].then("log") + _gumbel(items) if chances else _wide_integers(op, items)
        return _order(op, keys, math.prod(size)).reshape(*size)
    if chances:
        return _classes(chances[0], size).cast("int64")
    return _wide_integers(op, like).via(Calculate("mod"), items.via(Shape()))


@operator("Dropout")
def dropout(op: Lowering) -> Term:
    """Removed, unless `mode="always"`."""
    (x,), chance, axes = op.terms, op.number("p", 0.5), op.integers("axes", ())
    if op.choice("mode", ("training", "always"), "training") == "training" or not chance:
        return x
    if not 0 < chance < 1:
        raise Refusal("its p is not below 1")
    like = x.via(Reduce("max", axes, keepdims=True)) if axes else x
    return x * ((_drawn("uniform", like) >= chance) / (1 - chance))
