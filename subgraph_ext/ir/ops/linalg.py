"""Products of linear algebra, which need no factorisation."""

from __future__ import annotations

import functools
import re
import string

from ...backend import Refusal
from ..kinds import KEEP, MERGE, REST, ReshapeLike
from ..lowering import Lowering, operator
from ..terms import Term, stack
from .diagonals import band


def _scaled(op: Lowering, x: Term, key: str = "alpha") -> Term:
    factor = op.number(key, 1.0)
    return x if factor == 1 else x * factor


@operator("_linalg_gemm", "_linalg_gemm2", heavy=True)
def gemm(op: Lowering) -> Term:
    """The matrices are the last two axes."""
    if op.integer("axis", -2) != -2 and op.integer("axis") != op.rank_of(0) - 2:
        raise Refusal("its matrices are not the last two axes")
    a, b = (x.swapped(op.flag(f"transpose_{side}")) for x, side in zip(op.terms, "ab"))
    y = _scaled(op, a @ b)
    if op.node.op.endswith("2") or not op.number("beta", 1.0):
        return y
    return y + _scaled(op, op.terms[2], "beta")


@operator("_linalg_syrk", heavy=True)
def syrk(op: Lowering) -> Term:
    (x,), first = op.terms, op.flag("transpose")
    return _scaled(op, x.swapped(first) @ x.swapped(not first))


@operator("_linalg_trmm", heavy=True)
def trmm(op: Lowering) -> Term:
    triangle = band(op.terms[0], "less_equal" if op.flag("lower", True) else "greater_equal")
    a, b = triangle.swapped(op.flag("transpose")), op.terms[1]
    return _scaled(op, b @ a if op.flag("rightside") else a @ b)


@operator("khatri_rao")
def khatri_rao(op: Lowering) -> Term:
    return functools.reduce(lambda a, b: (a.expand(1) * b).reshape(MERGE, KEEP), op.terms)


@operator("_npi_kron")
def kronecker(op: Lowering) -> Term:
    """Up to four axes."""
    ranks = op.rank_of(0), op.rank_of(1)
    if (rank := max(ranks)) > 4:
        raise Refusal("an input has more than four axes")
    a, b = (x.expand(*[0] * (rank - own)) for x, own in zip(op.terms, ranks))
    pairs = a.expand(*range(1, 2 * rank, 2)) * b.expand(*range(0, 2 * rank, 2))
    return pairs.reshape(*[MERGE] * rank)


@operator("_npi_cross")
def cross(op: Lowering) -> Term:
    """Of vectors of three, along the last axis."""
    for key in ("axisa", "axisb", "axisc"):
        op.choice(key, (-1,), -1)
    if (op.size_of(0, -1), op.size_of(1, -1)) != (3, 3):
        raise Refusal("its vectors do not have three elements")
    a, b = (x.items(-1, 3) for x in op.terms)
    return stack(-1, [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


def _merged(x: Term, at: int, count: int) -> Term:
    """So many axes as one."""
    for _ in range(count - 1):
        x = x.reshape(*[KEEP] * at, MERGE, REST)
    return x if count else x.expand(at)


def _arranged(x: Term, letters: str, wanted: str) -> Term:
    """Summed over the axes that are not wanted, and with the others in that order."""
    x = x.sum(*(at for at, each in enumerate(letters) if each not in wanted))
    left = "".join(each for each in letters if each in wanted)
    return x if left == wanted else x.transpose(*map(left.index, wanted))


def _contracted(op: Lowering, first: str, second: str, result: str) -> Term:
    """The two inputs, whose axes have these letters, as a product of stacks of matrices."""

    def among(letters: str, *, shared: bool, kept: bool) -> str:
        return "".join(
            each
            for each in letters
            if (each in first and each in second, each in result) == (shared, kept)
        )

    batch, joined = (among(first, shared=True, kept=kept) for kept in (True, False))
    rows, cols = (among(letters, shared=False, kept=True) for letters in (first, second))
    a = _arranged(op.terms[0], first, batch + rows + joined)
    b = _arranged(op.terms[1], second, batch + joined + cols)
    at = len(batch)
    left = _merged(_merged(a, at, len(rows)), at + 1, len(joined))
    y = left @ _merged(_merged(b, at, len(joined)), at + 1, len(cols))
    y = y.via(ReshapeLike(at + 1, None, at + len(joined)), b)
    y = y.via(ReshapeLike(at, at + 1, at, at + len(rows)), a)
    return _arranged(y, batch + rows + cols, result)


@operator("_npi_einsum", heavy=True)
def einsum(op: Lowering) -> Term:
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
        return _arranged(op.terms[0], terms[0], result)
    sizes = [dict(zip(term, ref.shape or ())) for term, ref in zip(terms, op.node.inputs)]
    if any(sizes[1].get(key, size) != size for key, size in sizes[0].items() if key not in result):
        raise Refusal("it broadcasts an axis that it sums over")
    return _contracted(op, terms[0], terms[1], result)


@operator("_npi_tensordot", "_npi_tensordot_int_axes", heavy=True)
def tensordot(op: Lowering) -> Term:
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
