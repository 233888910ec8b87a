"""Pooling, reductions and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...backend import Refusal
from ..kinds import Concat, Deconv, Pool, Reduce, ReduceIntegers, Repeat, Resize
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import FusedOp, Step
from .arithmetic import inputs_as, result_dtype
from .layers import channels_first, channels_last, is_channels_last, per_axis

_POWERS = {
    1: ((), ()),
    2: ([FusedOp("square")], [FusedOp("sqrt")]),
    3: ([FusedOp("pow", 3)], [FusedOp("cbrt")]),
}


def reduce(op: Lowering, x: Step, kind: Any, axes: Sequence[int], exclude: bool = False) -> Step:
    return op.step(Reduce(kind, tuple(axes), exclude, keepdims=True), x)


@operator("Pooling", heavy=True)
def pooling(op: Lowering) -> Step:
    """max, avg, sum and lp; 1-D to 3-D; every convention; global; channels first or last."""
    kind: Any = op.choice("pool_type", ("max", "avg", "sum", "lp"), "max")
    before, after = _POWERS[op.choice("p_value", (1, 2, 3)) if kind == "lp" else 1]
    op.ignore("p_value")
    op.choice("output_size", (None,), None)
    kind = "sum" if kind == "lp" else kind
    convention = op.choice("pooling_convention", ("valid", "full", "same"), "valid")
    count_padding, last = op.flag("count_include_pad", True), is_channels_last(op)
    x = op.apply(op.x, *before)
    if op.flag("global_pool"):
        op.ignore("kernel", "stride", "pad")
        y = reduce(op, x, "mean" if kind == "avg" else kind, (0, -1 if last else 1), exclude=True)
        return op.apply(y, *after)
    kernel = op.integers("kernel")
    axes = len(kernel)
    stride = per_axis(op, "stride", axes, 1)
    # With "same", MXNet demands three zeros, however many axes there are.
    pad = (
        op.integers("pad", (0,))[:1] * axes
        if convention == "same"
        else per_axis(op, "pad", axes, 0)
    )
    if not 1 <= axes <= 3 or any(p >= k for p, k in zip(pad, kernel)):
        raise Refusal("some of its windows lie wholly in the padding")
    if (
        kind == "avg"
        and convention == "full"
        and any(s + p > k for s, p, k in zip(stride, pad, kernel))
    ):
        raise Refusal("its last window can be empty, and MXNet's average of that is not defined")
    pool = Pool(
        kind=kind,
        kernel=kernel,
        stride=stride,
        pad=pad,
        convention=convention,
        count_padding=count_padding,
    )
    y = op.step(pool, channels_first(op, x, axes) if last else x)
    return op.apply(channels_last(op, y, axes) if last else y, *after)


@operator("_contrib_AdaptiveAvgPooling2D", heavy=True)
def adaptive_pooling(op: Lowering) -> Step:
    # 2.0 shares Pooling's attributes, and uses none of them.
    op.ignore("kernel", "pool_type", "global_pool", "pooling_convention", "stride", "pad")
    op.ignore("p_value", "count_include_pad", "layout")
    size = (op.integers("output_size", (1,)) * 2)[:2]
    if size == (1, 1):
        return reduce(op, op.x, "mean", (0, 1), exclude=True)
    return op.step(Pool("avg", size), op.x)


@operator(
    "sum",
    "mean",
    "max",
    "min",
    "_np_sum",
    "_np_max",
    "_np_min",
    "_npi_sum",
    "_npi_mean",
    "_npi_max",
    "_npi_min",
    dtypes=FLOAT32_OR_INTEGER,
)
def reduction(op: Lowering) -> Step:
    """No `initial`, and no mean of integers."""
    numpy_style, dtype = op.node.op.startswith("_np"), result_dtype(op)
    kind: Any = op.node.op.rpartition("_")[2]
    given = op.node.inputs[0].dtype or "float32"
    if dtype == "bool" or given not in (dtype, "bool") or (given != "float32" and kind == "mean"):
        raise Refusal(f"it takes the {kind} of {given} as {dtype}")
    (x,) = inputs_as(op, dtype)
    if numpy_style:
        op.choice("dtype", (None, dtype), None)
        op.choice("initial", (None,), None)
        if op.get("axis", None) == ():
            return x
    axes, exclude = op.integers("axis", ()), op.flag("exclude")
    reducer = Reduce if dtype == "float32" else ReduceIntegers
    return op.step(reducer(kind, axes, exclude or not axes, op.flag("keepdims"), numpy_style), x)


@operator("UpSampling")
def upsampling(op: Lowering) -> Step:
    """nearest, with any number of inputs, and bilinear."""
    scale, channels = op.integer("scale"), op.integer("num_filter", 0)
    mode = op.choice("multi_input_mode", ("concat", "sum"), "concat")
    if op.choice("sample_type", ("nearest", "bilinear")) == "bilinear":
        pad = (scale // 2,) * 2
        deconv = Deconv(
            channels=channels,
            groups=channels,
            stride=(scale,) * 2,
            kernel=(2 * scale - scale % 2,) * 2,
            dilation=(1, 1),
            pad_begin=pad,
            pad_end=pad,
        )
        return op.step(deconv, *op.inputs, None, None)
    first = op.step(Repeat((2, 3), scale), op.x)
    others = [op.step(Repeat((2, 3)), x, first) for x in op.inputs[1:]]
    if mode == "concat" and others:
        return op.step(Concat(1), first, *others)
    return op.apply(first, *(FusedOp("add", operand=other, strict=True) for other in others))


@operator("_contrib_BilinearResize2D")
def bilinear_resize(op: Lowering) -> Step:
    """Every mode."""
    modes = ("size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up")
    scale_height, scale_width = op.number("scale_height", None), op.number("scale_width", None)
    if scale_height is not None and scale_width is None:
        raise Refusal("it has scale_height without scale_width")
    resize = Resize(
        mode=op.choice("mode", modes, "size"),
        height=op.integer("height", 1),
        width=op.integer("width", 1),
        scale_height=scale_height,
        scale_width=None if scale_height is None else scale_width,
        align_corners=op.flag("align_corners", True),
    )
    return op.step(resize, *op.inputs)
