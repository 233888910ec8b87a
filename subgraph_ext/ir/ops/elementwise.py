"""Activations, casts and masks."""

from __future__ import annotations

from ...backend import Refusal
from ..kinds import DTYPES, INFER, Fill, LengthMask
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import RELU, FusedOp, Step
from .arithmetic import choose_integers, exact

_NEGATE = FusedOp("mul", -1.0)
_PLAIN = (
    "exp",
    "log",
    "sqrt",
    "cbrt",
    "sign",
    "floor",
    "ceil",
    "trunc",
    "sin",
    "cos",
    "tanh",
)
_ACTIVATIONS = {
    "relu": [RELU],
    "sigmoid": [FusedOp("sigmoid")],
    "tanh": [FusedOp("tanh")],
    "softrelu": [FusedOp("softplus")],
    "softsign": [FusedOp("softsign")],
    "mish": [FusedOp("mish")],
    "log_sigmoid": [_NEGATE, FusedOp("softplus"), _NEGATE],
}
_UNARY = {
    **{prefix + name: [FusedOp(name)] for name in _PLAIN for prefix in ("", "_npi_")},
    "fix": [FusedOp("trunc")],
    "_npi_fix": [FusedOp("trunc")],
    **{name: chain for name, chain in _ACTIVATIONS.items() if name not in ("softrelu", "relu")},
    "_npx_sigmoid": [FusedOp("sigmoid")],
    "erf": [FusedOp("erf")],
    "rsqrt": [FusedOp("sqrt"), FusedOp("rdiv", 1.0)],
    "reciprocal": [FusedOp("rdiv", 1.0)],
    "_npi_reciprocal": [FusedOp("rdiv", 1.0)],
}


@operator(*_UNARY)
def unary(op: Lowering) -> Step:
    return op.apply(op.x, *_UNARY[op.node.op])


@operator("Activation")
def activation(op: Lowering) -> Step:
    """Every kind."""
    return op.apply(op.x, *_ACTIVATIONS[op.choice("act_type", tuple(_ACTIVATIONS))])


@operator("LeakyReLU")
def leaky_relu(op: Lowering) -> Step:
    """Every kind; PReLU with one slope or one for each channel."""
    slope = op.number("slope", 0.25)
    mean_slope = (op.number("lower_bound", 0.125) + op.number("upper_bound", 0.334)) / 2
    data, slopes = op.node.inputs[0].shape, op.node.inputs[-1].shape
    kinds = {
        "leaky": [FusedOp("prelu", slope)],
        "rrelu": [FusedOp("prelu", mean_slope)],
        "prelu": [
            FusedOp("prelu", operand=op.inputs[-1], axis=1, strict=slopes not in (None, (1,)))
        ],
        "elu": [FusedOp("elu", slope)],
        "selu": [FusedOp("elu", 1.6732632423543772), FusedOp("mul", 1.0507009873554805)],
        "gelu": [FusedOp("gelu")],
    }
    kind = op.choice("act_type", tuple(kinds), "leaky")
    if kind == "prelu" and (len(data or (0, 0)) < 2 or len(slopes or (0,)) != 1):
        raise Refusal("its slopes are not one for each channel")
    return op.apply(op.x, *kinds[kind])


@operator("hard_sigmoid")
def hard_sigmoid(op: Lowering) -> Step:
    scale, shift = FusedOp("mul", op.number("alpha", 0.2)), FusedOp("add", op.number("beta", 0.5))
    return op.apply(op.x, scale, shift, FusedOp("clip", 0.0, 1.0))


@operator("_copy", "_np_copy", "_npi_copy", "BlockGrad", dtypes=FLOAT32_OR_INTEGER, moves=True)
def identity(op: Lowering) -> Step:
    """Removed."""
    return op.x


@operator(
    "make_loss",
    "MakeLoss",
    "LinearRegressionOutput",
    "MAERegressionOutput",
    "LogisticRegressionOutput",
)
def loss(op: Lowering) -> Step:
    """Removed, but for the sigmoid of LogisticRegressionOutput."""
    op.ignore("grad_scale", "valid_thresh", "normalization")
    return op.apply(op.x, FusedOp("sigmoid")) if op.node.op.startswith("Logistic") else op.x


