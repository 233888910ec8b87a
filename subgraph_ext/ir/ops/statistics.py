"""Norms, moments, percentiles, products and running sums."""

from __future__ import annotations

from typing import Any

from ...backend import Refusal
from ..kinds import (
    INFER,
    MERGE,
    REST,
    Cumsum,
    Fill,
    Product,
    Reduce,
    ReduceIntegers,
    Search,
    Sort,
    Take,
)
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import Step
from ..terms import Term
from .arithmetic import inputs_as, result_dtype
from .special import LARGEST, SMALLEST, is_number

_ACCUMULATED = ("float32", "int32", "int64")
_PLAIN_NORM, _FROBENIUS = -1, (-2, 0, 1)  # the `flag` of NumPy's norm


class _Reduction:
    """Along the axes that a node names."""

    def __init__(self, op: Lowering, key: str = "axis") -> None:
        self._is_numpy = op.node.op.startswith("_np")
        if self._is_numpy and op.get(key, None) == ():
            raise Refusal("it names no axis")
        self._axes = op.integers(key, ())
        self._exclude, self.keepdims = op.flag("exclude") or not self._axes, op.flag("keepdims")

    def axes(self, rank: int) -> list[int]:
        named = {axis % max(rank, 1) for axis in self._axes}
        return [axis for axis in range(rank) if (axis in named) != self._exclude]

    def kept(self, x: Term, kind: Any) -> Term:
        """With the axes, so that it broadcasts against the input."""
        return x.via(Reduce(kind, self._axes, self._exclude, keepdims=True))

    def result(self, x: Term, kind: Any, reducer: type[Reduce] = Reduce) -> Term:
        return x.via(reducer(kind, self._axes, self._exclude, self.keepdims, self._is_numpy))


@operator("norm", "_npi_norm")
def norm(op: Lowering) -> Term:
    """Of order 1 or 2, or Frobenius's. No square overflows or vanishes."""
    op.choice("out_dtype", (None, "float32"), None)
    along, (x,) = _Reduction(op), op.terms
    flag = op.choice("flag", (_PLAIN_NORM, *_FROBENIUS), _PLAIN_NORM)
    if op.node.op != "norm" and flag == _PLAIN_NORM and len(along.axes(op.rank_of(0))) != 1:
        raise Refusal("it is a norm of matrices other than Frobenius's")
    if op.choice("ord", (1, 2) if flag == _PLAIN_NORM else (2,), 2) == 1:
        return along.result(abs(x), "sum")
    unit = along.kept(abs(x), "max").clip(SMALLEST, LARGEST)
    return along.result(along.kept((x / unit).then("square"), "sum").then("sqrt") * unit, "sum")


@operator("nansum")
def sum_of_numbers(op: Lowering) -> Term:
    (x,) = op.terms
    return _Reduction(op).result(x.where(is_number(x)), "sum")


def _squared_deviations(x: Term, along: _Reduction) -> Term:
    return (x - along.kept(x, "mean")).then("square")


@operator("moments")
def moments(op: Lowering) -> list[Term]:
    along, (x,) = _Reduction(op, "axes"), op.terms
    return [along.result(each, "mean") for each in (x, _squared_deviations(x, along))]


@operator("_npi_var", "_npi_std")
def variance(op: Lowering) -> Term:
    op.choice("dtype", (None, "float32"), None)
    along, (x,), ddof = _Reduction(op), op.terms, op.integer("ddof", 0)
    y = along.result(_squared_deviations(x, along), "sum" if ddof else "mean")
    if ddof:
        y /= along.result(x.filled(1), "sum") - ddof
    return y.then("sqrt") if op.node.op.endswith("std") else y


@operator("_npi_average")
def average(op: Lowering) -> list[Term]:
    op.ignore("returned", "weighted")
    along, (x, *given), rank = _Reduction(op), op.terms, op.rank_of(0)
    weights = x.filled(1)
    if given:  # like the input, or a vector along the one axis
        later_axes = rank - 1 - along.axes(rank)[0] if op.rank_of(1) < rank else 0
        weights *= given[0].expand(*[1] * later_axes)
    total = along.result(weights, "sum")
    return [along.result(x * weights, "sum") / total, total]


@operator("_npi_percentile", heavy=True)
def percentile(op: Lowering) -> Term:
    """Also `median` and `quantile`."""
    way = op.choice("interpolation", ("linear", "midpoint", "lower", "higher"), "linear")
    along, (x, *given), rank = _Reduction(op), op.terms, op.rank_of(0)
    if not (axes := along.axes(rank)):
        raise Refusal("its input is a scalar")
    x = x.transpose(*axes, *(axis for axis in range(rank) if axis not in axes))
    for _ in axes[1:]:
        x = x.reshape(MERGE, REST)
    ordered, number = Term(op, op.results(Sort(0), x.step)[0]), op.number("q_scalar", None)
    place = (given[0] if given else op.term(Fill(number))) * (x.size(0).sum(0) - 1) / 100
    below, above = place.then("floor"), place.then("ceil")
    place = {"linear": place, "midpoint": (below + above) / 2, "lower": below, "higher": above}[way]
    low, high = (ordered.via(Take(0, "clip"), place.then(fn)) for fn in ("floor", "ceil"))
    share = (place - place.then("floor")).expand(*[-1] * (rank - len(axes)))
    y = (low * (1 - share) + high * share).where(share, low)  # which may be infinite
    return y.expand(*(axis - rank for axis in reversed(axes))) if along.keepdims else y


@operator("_np_all", "_np_any", "_npi_all", "_npi_any", dtypes=FLOAT32_OR_INTEGER)
def all_or_any(op: Lowering) -> Term:
    truths = op.terms[0].cast("bool").cast()
    return _Reduction(op).result(truths, "min" if "all" in op.node.op else "max").cast("bool")


def _in_result_dtype(op: Lowering) -> Step:
    op.ignore("dtype")
    if (dtype := result_dtype(op)) not in _ACCUMULATED:
        raise Refusal(f"its result is {dtype}")
    return inputs_as(op, dtype)[0]


@operator("prod", "nanprod", "_np_prod", "_npi_prod", dtypes=FLOAT32_OR_INTEGER)
def product(op: Lowering) -> Term:
    """Into float32, int32 or int64. No `initial`."""
    op.choice("initial", (None,), None)
    along, y = _Reduction(op), Term(op, _in_result_dtype(op))
    is_float = result_dtype(op) == "float32"
    y = y.where(is_number(y), 1) if op.node.op == "nanprod" and is_float else y
    for axis in along.axes(op.rank_of(0)):
        y = y.via(Product(axis))
    return along.result(y, "sum", Reduce if is_float else ReduceIntegers)


@operator("_np_cumsum", "_npi_cumsum", dtypes=FLOAT32_OR_INTEGER)
def cumsum(op: Lowering) -> Step:
    """Into float32, int32 or int64."""
    x, axis = _in_result_dtype(op), op.integer("axis", None)
    return op.step(Cumsum(axis or 0), op.reshape(x, INFER) if axis is None else x)


@operator("argmax_channel")
def argmax_channel(op: Lowering) -> Step:
    """Of a matrix."""
    if op.rank_of(0) != 2:
        raise Refusal("its input is not a matrix")
    return op.step(Search(1), op.x)
