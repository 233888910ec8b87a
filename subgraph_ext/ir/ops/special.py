"""Trigonometric and special functions, and tests for numbers that are not finite."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..kinds import Calculate, Fill, Special
from ..lowering import Lowering, operator
from ..steps import INFINITY, FusedOp, Step
from ..terms import Term

LARGEST, SMALLEST = 3.4028234663852886e38, 1.1754943508222875e-38  # normal numbers of float32
_TRIGONOMETRIC = ("tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh")  # fmt: skip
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


def is_number(x: Term) -> Term:
    return x.equals(x)


def _operands(op: Lowering) -> list[Term]:
    """Two inputs, or one and a number, which comes first for an operator such as `rldexp`."""
    op.ignore("is_int")
    both = op.terms if len(op.inputs) > 1 else [*op.terms, op.term(Fill(op.number("scalar")))]
    return both[::-1] if op.node.op.startswith("_npi_r") else both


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
def nan_to_num(op: Lowering) -> Term:
    op.ignore("copy")
    (x,) = op.terms
    y = x.where(is_number(x), op.number("nan", 0.0))
    for key, sign in (("posinf", 1), ("neginf", -1)):
        y = y.unless(x.equals(sign * INFINITY), op.number(key, sign * LARGEST))
    return y


def _polynomial(x: Term, coefficients: Sequence[Any]) -> Term:
    return functools.reduce(lambda y, each: y * x + each, coefficients)


@operator("_npi_polyval")
def polynomial(op: Lowering) -> Term:
    """As many coefficients as in the samples."""
    coefficients, x = op.terms
    return _polynomial(x, [0.0, *coefficients.items(0, op.size_of(0, 0))])


@operator("erfinv")
def inverse_error_function(op: Lowering) -> Term:
    (x,) = op.terms
    room = (1 - x) * (x + 1)
    w = -room.then("log")
    ratio = _polynomial(w - 2.5, _CENTRE).where(w < 5, _polynomial(w.then("sqrt") - 3, _TAILS))
    return ratio.where(room, INFINITY) * x


@operator("_hypot", "_hypot_scalar", "broadcast_hypot", "_npi_hypot")
def hypot(op: Lowering) -> Term:
    """No square overflows."""
    a, b = map(abs, _operands(op))
    unit = a.apply(FusedOp("max", operand=b.step, strict=op.node.op == "_hypot"))
    unit = unit.clip(SMALLEST, LARGEST)
    return ((a / unit).then("square") + (b / unit).then("square")).then("sqrt") * unit


def _has_minus_sign(x: Term) -> Term:
    """The reciprocal tells -0.0 from 0.0."""
    return 1 / x + x < 0


def _sign(is_negative: Term) -> Term:
    return is_negative * -2 + 1


@operator("_npi_arctan2", "_npi_arctan2_scalar", "_npi_rarctan2_scalar")
def arctan2(op: Lowering) -> Term:
    y, x = _operands(op)
    rise, run = (abs(each).clip(0, LARGEST) for each in (y, x))
    angle, is_left = (rise / run).where(rise).via(Special("atan")), _has_minus_sign(x)
    return (angle * _sign(is_left) + is_left * math.pi) * _sign(_has_minus_sign(y))


@operator("_npi_copysign", "_npi_copysign_scalar", "_npi_rcopysign_scalar")
def copy_sign(op: Lowering) -> Term:
    """As in MXNet, -0.0 counts as positive."""
    a, b = _operands(op)
    return a * _sign(1 - ((a >= 0) * (b >= 0) + (a < 0) * (b < 0)))


@operator("_npi_ldexp", "_npi_ldexp_scalar", "_npi_rldexp_scalar")
def times_power_of_two(op: Lowering) -> Term:
    a, b = _operands(op)
    return a * 2**b


@operator("_npi_fmax", "_npi_fmax_scalar", "_npi_fmin", "_npi_fmin_scalar")
def extreme_number(op: Lowering) -> Term:
    a, b = _operands(op)
    a, b = a.where(is_number(a), b), b.where(is_number(b), a)
    return a.max(b) if "max" in op.node.op else a.min(b)


@operator("_npi_logaddexp", "_npi_logaddexp_scalar")
def logaddexp(op: Lowering) -> Term:
    a, b = _operands(op)
    gap = (-abs(a - b)).unless(a.equals(b))  # equal infinities have no gap
    return gap.then("softplus") + a.max(b)


@operator("smooth_l1")
def smooth_l1(op: Lowering) -> Term:
    op.ignore("is_int")
    (x,), curve = op.terms, op.number("scalar", 1.0) ** 2
    bend = 1 / curve if curve else INFINITY
    return (abs(x) - bend / 2).where(abs(x) > bend, x.then("square") * (curve / 2))