@operator("Cast", dtypes=DTYPES)
def cast(op: Lowering) -> Step:
    """Not bfloat16. Fractions are cut off, and integers wrap round."""
    return op.cast(op.x, op.choice("dtype", DTYPES))


@operator("amp_cast", "amp_multicast", dtypes=DTYPES)
def amp_cast(op: Lowering) -> list[Step]:
    """Not bfloat16. Removed where no dtype changes."""
    op.ignore("dtype", "num_outputs", "cast_narrow")
    given = [ref.dtype for ref in op.node.inputs]
    if None in given:
        raise Refusal("the dtype of an input is not known")
    wanted = [op.node.specs[i].dtype if i in op.node.specs else own for i, own in enumerate(given)]
    return [x if to == own else op.cast(x, to) for x, own, to in zip(op.inputs, given, wanted)]


def _chosen_dtype(op: Lowering) -> str:
    dtypes = {ref.dtype for ref in op.node.inputs[1:] if ref.dtype}
    if len(dtypes) > 1:
        raise Refusal("its inputs differ in dtype")
    return dtypes.pop() if dtypes else "float32"


@exact("where", "_npi_where", integer_inputs=(0,))
def where(op: Lowering) -> Step:
    """Not among bools, nor among whole rows of integers."""
    # The classic operator's condition has the same shape, or selects whole rows.
    axis = 0 if op.node.op == "where" else None
    if (dtype := _chosen_dtype(op)) != "float32":
        mask, data = (ref.shape for ref in op.node.inputs[:2])
        if axis == 0 and (mask is None or data is None or len(mask) != len(data)):
            raise Refusal("it may choose whole rows of integers")
        return choose_integers(op, dtype, *op.inputs[1:])
    condition, chosen, other = op.cast(op.x), *op.inputs[1:]

    def fill(x: Step, fn: str, value: float) -> Step:
        return op.apply(x, FusedOp(fn, b=value, operand=condition, axis=axis, strict=axis == 0))

    for x, filler, fn in ((chosen, other, "fill_unless"), (other, chosen, "fill_if")):
        if filler.is_a(Fill) and (axis == 0 or filler.inputs == [x]):
            return fill(x, fn, filler.attrs.value)
    return op.apply(
        fill(chosen, "fill_unless", 0.0),
        FusedOp("add", operand=fill(other, "fill_if", 0.0), strict=axis == 0),
    )


@exact("_npi_where_lscalar", "_npi_where_rscalar", integer_inputs=(0,))
def where_scalar(op: Lowering) -> Step:
    x, number, is_first = op.inputs[1], op.number("scalar", 0.0), op.node.op.endswith("lscalar")
    if (dtype := _chosen_dtype(op)) != "float32":
        return choose_integers(op, dtype, *((number, x) if is_first else (x, number)))
    fn = "fill_if" if is_first else "fill_unless"
    return op.apply(x, FusedOp(fn, b=number, operand=op.cast(op.x)))


@operator("_npi_where_scalar2", integer_inputs=(0,))
def where_scalars(op: Lowering) -> Step:
    others = op.step(Fill(op.number("y", 0.0)), op.x)
    return op.apply(others, FusedOp("fill_if", b=op.number("x", 0.0), operand=op.cast(op.x)))


@operator("SequenceMask", integer_inputs=(1,))
def sequence_mask(op: Lowering) -> Step:
    axis, value = int(op.choice("axis", (0, 1), 0)), op.number("value", 0.0)
    if not op.flag("use_sequence_length"):
        return op.x
    lengths = op.reshape(op.inputs[1], *((INFER, 1) if axis else (1, INFER)))
    kept = op.step(LengthMask(axis), lengths, op.x)
    return op.apply(op.x, FusedOp("fill_unless", b=value, operand=kept, axis=0, strict=True))
