"""Formulas: a step with Python's operators, each of which adds a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Union

from . import kinds
from .steps import FusedOp, Step

Operand = Union["Term", float]


def _binary(fn: str) -> Callable[[Term, Operand], Term]:
    return lambda x, y: x.then(fn, y)


@dataclass(frozen=True, eq=False)
class Term:
    """Arithmetic is in float32 and broadcasts, and a comparison gives 1 or 0."""

    op: Any  # the Lowering
    step: Step

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_binary, ("add", "rsub", "mul", "rdiv"))
    __pow__, __rpow__, max, min = map(_binary, ("pow", "rpow", "max", "min"))
    __lt__, __le__, equals = map(_binary, ("less", "less_equal", "equal"))
    __gt__, __ge__ = map(_binary, ("greater", "greater_equal"))

    def __neg__(self) -> Term:
        return self * -1

    def __abs__(self) -> Term:
        return self.then("abs")

    def __matmul__(self, other: Term) -> Term:
        return self.via(kinds.Matmul(), other)

    def apply(self, fused: FusedOp) -> Term:
        return Term(self.op, self.op.apply(self.step, fused))

    def then(self, fn: str, other: Operand = 0.0) -> Term:
        """Any function of a chain."""
        if isinstance(other, Term):
            return self.apply(FusedOp(fn, operand=other.step))
        return self.apply(FusedOp(fn, float(other)))

    def clip(self, low: float, high: float) -> Term:
        return self.apply(FusedOp("clip", float(low), float(high)))

    def where(self, mask: Term, other: Operand = 0.0) -> Term:
        """Itself where the mask is not zero, and elsewhere the other."""
        if not isinstance(other, Term):
            return self.apply(FusedOp("fill_unless", b=float(other), operand=mask.step))
        return self.where(mask) + other.unless(mask)

    def unless(self, mask: Term, other: float = 0.0) -> Term:
        return self.apply(FusedOp("fill_if", b=float(other), operand=mask.step))

    def via(self, kind: kinds.Kind, *others: Term) -> Term:
        """The result of a step whose first input it is."""
        return Term(self.op, self.op.step(kind, self.step, *(each.step for each in others)))

    def cast(self, dtype: str = "float32") -> Term:
        return Term(self.op, self.op.cast(self.step, dtype))

    def reshape(self, *codes: int, reverse: bool = False) -> Term:
        return self.via(kinds.Reshape(codes, reverse))

    def transpose(self, *axes: int) -> Term:
        return self.via(kinds.Transpose(axes))

    def swapped(self, wanted: bool = True) -> Term:
        """With each matrix transposed."""
        return self.via(kinds.SwapAxes(-1, -2)) if wanted else self

    def expand(self, *axes: int) -> Term:
        """With axes of size 1, put in one after another."""
        return self.via(kinds.ExpandDims(axes[0])).expand(*axes[1:]) if axes else self

    def slice(self, axis: int, begin: int | None, end: int | None = None, step: int = 1) -> Term:
        return self.via(kinds.Slice((kinds.Range(axis, step, begin, end),)))

    def padded(self, rank: int, *widths: tuple[int, int]) -> Term:
        """With zeros before and after each of the last axes, of `rank` in all."""
        before, after = zip(*[(0, 0)] * (rank - len(widths)), *widths)
        return self.via(kinds.Pad("constant", 0.0, before, after)) if any(before + after) else self

    def items(self, axis: int, count: int) -> list[Term]:
        """Along an axis that must have this size, and that they lack."""
        parts = self.op.results(kinds.Split(axis, count), self.step)
        return [Term(self.op, each).via(kinds.Squeeze((axis,), scalar=True)) for each in parts]

    def sum(self, *axes: int, scalar: bool = True) -> Term:
        return self.via(kinds.Reduce("sum", axes, scalar=scalar)) if axes else self

    def filled(self, value: float) -> Term:
        return self.via(kinds.Fill(float(value)))

    def size(self, axis: int) -> Term:
        return self.via(kinds.Size(axis))

    def positions(self, axis: int) -> Term:
        """0, 1, 2... for each index of the axis."""
        return self.via(kinds.Arange(0.0, 1.0, 1, axis, whole=True))


def concat(axis: int, terms: Sequence[Term]) -> Term:
    return terms[0].via(kinds.Concat(axis), *terms[1:])


def stack(axis: int, terms: Sequence[Term]) -> Term:
    return concat(axis, [each.expand(axis) for each in terms])
