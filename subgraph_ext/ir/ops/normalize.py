"""Normalisations and the softmax family."""

from __future__ import annotations

from ...backend import Refusal
from ..kinds import (
    INFER,
    KEEP,
    ExpandDims,
    LengthMask,
    Lrn,
    Map,
    Reduce,
    ReshapeLike,
    Softmax,
    Standardize,
)
from ..lowering import Lowering, operator
from ..steps import INFINITY, FusedOp, Step
from ..terms import Term


def _scale_and_shift(op: Lowering, x: Step, scale: Step, shift: Step, axis: int) -> Step:
    return op.apply(
        x,
        FusedOp("mul", operand=scale, axis=axis, strict=True),
        FusedOp("add", operand=shift, axis=axis),
    )


def _no_statistics(op: Lowering) -> None:
    if op.flag("output_mean_var"):
        raise Refusal("it also outputs its statistics")


@operator("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", heavy=True)
def batch_norm(op: Lowering) -> Step:
    """Any axis; folded into the layer before it. No `output_mean_var`."""
    _no_statistics(op)
    op.ignore("use_global_stats", "min_calib_range", "max_calib_range", "ndev", "key")
    x, gamma, beta, mean, variance = op.inputs
    numerator = (
        FusedOp("rdiv", 1.0) if op.flag("fix_gamma", True) else FusedOp("rdiv", operand=gamma)
    )
    scale = op.step(
        Map(), variance, post=[FusedOp("add", op.number("eps", 1e-3)), FusedOp("sqrt"), numerator]
    )
    axis = op.integer("axis", 1)
    # Scaling first would magnify the rounding of an input that lies far from zero.
    centred = op.apply(x, FusedOp("sub", operand=mean, axis=axis, strict=True))
    return _scale_and_shift(op, centred, scale, beta, axis)


@operator("LayerNorm", heavy=True)
def layer_norm(op: Lowering) -> Step:
    """Any axis. No `output_mean_var`."""
    _no_statistics(op)
    axis = op.integer("axis", -1)
    y = op.step(Standardize(axis, op.number("eps", 1e-5)), op.x)
    return _scale_and_shift(op, y, op.inputs[1], op.inputs[2], axis)


@operator("GroupNorm", heavy=True)
def group_norm(op: Lowering) -> Step:
    """A scale for each group (1.9) or each channel (2.0). No `output_mean_var`."""
    _no_statistics(op)
    groups, scales = op.integer("num_groups", 1), op.node.inputs[1].shape
    if scales is None or groups < 1:
        raise Refusal("its groups or the shape of its scale are not known")
    y = op.step(Standardize(-1, op.number("eps", 1e-5)), op.reshape(op.x, KEEP, groups, INFER))
    if scales == (groups,):
        return op.step(ReshapeLike(), _scale_and_shift(op, y, op.inputs[1], op.inputs[2], 1), op.x)
    return _scale_and_shift(op, op.step(ReshapeLike(), y, op.x), op.inputs[1], op.inputs[2], 1)


@operator("InstanceNorm", heavy=True)
def instance_norm(op: Lowering) -> Step:
    y = op.step(Standardize(-1, op.number("eps", 1e-3)), op.reshape(op.x, KEEP, KEEP, INFER))
    return op.step(ReshapeLike(), _scale_and_shift(op, y, op.inputs[1], op.inputs[2], 1), op.x)


@operator("L2Normalization")
def l2_normalization(op: Lowering) -> Term:
    """Every mode."""
    modes = {"instance": ((0,), True), "channel": ((1,), False), "spatial": ((0, 1), True)}
    (x,), (axes, exclude) = op.terms, modes[op.choice("mode", tuple(modes), "instance")]
    total = x.then("square").via(Reduce("sum", axes, exclude, keepdims=True))
    return x / (total + op.number("eps", 1e-10)).then("sqrt")


@operator("LRN", heavy=True)
def local_response_norm(op: Lowering) -> Step:
    lrn = Lrn(
        axis=1,
        size=op.integer("nsize"),
        alpha=op.number("alpha", 1e-4),
        beta=op.number("beta", 0.75),
        bias=op.number("knorm", 2.0),
    )
    return op.step(lrn, op.x)


@operator(
    "softmax", "log_softmax", "softmin", "masked_softmax", "masked_log_softmax", integer_inputs=(1,)
)
def softmax(op: Lowering) -> Step:
    """Any axis, with temperature, lengths or a mask."""
    axis, logarithm = op.integer("axis", -1), "log" in op.node.op
    op.choice("dtype", (None, "float32"), None)
    op.ignore("normalize")
    temperature = op.number("temperature", 1.0) * (-1 if op.node.op == "softmin" else 1)
    if not 1e-30 < abs(temperature) < 1e30:
        raise Refusal("its temperature is too near zero or infinity")
    x = op.x if temperature > 0 else op.apply(op.x, FusedOp("mul", -1.0))
    kind = Softmax(axis, logarithm, None if abs(temperature) == 1 else abs(temperature))
    uses_length = op.flag("use_length")
    if len(op.inputs) == 1:
        return op.step(kind, x)
    if uses_length:
        kept = op.step(LengthMask(axis), op.step(ExpandDims(axis), op.inputs[1]), op.x)
    else:
        kept = op.cast(op.inputs[1])
    y = op.step(
        kind, op.apply(x, FusedOp("fill_unless", b=-INFINITY, operand=kept, strict=uses_length))
    )
    return op.apply(
        y,
        FusedOp("fill_unless", b=-INFINITY if logarithm and not uses_length else 0.0, operand=kept),
    )


@operator("SoftmaxOutput", "SoftmaxActivation")
def softmax_output(op: Lowering) -> Step:
    """As at inference. Above two axes, SoftmaxOutput needs `multi_output` or `preserve_shape`."""
    op.ignore(
        "grad_scale", "ignore_label", "use_ignore", "normalization", "out_grad", "smooth_alpha"
    )
    by_channel = op.flag("multi_output") | (
        op.choice("mode", ("instance", "channel"), "instance") == "channel"
    )
    data = op.node.inputs[0]
    flattened = data.node.op in ("Flatten", "FullyConnected") and data.node.attr("flatten", True)
    is_matrix = flattened or len(data.shape or ()) == 2
    if not (op.flag("preserve_shape") or by_channel or is_matrix or op.node.op != "SoftmaxOutput"):
        raise Refusal("its input may not be a matrix, and MXNet's kernels then differ on the axis")
    return op.step(Softmax(1 if by_channel else -1), op.x)
