"""MXNet's operators in ONNX's opset 17. One function both decides support and converts."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..backend import Refusal
from .writing import Writer

Convert = Callable[[Writer], str]
OPERATORS: dict[str, Convert] = {}

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_CHANNELS_FIRST = (None, "NCW", "NCHW", "NCDHW")
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softsign": "Softsign"}
_FUNCTIONS = {"abs": "Abs", "exp": "Exp", "log": "Log", "negative": "Neg", "sqrt": "Sqrt"}
_UNARY = {
    **_ACTIVATIONS,
    **_FUNCTIONS,
    **{f"_npi_{name}": op for name, op in _FUNCTIONS.items() if name != "abs"},
    "_npi_absolute": "Abs",
    "_npi_tanh": "Tanh",
    "_npx_relu": "Relu",
    "_npx_sigmoid": "Sigmoid",
    "erf": "Erf",
    "Flatten": "Flatten",
    **dict.fromkeys(("_copy", "_npi_copy", "BlockGrad"), "Identity"),
}
_BINARY = {
    name: op
    for op, short, numpy in (
        ("Add", "add", "add"),
        ("Sub", "sub", "subtract"),
        ("Mul", "mul", "multiply"),
        ("Div", "div", "true_divide"),
    )
    for name in (f"elemwise_{short}", f"broadcast_{short}", f"_npi_{numpy}")
}
# The operator, and whether the number comes first.
_WITH_SCALAR = {
    f"{prefix}{name}_scalar": form
    for form, classic, numpy in (
        (("Add", False), "plus", "add"),
        (("Sub", False), "minus", "subtract"),
        (("Sub", True), "rminus", "rsubtract"),
        (("Mul", False), "mul", "multiply"),
        (("Div", False), "div", "true_divide"),
        (("Div", True), "rdiv", "rtrue_divide"),
    )
    for prefix, name in (("_", classic), ("_npi_", numpy))
}


def _operator(*names: str) -> Callable[[Convert], None]:
    return lambda convert: OPERATORS.update(dict.fromkeys(names, convert))


def _function(op: Writer, kind: str) -> str:
    if kind != "Sigmoid":
        return op.add(kind, op.x)
    # ONNX Runtime's own is off by up to 1e-7, which is all of a small probability.
    return op.add("Reciprocal", op.add("Add", op.add("Exp", op.add("Neg", op.x)), op.constant(1)))


@_operator(*_UNARY)
def _unary(op: Writer) -> str:
    return _function(op, _UNARY[op.node.op])


@_operator(*_BINARY)
def _binary(op: Writer) -> str:
    return op.add(_BINARY[op.node.op], *op.inputs)


@_operator(*_WITH_SCALAR)
def _with_scalar(op: Writer) -> str:
    op.ignore("is_int")
    kind, is_first = _WITH_SCALAR[op.node.op]
    number = op.constant(op["scalar"])
    return op.add(kind, *((number, op.x) if is_first else (op.x, number)))


@_operator("add_n")
def _sum(op: Writer) -> str:
    return op.add("Sum", *op.inputs)


@_operator("Activation")
def _activation(op: Writer) -> str:
    return _function(op, _ACTIVATIONS[op.choice("act_type", _ACTIVATIONS)])


@_operator("LeakyReLU")
def _leaky_relu(op: Writer) -> str:
    op.ignore("lower_bound", "upper_bound")
    kind, slope = op.choice("act_type", ("leaky", "elu", "selu", "gelu")), op["slope"]
    if kind == "gelu":
        curve = op.add("Erf", op.add("Div", op.x, op.constant(math.sqrt(2))))
        doubled = op.add("Mul", op.x, op.add("Add", curve, op.constant(1)))
        return op.add("Mul", doubled, op.constant(0.5))
    if kind == "leaky":
        return op.add("LeakyRelu", op.x, alpha=slope)
    if kind == "selu":
        return op.add("Mul", _elu(op, _SELU_ALPHA), op.constant(_SELU_SCALE))
    return _elu(op, slope)


def _elu(op: Writer, alpha: float) -> str:
    """ONNX Runtime's exp(x) - 1 loses the digits of a small x. It equals 2t / (1 - t), where t is
    tanh(x / 2)."""
    t = op.add("Tanh", op.add("Mul", op.add("Min", op.x, op.constant(0)), op.constant(0.5)))
    curve = op.add("Div", t, op.add("Sub", op.constant(1), t))
    return op.add("Add", op.add("Relu", op.x), op.add("Mul", curve, op.constant(2 * alpha)))


@_operator("clip")
def _clip(op: Writer) -> str:
    if not op["a_min"] <= op["a_max"]:
        raise Refusal("its bounds are not in order")
    return op.add("Clip", op.x, op.constant(op["a_min"]), op.constant(op["a_max"]))


@_operator("Dropout")
def _dropout(op: Writer) -> str:
    op.ignore("p", "axes")
    op.choice("mode", ("training",))
    return op.add("Identity", op.x)


@_operator("Convolution")
def _convolution(op: Writer) -> str:
    op.ignore("num_filter", "no_bias")  # the inputs tell both
    op.choice("layout", _CHANNELS_FIRST)
    window = {"kernel_shape": op["kernel"], "strides": op["stride"], "dilations": op["dilate"]}
    return op.add("Conv", *op.inputs, **window, pads=op["pad"] * 2, group=op["num_group"])


@_operator("FullyConnected")
def _fully_connected(op: Writer) -> str:
    op.ignore("num_hidden", "no_bias")
    x, weight, *bias = op.inputs
    bias = [op.reshape(each, [-1]) for each in bias]  # MXNet also takes a column
    if op["flatten"]:
        return op.add("Gemm", op.add("Flatten", x), weight, *bias, transB=1)
    product = op.add("MatMul", x, op.add("Transpose", weight))
    return op.add("Add", product, *bias) if bias else product


@_operator("BatchNorm")
def _batch_norm(op: Writer) -> str:
    op.ignore("use_global_stats", "min_calib_range", "max_calib_range")
    op.choice("output_mean_var", (False,))
    op.choice("axis", (1,))
    x, gamma, *others = op.inputs
    if op["fix_gamma"]:
        gamma = op.add("ConstantOfShape", op.add("Shape", gamma), value=np.ones(1, np.float32))
    return op.add("BatchNormalization", x, gamma, *others, epsilon=op["eps"])


@_operator("LayerNorm")
def _layer_norm(op: Writer) -> str:
    op.choice("output_mean_var", (False,))
    op.choice("axis", (-1,))
    return op.add("LayerNormalization", *op.inputs, epsilon=op["eps"])


@_operator("Pooling")
def _pooling(op: Writer) -> str:
    op.ignore("p_value", "count_include_pad")
    op.choice("layout", _CHANNELS_FIRST)
    if "output_size" in op.node.attrs:
        op.choice("output_size", (None,))
    is_max = op.choice("pool_type", ("max", "avg")) == "max"
    if op["global_pool"]:
        op.ignore("kernel", "stride", "pad", "pooling_convention")
        return op.add("GlobalMaxPool" if is_max else "GlobalAveragePool", op.x)
    kernel, stride, pad = op["kernel"], op["stride"], op["pad"]
    rounds_up = op.choice("pooling_convention", ("valid", "full")) == "full" and max(stride) > 1
    if any(p + (s if rounds_up else 1) > k for k, s, p in zip(kernel, stride, pad)):
        raise Refusal("some of its windows can lie wholly in the padding")
    window = {"kernel_shape": kernel, "strides": stride, "pads": pad * 2, "ceil_mode": rounds_up}
    if is_max:
        return op.add("MaxPool", op.x, **window)
    counts_padding = any(pad) and op["count_include_pad"] is not False
    if counts_padding and rounds_up:
        raise Refusal("runtimes differ on the size of a window that ends beyond its padding")
    return op.add("AveragePool", op.x, **window, count_include_pad=counts_padding)


@_operator("softmax", "log_softmax")
def _softmax(op: Writer) -> str:
    op.choice("use_length", (None, False))
    op.choice("dtype", (None, "float32"))
    x = op.x if op["temperature"] is None else op.add("Div", op.x, op.constant(op["temperature"]))
    return op.add("Softmax" if op.node.op == "softmax" else "LogSoftmax", x, axis=op["axis"])


@_operator("Concat")
def _concat(op: Writer) -> str:
    if op["dim"] is None:
        raise Refusal("it flattens its inputs")
    return op.add("Concat", *op.inputs, axis=op["dim"])


@_operator("Reshape")
def _reshape(op: Writer) -> str:
    op.choice("reverse", (False,))
    if not op["shape"] or min(op["shape"]) < -1:
        raise Refusal("its shape has codes that ONNX lacks")
    return op.reshape(op.x, op["shape"])


@_operator("transpose", "_np_transpose", "_npi_transpose")
def _transpose(op: Writer) -> str:
    if not (axes := op["axes"]):
        return op.add("Transpose", op.x)
    return op.add("Transpose", op.x, perm=[axis % len(axes) for axis in axes])


@_operator("expand_dims")
def _expand_dims(op: Writer) -> str:
    return op.add("Unsqueeze", op.x, op.constant([op["axis"]], np.int64))
