"""Matrices in compressed sparse rows. A region takes them as inputs, and gives only dense results.

Any step can read one, since the runtime makes it dense. So that no model becomes slower, a node is
taken only if `SparseDot` does its work, or if the matrix is narrow.
"""

from __future__ import annotations

import math
from collections.abc import Container

from ..backend import Refusal
from ..graph import Graph, Node, Ref
from .kinds import INFER, KEEP, Dense, Dot, Map, Reshape, SparseDot, Transpose
from .steps import MAX_FUSED_OPS, FusedOp, Program, Step, make

_NARROW = 256  # columns
_KEEP_ZERO = ("square", "abs", "sqrt", "cbrt", "sign", "tanh", "sin", "floor", "ceil", "trunc")
_OF_ENTRIES = (*_KEEP_ZERO, "relu", "negative", "_mul_scalar", "_div_scalar", "_copy", "BlockGrad")


def _stays_sparse(node: Node) -> bool:
    if node.op in ("dot", "FullyConnected"):
        others = (ref.stype == "default" for ref in node.inputs[1:])
        return not node.attr("transpose_a") and all(others)
    is_square = node.op == "elemwise_mul" and node.inputs[0] == node.inputs[1]
    # MXNet makes the matrix dense for the last two.
    return is_square or node.op in (*_OF_ENTRIES, "_power_scalar", "cast_storage")


def refusals(graph: Graph, others: Container[Node]) -> dict[Node, Refusal]:
    """`others` are refused already."""
    found: dict[Node, Refusal] = {}
    for node in reversed(graph.nodes):
        for ref in (ref for ref in node.inputs if ref.stype == "csr" and node not in others):
            is_narrow = ref.shape is not None and ref.shape[-1] <= _NARROW
            if ref.node.is_param or ref.dtype not in ("float32", None):
                found[node] = Refusal(f"'{ref.node.name}' is sparse, and no input of float32")
            elif not (is_narrow or _stays_sparse(node)):
                found[node] = Refusal(f"it would make the sparse '{ref.node.name}' dense")
            elif node.stype == "csr" and (
                Ref(node) in graph.outputs
                or any(each in others or each in found for each in graph.readers(node))
            ):
                found[node] = Refusal("its result must stay sparse for MXNet")
    return found


def _keeps_zero(fused: FusedOp) -> bool:
    if fused.fn == "clip":
        return fused.a <= 0 <= fused.b
    if fused.fn in ("mul", "div", "pow") and fused.operand is None:
        return math.isfinite(fused.a) and (fused.a > 0 if fused.fn == "pow" else fused.a != 0)
    return fused.fn in _KEEP_ZERO


def _entries(x: Step) -> tuple[Step, tuple[FusedOp, ...]]:
    """What `x` is made from by functions that leave a zero as it is, and those."""
    chain: tuple[FusedOp, ...] = ()
    x = x.inputs[0] if x.attrs == Reshape((KEEP, INFER)) else x
    while x.is_a(Map) and (fused := x.sole_op()) and len(chain) < MAX_FUSED_OPS:
        if (fused.fn, fused.operand) == ("mul", x.inputs[0]):
            fused = FusedOp("square")
        if not _keeps_zero(fused):
            break
        x, chain = x.inputs[0], (fused, *chain)
    return x, chain


def multiply_sparsely(program: Program, sparse: Container[Step]) -> None:
    """Products with these inputs then cost only as much as they have entries. Before any fusion."""
    for step in program.steps:
        if not (step.is_a(Dense) or step.attrs in (Dot(), Dot(transpose_b=True))):
            continue
        (source, chain), table = _entries(step.inputs[0]), step.inputs[1]
        if source not in sparse or (table.rank or 2) > 2:
            continue
        if step.attrs != Dot():
            table = program.constants.make(Transpose(), [table])
        bias = [FusedOp("add", operand=each) for each in step.inputs[2:3] if each]
        step.become(make(SparseDot(), [source, table], step.nodes, bias), pre=chain)
    program.refresh()
