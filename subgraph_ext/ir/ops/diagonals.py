"""Diagonals and triangles of matrices."""

from __future__ import annotations

import itertools
import math

from ...backend import Refusal
from ..kinds import INFER, KEEP, Diagonal, Fill
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..terms import Term, concat, stack

_MAX_SIDE = 256  # of a triangle that takes a step for each row


def band(x: Term, fn: str, offset: int = 0) -> Term:
    """Zeros, except where the column less the row compares so with the offset."""
    return x.where((x.positions(-1) - x.positions(-2).expand(1)).then(fn, offset))


def _diagonal(x: Term, offset: int) -> Term:
    return (x.slice(-1 if offset > 0 else -2, abs(offset)) if offset else x).via(Diagonal())


def _on_diagonal(x: Term, rank: int, offset: int) -> Term:
    square = band(x.expand(-1) + x.expand(-2).filled(0), "equal")
    above, below = max(offset, 0), max(-offset, 0)
    return square.padded(rank + 1, (below, above), (above, below))


@operator("_npi_tril", "_npi_triu")
def triangle(op: Lowering) -> Term:
    """Not of a vector."""
    if op.rank_of(0) < 2:
        raise Refusal("its input is not a matrix")
    fn = "less_equal" if op.node.op.endswith("l") else "greater_equal"
    return band(op.terms[0], fn, op.integer("k", 0))


@operator("_eye", "_npi_eye", "_npi_identity", "_npi_tri", dtypes=FLOAT32_OR_INTEGER)
def eye(op: Lowering) -> Term:
    if op.node.op.endswith("identity"):
        shape = op.integers("shape")
    else:
        rows, cols = op.integer("N"), op.integer("M", None)
        shape = rows, rows if cols is None or (not cols and op.node.op == "_eye") else cols
    if min(shape, default=0) < 1:
        raise Refusal("it is empty")
    fn = "less_equal" if op.node.op.endswith("tri") else "equal"
    return band(op.term(Fill(1.0, shape)), fn, op.integer("k", 0)).cast(op.made_dtype())


@operator("_linalg_extractdiag", "_linalg_sumlogdiag")
def extract_diagonal(op: Lowering) -> Term:
    y = _diagonal(op.terms[0], op.integer("offset", 0))
    return y.then("log").sum(-1, scalar=False) if "log" in op.node.op else y


@operator("_linalg_makediag", "_np_diagflat", "_npi_diagflat")
def make_diagonal(op: Lowering) -> Term:
    if op.node.op.endswith("flat"):
        return _on_diagonal(op.terms[0].reshape(INFER), 1, op.integer("k", 0))
    return _on_diagonal(op.terms[0], op.rank_of(0), op.integer("offset", 0))


@operator(
    "diag", *(f"{pre}_{fn}" for fn in ("diag", "diagonal", "trace") for pre in ("_np", "_npi"))
)
def diagonal(op: Lowering) -> Term:
    (x,), rank, offset = op.terms, op.rank_of(0), op.integer("k", 0) or op.integer("offset", 0)
    axes = [op.integer(key, at) % max(rank, 1) for at, key in enumerate(("axis1", "axis2"))]
    op.ignore("offset")
    if rank == 1:
        return _on_diagonal(x, 1, offset)
    y = _diagonal(x.transpose(*(at for at in range(rank) if at not in axes), *axes), offset)
    return y.sum(-1) if op.node.op.endswith("trace") else y


@operator("_npi_diag_indices_from", dtypes=FLOAT32_OR_INTEGER)
def diagonal_indices(op: Lowering) -> Term:
    return stack(0, [op.terms[0].positions(0)] * op.rank_of(0)).cast("int64")


def _triangle(op: Lowering, side: int) -> tuple[list[int], bool]:
    """The lengths of a lower triangle's rows, and whether the node's is that transposed."""
    offset, is_lower = op.integer("offset", 0), op.flag("lower", True)
    if not abs(offset) < side <= _MAX_SIDE:
        raise Refusal(f"it is empty, or has more than {_MAX_SIDE} rows")
    lengths = [max(row + 1 - abs(offset), 0) for row in range(side)]
    return lengths, offset > 0 or not (offset or is_lower)


@operator("_linalg_extracttrian")
def extract_triangle(op: Lowering) -> Term:
    """Up to 256 rows, and as many as in the samples."""
    lengths, is_upper = _triangle(op, op.size_of(0, -1))
    rows = op.terms[0].swapped(is_upper).items(-2, len(lengths))
    return concat(-1, [row.slice(-1, 0, length) for row, length in zip(rows, lengths) if length])


@operator("_linalg_maketrian")
def make_triangle(op: Lowering) -> Term:
    """Up to 256 rows, and as many as in the samples."""
    count, rank = op.size_of(0, -1), op.rank_of(0)
    side, empty = (math.isqrt(8 * count + 1) - 1) // 2, abs(op.integer("offset", 0))
    lengths, is_upper = _triangle(op, side + empty)
    x = op.terms[0].reshape(*[KEEP] * (rank - 1), count)
    rows = [
        x.slice(-1, end - length, end).padded(rank, (0, len(lengths) - length))
        for length, end in zip(lengths, itertools.accumulate(lengths))
        if length
    ]
    return stack(-2, rows).padded(rank + 1, (empty, 0), (0, 0)).swapped(is_upper)


@operator("_npi_tril_indices", dtypes=FLOAT32_OR_INTEGER)
def triangle_indices(op: Lowering) -> list[Term]:
    """Up to 256 rows."""
    count, offset, width = (op.integer(key) for key in "nkm")
    lengths = {row: min(row + offset + 1, width) for row in range(min(count, _MAX_SIDE))}
    rows = [op.term(Fill(float(row), (size,))) for row, size in lengths.items() if size > 0]
    if not rows or count > _MAX_SIDE:
        raise Refusal(f"it is empty, or has more than {_MAX_SIDE} rows")
    return [concat(0, each).cast("int64") for each in (rows, [x.positions(0) for x in rows])]
