"""Arithmetic, comparisons and logic, on floats and on integers."""

from __future__ import annotations

import functools
import math
import re
from typing import Any, cast

import numpy as np

from ...backend import Refusal
from ..kinds import Calculate, Cast, Fill, Integer
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import RELU, FusedOp, Step

_COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
_SPELLINGS = {
    "add": "elemwise_add broadcast_add _npi_add _plus_scalar _npi_add_scalar",
    "sub": "elemwise_sub broadcast_sub _npi_subtract _minus_scalar _npi_subtract_scalar",
    "rsub": "_rminus_scalar _npi_rsubtract_scalar",
    "mul": "elemwise_mul broadcast_mul _npi_multiply _mul_scalar _npi_multiply_scalar",
    "div": "elemwise_div broadcast_div _npi_true_divide _div_scalar _npi_true_divide_scalar",
    "rdiv": "_rdiv_scalar _npi_rtrue_divide_scalar",
    "mod": "_mod broadcast_mod _npi_mod _mod_scalar _npi_mod_scalar",
    "rmod": "_rmod_scalar _npi_rmod_scalar",
    "floor_div": "_npi_floor_divide _npi_floor_divide_scalar",
    "rfloor_div": "_npi_rfloor_divide_scalar",
    "fmod": "_npi_fmod _npi_fmod_scalar",
    "rfmod": "_npi_rfmod_scalar",
    **{f"bit_{fn}": f"_npi_bitwise_{fn} _npi_bitwise_{fn}_scalar" for fn in ("and", "or", "xor")},
    "max": "_maximum broadcast_maximum _maximum_scalar",
    "min": "_minimum broadcast_minimum _minimum_scalar",
    "pow": "_power broadcast_power _npi_power _power_scalar _npi_power_scalar",
    "rpow": "_rpower_scalar _npi_rpower_scalar",
}
_BINARY = {name: fn for fn, names in _SPELLINGS.items() for name in names.split()}
_NOT_FUSABLE = ("mod", "floor_div", "bit_and", "bit_or", "bit_xor")
_OF_EQUAL_SHAPES = re.compile(
    r"elemwise_\w+|add_n|where"
    r"|_(maximum|minimum|power|mod|(not_)?equal|(greater|lesser)(_equal)?|logical_(and|or|xor))"
)
_COMPARE = {
    form.format(fn if "npi" in form else fn.replace("less", "lesser")): fn
    for fn in _COMPARISONS
    for form in ("_{}", "broadcast_{}", "_{}_scalar", "_npi_{}", "_npi_{}_scalar")
}
_LOGIC = {
    form.format(f"logical_{name}"): fn
    for name, fn in (("and", "min"), ("or", "max"), ("xor", "not_equal"))
    for form in ("_{}", "broadcast_{}", "_{}_scalar", "_npi_{}", "_npi_{}_scalar")
}
_OF_FLOATS: dict[str, Any] = {
    **{prefix + fn: fn for fn in ("log2", "log10", "log1p", "expm1") for prefix in ("", "_npi_")},
    "round": "round",
    "rint": "round_down",
    "_npi_rint": "round_down",
    "_npi_around": "round_even",
}

exact = functools.partial(operator, dtypes=FLOAT32_OR_INTEGER)


def result_dtype(op: Lowering) -> str:
    """What is not known counts as float32, which a region then insists on."""
    dtype = op.node.specs[0].dtype if 0 in op.node.specs else None
    if dtype is None and {ref.dtype for ref in op.node.inputs} - {"float32", None}:
        raise Refusal("the dtype of its output is not known")
    return dtype or "float32"


def _literal(op: Lowering, number: float, dtype: str) -> Step:
    """A number without axes. Beside integers it is cut off and wraps round, as in MXNet."""
    if dtype == "float32" or abs(number) <= 2**24:
        # A later call may bring floats, so it cannot be cut off here.
        if dtype != "float32" and int(np.float32(number)) != int(number):
            raise Refusal(f"{number} is too close to an integer")
        return op.step(Fill(float(number)))
    if not abs(number) < (2**62 if dtype == "int64" else 2**31):
        raise Refusal(f"{number} is too large for {dtype}")
    return op.step(Integer(*divmod(math.trunc(number), 2**31)))


