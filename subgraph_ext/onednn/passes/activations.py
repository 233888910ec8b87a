"""GELU, swish and hard-swish that a model spells out, in any order of their factors."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ...ir.kinds import Map
from ...ir.steps import FusedOp, Program, Step, make
from .patterns import owned_input


@dataclass
class _Term:
    """scale * base + shift, and the steps that computed it."""

    base: Step
    scale: float = 1.0
    shift: float = 0.0
    steps: list[Step] = field(default_factory=list)


def _affine(program: Program, step: Step) -> _Term:
    """Looks through scalar arithmetic whose results nothing else reads."""
    term = _Term(step)
    while (
        (fused := term.base.sole_op())
        and fused.operand is None
        and program.only_read_once(term.base)
    ):
        if fused.fn in ("add", "sub"):
            term.shift += term.scale * (fused.a if fused.fn == "add" else -fused.a)
        elif fused.fn in ("mul", "div") and fused.a != 0:
            term.scale *= fused.a if fused.fn == "mul" else 1 / fused.a
        else:
            break
        term.steps.append(term.base)
        term.base = term.base.inputs[0]
    return term


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=2e-7)


def _gate(
    outer: _Term, fused: FusedOp, inner: _Term, factor: float
) -> tuple[FusedOp, float] | None:
    """factor * x * outer(fused(inner(x))) as one function and a factor."""
    scale = factor * outer.scale
    if fused.fn == "erf" and _close(outer.scale, outer.shift) and inner.shift == 0:
        return (FusedOp("gelu"), 2 * scale) if _close(inner.scale, math.sqrt(0.5)) else None
    if fused.fn == "sigmoid" and outer.shift == inner.shift == 0:
        return FusedOp("swish", inner.scale), scale
    # The kernel divides a ramp by its height, where another ramp's whole numbers would be rounded.
    centred = fused.fn == "clip" and outer.shift == fused.a == 0 and inner.shift == fused.b / 2
    if centred and (fused.b == 1 or (fused.b == 6 and inner.scale == 1 and _close(6 * scale, 1))):
        return FusedOp("hard_swish", inner.scale / fused.b, 0.5), scale * fused.b
    return None


def recognise_gate(program: Program, step: Step) -> None:
    whole, last = _Term(step), step.sole_op()
    by_number = last and last.fn in ("mul", "div") and not last.operand and last.a != 0
    if last and by_number and (scaled := owned_input(program, step)):
        whole = _Term(scaled, last.a if last.fn == "mul" else 1 / last.a, steps=[step])
    product = whole.base.sole_op()
    if not (product and product.fn == "mul" and product.operand and product.axis is None):
        return
    terms = [_affine(program, factor) for factor in (whole.base.inputs[0], product.operand)]
    for plain, outer in (terms, terms[::-1]):
        fused = outer.base.sole_op()
        if fused is None or plain.shift != 0 or not program.only_read_once(outer.base):
            continue
        inner = _affine(program, outer.base.inputs[0])
        gate = _gate(outer, fused, inner, plain.scale * whole.scale)
        if gate and inner.base is plain.base:
            chain = [gate[0]] if _close(gate[1], 1) else [gate[0], FusedOp("mul", gate[1])]
            parts = [*plain.steps, *inner.steps, outer.base, *outer.steps, whole.base, *whole.steps]
            nodes = (name for each in parts for name in each.nodes)
            step.become(make(Map(), [plain.base], nodes, chain))
            return
