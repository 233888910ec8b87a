"""Linear algebra that needs no factorisation: products, triangles and diagonals."""

from __future__ import annotations

import re
import string

from ...backend import Refusal
from ..kinds import (
    KEEP,
    MERGE,
    REST,
    Arange,
    ExpandDims,
    Fill,
    Matmul,
    Reduce,
    ReshapeLike,
    SwapAxes,
)
from ..lowering import Lowering, operator
from ..steps import FusedOp, Step
from .shapes import sliced


def _swapped(op: Lowering, x: Step, wanted: bool = True) -> Step:
    return op.step(SwapAxes(-1, -2), x) if wanted else x


def _scaled(op: Lowering, x: Step, key: str = "alpha") -> Step:
    factor = op.number(key, 1.0)
    return x if factor == 1 else op.apply(x, FusedOp("mul", factor))


def _band(op: Lowering, x: Step, fn: str, offset: int = 0) -> Step:
    """Zeros, except where the column less the row compares so with the offset."""
    rows, cols = (op.step(Arange(0.0, 1.0, 1, axis, whole=True), x) for axis in (-2, -1))
    mask = op.apply(
        cols, FusedOp("sub", operand=op.step(ExpandDims(1), rows)), FusedOp(fn, float(offset))
    )
    return op.apply(x, FusedOp("fill_unless", operand=mask))


def _sum(op: Lowering, x: Step, *axes: int, scalar: bool = True) -> Step:
    return op.step(Reduce("sum", axes, scalar=scalar), x) if axes else x


@operator("_linalg_gemm", "_linalg_gemm2", heavy=True)
def gemm(op: Lowering) -> Step:
    """The matrices are the last two axes."""
    if op.integer("axis", -2) != -2 and op.integer("axis") != op.rank_of(0) - 2:
        raise Refusal("its matrices are not the last two axes")
    a, b = (_swapped(op, x, op.flag(f"transpose_{side}")) for x, side in zip(op.inputs, "ab"))
    y = _scaled(op, op.step(Matmul(), a, b))
    if op.node.op.endswith("2") or not op.number("beta", 1.0):
        return y
    return op.apply(y, FusedOp("add", operand=_scaled(op, op.inputs[2], "beta")))


@operator("_linalg_syrk", heavy=True)
def syrk(op: Lowering) -> Step:
    x, first = op.x, op.flag("transpose")
    return _scaled(op, op.step(Matmul(), _swapped(op, x, first), _swapped(op, x, not first)))


@operator("_linalg_trmm", heavy=True)
def trmm(op: Lowering) -> Step:
    triangle = _band(op, op.x, "less_equal" if op.flag("lower", True) else "greater_equal")
    factors = _swapped(op, triangle, op.flag("transpose")), op.inputs[1]
    return _scaled(op, op.step(Matmul(), *factors[:: -1 if op.flag("rightside") else 1]))


@operator("_npi_tril", "_npi_triu")
def triangle(op: Lowering) -> Step:
    """Not of a vector."""
    if op.rank_of(0) < 2:
        raise Refusal("its input is not a matrix")
    fn = "less_equal" if op.node.op.endswith("l") else "greater_equal"
    return _band(op, op.x, fn, op.integer("k", 0))


@operator("_linalg_extractdiag", "_linalg_sumlogdiag")
def diagonal(op: Lowering) -> Step:
    offset = op.integer("offset", 0)
    y = _sum(op, _band(op, op.x, "equal", offset), -1 if offset < 0 else -2)
    y = sliced(op, y, [(-1, abs(offset), None, 1)]) if offset else y
    return _sum(op, op.apply(y, FusedOp("log")), -1, scalar=False) if "log" in op.node.op else y


@operator("_linalg_makediag")
def make_diagonal(op: Lowering) -> Step:
    """No `offset`."""
    op.choice("offset", (0,), 0)
    zeros = op.step(Fill(0.0), op.step(ExpandDims(-2), op.x))
    return _band(
        op, op.apply(op.step(ExpandDims(-1), op.x), FusedOp("add", operand=zeros)), "equal"
    )