def inputs_as(op: Lowering, dtype: str) -> list[Step]:
    promotion = Cast(cast(Any, dtype), promotes=dtype != "float32")
    pairs = zip(op.node.inputs, op.inputs)
    return [x if (ref.dtype or "float32") == dtype else op.step(promotion, x) for ref, x in pairs]


def combine(op: Lowering, fn: Any, dtype: str, x: Step, y: Step | float) -> Step:
    """`x` and `y` have that dtype, which is not bool; so has the result."""
    strict = isinstance(y, Step) and bool(_OF_EQUAL_SHAPES.fullmatch(op.node.op))
    if dtype == "float32" and not fn.endswith(_NOT_FUSABLE):
        if isinstance(y, Step):
            return op.apply(x, FusedOp(fn, operand=y, strict=strict))
        if fn == "pow" and y in (2, 3):  # a product is vector code, and a power is not
            return op.apply(x, FusedOp("square"), *[FusedOp("mul", operand=x)] * (y == 3))
        return op.apply(x, FusedOp(fn, float(y)))
    if fn.endswith("pow"):
        raise Refusal("it takes a power of integers")
    kind = Calculate(fn.removeprefix("r"), fn.startswith("r"), not isinstance(y, Step), strict)
    return op.step(kind, x, y if isinstance(y, Step) else _literal(op, y, dtype))


def _operands(op: Lowering, dtype: str) -> list[Any]:
    op.ignore("is_int", "in_place")
    inputs = inputs_as(op, dtype)
    return inputs if len(inputs) == 2 else [*inputs, op.number("scalar")]


def _require_known_dtypes(op: Lowering) -> None:
    """For operators that are given integers too often to presume float32."""
    if any(ref.dtype is None for ref in op.node.inputs):
        raise Refusal("the dtype of an input is not known")


