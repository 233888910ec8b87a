"""Trigonometric and special functions, and tests for numbers that are not finite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..kinds import Calculate, Fill, Special
from ..lowering import Lowering, operator
from ..steps import INFINITY, FusedOp, Step

LARGEST, SMALLEST = 3.4028234663852886e38, 1.1754943508222875e-38  # normal numbers of float32
_TRIGONOMETRIC = [
    "tan",
    "arcsin",
    "arccos",
    "arctan",
    "sinh",
    "cosh",
    "arcsinh",
    "arccosh",
    "arctanh",
]
_SPECIAL: dict[str, Any] = {
    **{prefix + fn: fn.replace("arc", "a") for fn in _TRIGONOMETRIC for prefix in ("", "_npi_")},
    **{fn: fn for fn in ("gamma", "gammaln", "digamma")},
}
_CHAINS = {
    **dict.fromkeys(("degrees", "_npi_degrees"), (FusedOp("mul", 180 / math.pi),)),
    **dict.fromkeys(("radians", "_npi_radians"), (FusedOp("mul", math.pi / 180),)),
    "_contrib_sign_ste": (FusedOp("sign"),),
    "rcbrt": (FusedOp("cbrt"), FusedOp("rdiv", 1.0)),
}
_TESTS = {
    "_npi_isinf": (FusedOp("abs"), FusedOp("equal", INFINITY)),
    "_npi_isposinf": (FusedOp("equal", INFINITY),),
    "_npi_isneginf": (FusedOp("equal", -INFINITY),),
    "_npi_isfinite": (FusedOp("abs"), FusedOp("less", INFINITY)),
    "_npi_isnan": (FusedOp("less_equal", INFINITY), FusedOp("rsub", 1.0)),
}
# Mike Giles's polynomials for erfinv(x) / x, the highest power first.
_CENTRE = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAILS = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip


def chosen(op: Lowering, mask: Step, x: Step, other: Step) -> Step:
    """`x` where the mask is not zero."""
    rest = op.apply(other, FusedOp("fill_if", operand=mask))
    return op.apply(x, FusedOp("fill_unless", operand=mask), FusedOp("add", operand=rest))


def with_nan_as(op: Lowering, x: Step, value: float) -> Step:
    return op.apply(
        x, FusedOp("fill_unless", b=value, operand=op.apply(x, FusedOp("equal", operand=x)))
    )


def _second(op: Lowering) -> Step:
    op.ignore("is_int")
    return op.inputs[1] if len(op.inputs) > 1 else op.step(Fill(op.number("scalar")))


@operator(*_SPECIAL)
def special(op: Lowering) -> Step:
    return op.step(Special(_SPECIAL[op.node.op]), op.x)


@operator(*_CHAINS)
def chain(op: Lowering) -> Step:
    return op.apply(op.x, *_CHAINS[op.node.op])


@operator("_contrib_round_ste")
def round_straight_through(op: Lowering) -> Step:
    return op.step(Calculate("round"), op.x)


@operator(*_TESTS, dtypes=("float32", "bool"))
def test(op: Lowering) -> Step:
    return op.cast(op.apply(op.cast(op.x), *_TESTS[op.node.op]), "bool")


@operator("_npi_nan_to_num")
def nan_to_num(op: Lowering) -> Step:
    op.ignore("copy")
    y = with_nan_as(op, op.x, op.number("nan", 0.0))
    for key, sign in (("posinf", 1), ("neginf", -1)):
        is_infinite = op.apply(op.x, FusedOp("equal", sign * INFINITY))
        y = op.apply(y, FusedOp("fill_if", b=op.number(key, sign * LARGEST), operand=is_infinite))
    return y


def _polynomial(op: Lowering, x: Step, coefficients: Sequence[float]) -> Step:
    y = op.apply(x, FusedOp("mul", coefficients[0]), FusedOp("add", coefficients[1]))
    for each in coefficients[2:]:
        y = op.apply(y, FusedOp("mul", operand=x), FusedOp("add", each))
    return y


@operator("erfinv")
def inverse_error_function(op: Lowering) -> Step:
    room = op.apply(
        op.x, FusedOp("rsub", 1.0), FusedOp("mul", operand=op.apply(op.x, FusedOp("add", 1.0)))
    )
    w = op.apply(room, FusedOp("log"), FusedOp("mul", -1.0))
    centre = _polynomial(op, op.apply(w, FusedOp("sub", 2.5)), _CENTRE)
    tails = _polynomial(op, op.apply(w, FusedOp("sqrt"), FusedOp("sub", 3.0)), _TAILS)
    ratio = chosen(op, op.apply(w, FusedOp("less", 5.0)), centre, tails)
    return op.apply(
        ratio, FusedOp("fill_unless", b=INFINITY, operand=room), FusedOp("mul", operand=op.x)
    )


@operator("_hypot", "_hypot_scalar", "broadcast_hypot", "_npi_hypot")
def hypot(op: Lowering) -> Step:
    """No square overflows."""
    a, b = (op.apply(each, FusedOp("abs")) for each in (op.x, _second(op)))
    larger = FusedOp("max", operand=b, strict=op.node.op == "_hypot")
    unit = op.apply(a, larger, FusedOp("clip", SMALLEST, LARGEST))
    a, b = (op.apply(each, FusedOp("div", operand=unit), FusedOp("square")) for each in (a, b))
    return op.apply(a, FusedOp("add", operand=b), FusedOp("sqrt"), FusedOp("mul", operand=unit))


def _has_minus_sign(op: Lowering, x: Step) -> Step:
    """The reciprocal tells -0.0 from 0.0."""
    return op.apply(x, FusedOp("rdiv", 1.0), FusedOp("add", operand=x), FusedOp("less", 0.0))


def _sign(op: Lowering, x: Step) -> Step:
    return op.apply(_has_minus_sign(op, x), FusedOp("mul", -2.0), FusedOp("add", 1.0))


def _in_order(op: Lowering) -> tuple[Step, Step]:
    return (_second(op), op.x) if op.node.op.startswith("_npi_r") else (op.x, _second(op))


@operator("_npi_arctan2", "_npi_arctan2_scalar", "_npi_rarctan2_scalar")
def arctan2(op: Lowering) -> Step:
    y, x = _in_order(op)
    rise, run = (op.apply(each, FusedOp("abs"), FusedOp("clip", 0.0, LARGEST)) for each in (y, x))
    slope = op.apply(rise, FusedOp("div", operand=run), FusedOp("fill_unless", operand=rise))
    angle = op.step(Special("atan"), slope)
    half_turn = op.apply(_has_minus_sign(op, x), FusedOp("mul", math.pi))
    mirrored = FusedOp("mul", operand=_sign(op, x)), FusedOp("add", operand=half_turn)
    return op.apply(angle, *mirrored, FusedOp("mul", operand=_sign(op, y)))


@operator("_npi_logaddexp", "_npi_logaddexp_scalar")
def logaddexp(op: Lowering) -> Step:
    a, b = op.x, _second(op)
    gap = op.apply(a, FusedOp("sub", operand=b), FusedOp("abs"), FusedOp("mul", -1.0))
    gap = op.apply(
        gap, FusedOp("fill_if", operand=op.apply(a, FusedOp("equal", operand=b)))
    )  # infinities
    return op.apply(
        gap, FusedOp("softplus"), FusedOp("add", operand=op.apply(a, FusedOp("max", operand=b)))
    )


@operator("smooth_l1")
def smooth_l1(op: Lowering) -> Step:
    op.ignore("is_int")
    curve = op.number("scalar", 1.0) ** 2
    bend, size = 1 / curve if curve else INFINITY, op.apply(op.x, FusedOp("abs"))
    square = op.apply(op.x, FusedOp("square"), FusedOp("mul", curve / 2))
    line = op.apply(size, FusedOp("sub", bend / 2))
    return chosen(op, op.apply(size, FusedOp("greater", bend)), line, square)
