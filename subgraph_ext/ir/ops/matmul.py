"""Matrix products, and the pieces of attention."""

from __future__ import annotations

from ...backend import Refusal
from ..kinds import INFER, KEEP, SPLIT, Dot, Matmul, Split
from ..lowering import Lowering, operator
from ..steps import Step
from ..terms import Term


def _over_root_of_width(x: Term) -> Term:
    return x / x.size(-1).then("sqrt")


@operator("batch_dot", heavy=True)
def batch_dot(op: Lowering) -> Term:
    op.choice("forward_stype", (None, "default"), None)
    a, b = (x.swapped(op.flag(f"transpose_{side}")) for x, side in zip(op.terms, "ab"))
    return a.via(Matmul(strict=True), b)


@operator("_npi_matmul", "_npi_dot", "_np_dot", heavy=True)
def numpy_matmul(op: Lowering) -> Step:
    """No vectors or scalars; the second input of dot is a matrix."""
    left, right = (len(ref.shape or ()) for ref in op.node.inputs)
    if min(left, right) < 2 or (op.node.op.endswith("dot") and right != 2):
        raise Refusal("its inputs are not known to be matrices")
    return op.step(Matmul() if op.node.op.endswith("matmul") else Dot(), *op.inputs)


@operator("dot", heavy=True)
def dot(op: Lowering) -> Step:
    op.choice("forward_stype", (None, "default"), None)
    return op.step(Dot(op.flag("transpose_a"), op.flag("transpose_b")), *op.inputs)


@operator("_contrib_div_sqrt_dim")
def div_sqrt_dim(op: Lowering) -> Term:
    return _over_root_of_width(op.terms[0])


def _heads(x: Term, parts: int, index: int) -> Term:
    """One projection out of (time, batch, heads * parts * width), as (batch * heads, time, width)."""
    part = x.reshape(KEEP, KEEP, x.op.integer("heads"), INFER).via(Split(3, parts, index))
    return part.transpose(1, 2, 0, 3).reshape(INFER, KEEP, KEEP, reverse=True)


@operator(*(f"_contrib_interleaved_matmul_{kind}_qk" for kind in ("selfatt", "encdec")), heavy=True)
def interleaved_scores(op: Lowering) -> Term:
    x, *memory = op.terms
    queries = _heads(x, 1 if memory else 3, 0)
    keys = _heads(memory[0], 2, 0) if memory else _heads(x, 3, 1)
    return _over_root_of_width(queries) @ keys.swapped()


@operator(
    *(f"_contrib_interleaved_matmul_{kind}_valatt" for kind in ("selfatt", "encdec")), heavy=True
)
def interleaved_values(op: Lowering) -> Term:
    (x, weights), parts = op.terms, 3 if "selfatt" in op.node.op else 2
    mixed = weights @ _heads(x, parts, parts - 1)
    by_head = mixed.reshape(SPLIT, INFER, op.integer("heads"), KEEP, KEEP)
    return by_head.transpose(2, 0, 1, 3).reshape(KEEP, KEEP, INFER)
