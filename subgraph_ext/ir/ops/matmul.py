"""Matrix products, and the pieces of attention."""

from __future__ import annotations

from ...backend import Refusal
from ..kinds import INFER, KEEP, SPLIT, Dot, Matmul, Size, Split, SwapAxes
from ..lowering import Lowering, operator
from ..steps import FusedOp, Step


def _swapped(op: Lowering, x: Step) -> Step:
    return op.step(SwapAxes(-1, -2), x)


def _over_root_of_width(op: Lowering, x: Step) -> Step:
    return op.apply(x, FusedOp("div", operand=op.apply(op.step(Size(-1), x), FusedOp("sqrt"))))


@operator("batch_dot", heavy=True)
def batch_dot(op: Lowering) -> Step:
    op.choice("forward_stype", (None, "default"), None)
    a, b = (
        _swapped(op, x) if op.flag(f"transpose_{side}") else x for x, side in zip(op.inputs, "ab")
    )
    return op.step(Matmul(strict=True), a, b)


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
def div_sqrt_dim(op: Lowering) -> Step:
    return _over_root_of_width(op, op.x)


def _heads(op: Lowering, x: Step, parts: int, index: int) -> Step:
    """One projection out of (time, batch, heads * parts * width), as (batch * heads, time, width)."""
    split = op.reshape(x, KEEP, KEEP, op.integer("heads"), INFER)
    part = op.step(Split(3, parts, index), split)
    return op.reshape(op.transpose(part, 1, 2, 0, 3), INFER, KEEP, KEEP, reverse=True)


@operator(
    "_contrib_interleaved_matmul_selfatt_qk", "_contrib_interleaved_matmul_encdec_qk", heavy=True
)
def interleaved_scores(op: Lowering) -> Step:
    if len(op.inputs) == 1:
        queries, keys = _heads(op, op.x, 3, 0), _heads(op, op.x, 3, 1)
    else:
        queries, keys = _heads(op, op.x, 1, 0), _heads(op, op.inputs[1], 2, 0)
    return op.step(Matmul(), _over_root_of_width(op, queries), _swapped(op, keys))


@operator(
    "_contrib_interleaved_matmul_selfatt_valatt",
    "_contrib_interleaved_matmul_encdec_valatt",
    heavy=True,
)
def interleaved_values(op: Lowering) -> Step:
    parts = 3 if "selfatt" in op.node.op else 2
    mixed = op.step(Matmul(), op.inputs[1], _heads(op, op.x, parts, parts - 1))
    by_head = op.reshape(mixed, SPLIT, INFER, op.integer("heads"), KEEP, KEEP)
    return op.reshape(op.transpose(by_head, 2, 0, 1, 3), KEEP, KEEP, INFER)