@operator("_eye", "_npi_eye")
def eye(op: Lowering) -> Step:
    op.choice("dtype", (None, "float32"), None)
    rows = op.integer("N")
    cols = op.integer("M", None)
    if (
        min(shape := (rows, rows if cols is None or (not cols and op.node.op == "_eye") else cols))
        < 1
    ):
        raise Refusal("it is empty")
    return _band(op, op.step(Fill(1.0, shape)), "equal", op.integer("k", 0))


def _merged(op: Lowering, x: Step, at: int, count: int) -> Step:
    """So many axes as one."""
    for _ in range(count - 1):
        x = op.reshape(x, *[KEEP] * at, MERGE, REST)
    return x if count else op.step(ExpandDims(at), x)


def _arranged(op: Lowering, x: Step, letters: str, wanted: str) -> Step:
    """Summed over the axes that are not wanted, and with the others in that order."""
    x = _sum(op, x, *(at for at, each in enumerate(letters) if each not in wanted))
    left = "".join(each for each in letters if each in wanted)
    return x if left == wanted else op.transpose(x, *map(left.index, wanted))


def _contracted(op: Lowering, first: str, second: str, result: str) -> Step:
    """The two inputs, whose axes have these letters, as a product of stacks of matrices."""

    def among(letters: str, *, shared: bool, kept: bool) -> str:
        return "".join(
            each
            for each in letters
            if (each in first and each in second, each in result) == (shared, kept)
        )

    stack, joined = (among(first, shared=True, kept=kept) for kept in (True, False))
    rows, cols = (among(letters, shared=False, kept=True) for letters in (first, second))
    a = _arranged(op, op.inputs[0], first, stack + rows + joined)
    b = _arranged(op, op.inputs[1], second, stack + joined + cols)
    at = len(stack)
    y = op.step(
        Matmul(),
        _merged(op, _merged(op, a, at, len(rows)), at + 1, len(joined)),
        _merged(op, _merged(op, b, at, len(joined)), at + 1, len(cols)),
    )
    y = op.step(ReshapeLike(at + 1, None, at + len(joined)), y, b)
    y = op.step(ReshapeLike(at, at + 1, at, at + len(rows)), y, a)
    return _arranged(op, y, stack + rows + cols, result)


@operator("_npi_einsum", heavy=True)
def einsum(op: Lowering) -> Step:
    """One input or two, an explicit result, and no ellipsis or diagonal."""
    op.ignore("optimize")
    text = str(op.get("subscripts")).replace(" ", "")
    *terms, result = parts = re.split(",|->", text)
    is_plain = re.fullmatch(r"[a-zA-Z]+(,[a-zA-Z]+)?->[a-zA-Z]*", text)
    if not is_plain or any(len(set(each)) < len(each) for each in parts):
        raise Refusal(f"subscripts={text} is not supported")
    if len(terms) != len(op.inputs) or not set(result) <= set("".join(terms)):
        raise Refusal("its subscripts do not fit its inputs")
    if len(terms) == 1:
        return _arranged(op, op.x, terms[0], result)
    sizes = [dict(zip(term, ref.shape or ())) for term, ref in zip(terms, op.node.inputs)]
    if any(sizes[1].get(key, size) != size for key, size in sizes[0].items() if key not in result):
        raise Refusal("it broadcasts an axis that it sums over")
    return _contracted(op, terms[0], terms[1], result)


@operator("_npi_tensordot", "_npi_tensordot_int_axes", heavy=True)
def tensordot(op: Lowering) -> Step:
    ranks = op.rank_of(0), op.rank_of(1)
    first, second = string.ascii_lowercase[: ranks[0]], list(string.ascii_uppercase[: ranks[1]])
    if op.node.op.endswith("axes"):
        pairs = [(at - op.integer("axes"), at) for at in range(op.integer("axes"))]
    else:
        pairs = list(zip(op.integers("a_axes_summed", ()), op.integers("b_axes_summed", ())))
    if not all(-rank <= axis < rank for pair in pairs for axis, rank in zip(pair, ranks)):
        raise Refusal("its axes do not fit its inputs")
    for own, other in pairs:
        second[other] = first[own]
    letters = first + "".join(second)
    return _contracted(
        op, first, "".join(second), "".join(x for x in letters if letters.count(x) == 1)
    )