def _countable(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


@exact(*_BINARY)
def binary(op: Lowering) -> Step:
    """Integers wrap round, their division cuts off and is an error by zero, and their powers stay
    with MXNet."""
    fn, dtype = _BINARY[op.node.op], result_dtype(op)
    if fn.endswith(_NOT_FUSABLE):
        _require_known_dtypes(op)
    y = combine(op, fn, _countable(dtype), *_operands(op, _countable(dtype)))
    return op.cast(y, "bool") if dtype == "bool" else y


def _common_dtype(op: Lowering) -> str:
    dtypes = {_countable(ref.dtype or "float32") for ref in op.node.inputs}
    return "float32" if "float32" in dtypes else dtypes.pop() if len(dtypes) == 1 else "int64"


def _as_truth(op: Lowering, y: Step, dtype: str) -> Step:
    """NumPy-style operators give bool, and the others their input's dtype."""
    wanted = "bool" if op.node.op.startswith("_npi") else result_dtype(op)
    return y if wanted == dtype else op.cast(y, wanted)


@exact(*_COMPARE)
def compare(op: Lowering) -> Step:
    fn, dtype = _COMPARE[op.node.op], _common_dtype(op)
    if op.node.op.startswith("_npi"):
        _require_known_dtypes(op)
    if op.node.inputs[0].dtype == "bool" and op.number("scalar", 0) not in (0, 1):
        raise Refusal("it compares a bool with a number other than 0 and 1")
    if dtype != "float32" and len(op.inputs) == 1 and not op.flag("is_int", True):
        # Small integers are exact as floats, and the others stay on their side of a small number.
        number, dtype = op.number("scalar"), "float32"
        if not (
            abs(number) < 2**23 and float(np.float32(number)).is_integer() == number.is_integer()
        ):
            raise Refusal(f"it compares integers with {number}")
    return _as_truth(op, combine(op, fn, dtype, *_operands(op, dtype)), dtype)


@exact(*_LOGIC, "logical_not", "_npi_logical_not")
def logic(op: Lowering) -> Step:
    _require_known_dtypes(op)
    dtype = _common_dtype(op)
    if op.node.op.endswith("not"):
        return _as_truth(op, combine(op, "equal", dtype, inputs_as(op, dtype)[0], 0), dtype)
    x, y = _operands(op, dtype)
    if isinstance(y, Step):
        y = combine(op, "not_equal", dtype, y, 0)
    elif dtype != "float32" and not abs(y) <= np.iinfo(dtype).max:
        raise Refusal(f"{y} is too large for {dtype}")  # MXNet's may wrap round to zero
    else:
        y = float(y != 0 if dtype == "float32" or not op.flag("is_int", True) else abs(y) >= 1)
    x = combine(op, "not_equal", dtype, x, 0)
    return _as_truth(op, combine(op, _LOGIC[op.node.op], dtype, x, y), dtype)


@exact("_npi_bitwise_not")
def bitwise_not(op: Lowering) -> Step:
    _require_known_dtypes(op)
    if (dtype := result_dtype(op)) == "bool":
        return op.cast(combine(op, "bit_xor", "uint8", inputs_as(op, "uint8")[0], 1), "bool")
    return combine(op, "bit_xor", dtype, op.x, -1)


@exact("_npi_bitwise_left_shift_scalar", "_npi_bitwise_right_shift_scalar")
def shift(op: Lowering) -> Step:
    _require_known_dtypes(op)
    dtype = _signed_dtype(op)
    x, bits = _operands(op, dtype)
    if dtype == "float32" or bits not in range(np.iinfo(dtype).bits - 2):
        raise Refusal(f"it shifts {dtype} by {bits} bits")
    unit = 2 ** int(bits)
    if "left" in op.node.op:
        return combine(op, "mul", dtype, x, unit)
    return combine(op, "div", dtype, combine(op, "bit_and", dtype, x, -unit), unit)


def choose_integers(op: Lowering, dtype: str, chosen: Step | float, other: Step | float) -> Step:
    """By the node's first input. At least one of the two is a tensor of that dtype."""
    if dtype == "bool":
        raise Refusal("it chooses among bools")
    tensor = chosen if isinstance(chosen, Step) else cast(Step, other)
    truth = op.cast(op.cast(op.x, "bool"), "uint8")

    def kept(x: Step | float, mask: Step) -> Step:
        if not isinstance(x, Step):
            zeros = op.step(Calculate("keep_if", literal=True), tensor, op.step(Fill(0.0)))
            x = combine(op, "add", dtype, zeros, x)
        return op.step(Calculate("keep_if", literal=True, strict=op.node.op == "where"), x, mask)

    falsehood = combine(op, "equal", "uint8", truth, 0)
    return combine(op, "add", dtype, kept(chosen, truth), kept(other, falsehood))


def _signed_dtype(op: Lowering) -> str:
    if (dtype := result_dtype(op)) == "bool":
        raise Refusal("its input is bool")
    return dtype


@exact(
    "negative",
    "abs",
    "square",
    "relu",
    "_npi_negative",
    "_npi_absolute",
    "_npi_square",
    "_npx_relu",
)
def of_one_number(op: Lowering) -> Step:
    name, dtype = op.node.op.rpartition("_")[2].replace("absolute", "abs"), _signed_dtype(op)
    if dtype == "float32":
        return op.apply(
            op.x, {"negative": FusedOp("mul", -1.0), "relu": RELU}.get(name, FusedOp(name))
        )
    if name == "abs" and dtype != "uint8":
        return op.step(Calculate("abs"), op.x)
    forms: dict[str, Any] = {"negative": ("rsub", 0), "square": ("mul", op.x)}
    fn, y = forms.get(name, ("max", 0))
    return combine(op, fn, dtype, op.x, y)


@exact("clip")
def clip(op: Lowering) -> Step:
    low, high, dtype = op.number("a_min"), op.number("a_max"), _signed_dtype(op)
    if not low <= high:
        raise Refusal("a_min is above a_max")
    if dtype == "float32":
        return op.apply(op.x, FusedOp("clip", low, high))
    y, limits = op.x, np.iinfo(dtype)
    for fn, bound in (("max", low), ("min", high)):
        if math.isfinite(bound):
            if not limits.min <= bound <= limits.max:
                raise Refusal(f"its bound {bound} lies outside {dtype}")
            y = combine(op, fn, dtype, y, bound)
    return y


@exact("add_n")
def add_n(op: Lowering) -> Step:
    dtype = _signed_dtype(op)
    return functools.reduce(lambda x, y: combine(op, "add", dtype, x, y), op.inputs)


@operator(*_OF_FLOATS)
def of_floats(op: Lowering) -> Step:
    """Halves round as in MXNet: away from zero, down (`rint`), or to even (`around`, without
    `decimals`)."""
    op.choice("decimals", (0,), 0)
    return op.step(Calculate(_OF_FLOATS[op.node.op]), op.x)
