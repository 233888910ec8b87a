"""Norms, moments, products and running sums."""

from __future__ import annotations

from typing import Any

from ...backend import Refusal
from ..kinds import INFER, Cumsum, Fill, Product, Reduce, ReduceIntegers, Search
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import FusedOp, Step
from .arithmetic import inputs_as, result_dtype
from .special import LARGEST, SMALLEST, with_nan_as

_ACCUMULATED = ("float32", "int32", "int64")


class _Reduction:
    """Along the axes that a node names."""

    def __init__(self, op: Lowering, key: str = "axis") -> None:
        self._op, self._is_numpy = op, op.node.op.startswith("_np")
        if self._is_numpy and op.get(key, None) == ():
            raise Refusal("it names no axis")
        self.axes = op.integers(key, ())
        self.exclude, self._keepdims = op.flag("exclude") or not self.axes, op.flag("keepdims")

    def kept(self, x: Step, kind: Any) -> Step:
        """With the axes, so that it broadcasts against the input."""
        return self._op.step(Reduce(kind, self.axes, self.exclude, keepdims=True), x)

    def result(self, x: Step, kind: Any, reducer: type[Reduce] = Reduce) -> Step:
        return self._op.step(
            reducer(kind, self.axes, self.exclude, self._keepdims, self._is_numpy), x
        )


@operator("norm")
def norm(op: Lowering) -> Step:
    """No square overflows or vanishes."""
    op.choice("out_dtype", (None, "float32"), None)
    along, sizes = _Reduction(op), op.apply(op.x, FusedOp("abs"))
    if op.choice("ord", (1, 2), 2) == 1:
        return along.result(sizes, "sum")
    unit = op.apply(along.kept(sizes, "max"), FusedOp("clip", SMALLEST, LARGEST))
    total = along.kept(op.apply(op.x, FusedOp("div", operand=unit), FusedOp("square")), "sum")
    return along.result(op.apply(total, FusedOp("sqrt"), FusedOp("mul", operand=unit)), "sum")


@operator("nansum", "_square_sum")
def sum_of_function(op: Lowering) -> Step:
    x = with_nan_as(op, op.x, 0.0) if op.node.op == "nansum" else op.apply(op.x, FusedOp("square"))
    return _Reduction(op).result(x, "sum")


def _squared_deviations(op: Lowering, along: _Reduction) -> Step:
    return op.apply(op.x, FusedOp("sub", operand=along.kept(op.x, "mean")), FusedOp("square"))


@operator("moments")
def moments(op: Lowering) -> list[Step]:
    along = _Reduction(op, "axes")
    return [along.result(x, "mean") for x in (op.x, _squared_deviations(op, along))]


@operator("_npi_var", "_npi_std")
def variance(op: Lowering) -> Step:
    op.choice("dtype", (None, "float32"), None)
    along, ddof = _Reduction(op), op.integer("ddof", 0)
    y = along.result(_squared_deviations(op, along), "sum" if ddof else "mean")
    if ddof:
        count = op.apply(along.result(op.step(Fill(1.0), op.x), "sum"), FusedOp("sub", float(ddof)))
        y = op.apply(y, FusedOp("div", operand=count))
    return op.apply(y, FusedOp("sqrt")) if op.node.op.endswith("std") else y


@operator("_np_all", "_np_any", "_npi_all", "_npi_any", dtypes=FLOAT32_OR_INTEGER)
def all_or_any(op: Lowering) -> Step:
    truths = op.cast(op.cast(op.x, "bool"))
    return op.cast(_Reduction(op).result(truths, "min" if "all" in op.node.op else "max"), "bool")


def _in_result_dtype(op: Lowering) -> Step:
    op.ignore("dtype")
    if (dtype := result_dtype(op)) not in _ACCUMULATED:
        raise Refusal(f"its result is {dtype}")
    return inputs_as(op, dtype)[0]


@operator("prod", "nanprod", "_np_prod", "_npi_prod", dtypes=FLOAT32_OR_INTEGER)
def product(op: Lowering) -> Step:
    """Into float32, int32 or int64. No `initial`."""
    op.choice("initial", (None,), None)
    along, y, rank = _Reduction(op), _in_result_dtype(op), op.rank_of(0)
    is_float = result_dtype(op) == "float32"
    y = with_nan_as(op, y, 1.0) if op.node.op == "nanprod" and is_float else y
    for axis in range(rank):
        if (axis in along.axes or axis - rank in along.axes) != along.exclude:
            y = op.step(Product(axis), y)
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
