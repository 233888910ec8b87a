"""Convolutions, dense layers and products."""

from __future__ import annotations

import functools
from typing import Any

from ...ir import kinds
from .. import qdq
from ..tensors import Tensor
from ..writer import Writer, form
from .functions import at_least_a_vector, softmax


def _layer(g: Writer, linear: Any, bias: Any, scale: Any, inner_axes: int) -> Tensor:
    """`linear` takes a bias or None. A plan's scale and bias may have one entry for all channels."""
    if g.step.folded:
        return g.chain(linear(None), g.step.folded)
    if scale is None and (bias is None or bias.shape != (1,)):
        return linear(bias)
    y = linear(None)
    if scale is not None:
        y = y * scale.unsqueeze(*range(1, inner_axes + 1))
    return y if bias is None else y + bias.unsqueeze(*range(1, inner_axes + 1))


def _quantized(g: Writer, x: Tensor, weight: Tensor, bias: Any) -> tuple[Tensor, Tensor]:
    """The input and the weight, dequantized if MXNet runs the layer on integers."""
    if g.label not in g.quantized_layers:
        return x, weight
    if not (rounded := qdq.as_dequantized(g, x)):
        g.unrounded_layers.append(g.label)
        return x, weight
    return rounded, qdq.quantized_weight(g, rounded, weight, bias)


def window_of(kind: kinds.Windowed) -> dict[str, Any]:
    window = {"kernel_shape": kind.kernel, "strides": kind.stride, "dilations": kind.dilation}
    return {**window, "group": kind.groups}


@form(kinds.Conv)
def conv(
    g: Writer, kind: kinds.Conv, x: Tensor, weight: Tensor, bias: Any = None, scale: Any = None
) -> Tensor:
    x, weight = _quantized(g, x, weight, bias)
    pads = kind.pad_begin + kind.pad_end
    linear = functools.partial(g.Conv, x, weight, pads=pads, **window_of(kind))
    return _layer(g, linear, bias, scale, len(kind.kernel))


def _crop_to_target(g: Writer, kind: kinds.Deconv, x: Tensor, y: Tensor) -> Tensor:
    """MXNet keeps the given padding at the front where that gives the target, and else crops evenly."""
    keeps_pad = g.constant([1], "int64")
    for axis, (target, pad) in enumerate(zip(kind.target, kind.pad_begin)):
        room = target + 2 * pad - (kind.kernel[axis] - 1) * kind.dilation[axis] - 1
        fits = g.Equal(g.vector([x.size(axis + 2)]), int(room / kind.stride[axis]) + 1)
        keeps_pad = keeps_pad * fits.cast("int64")
    for axis, (target, pad) in enumerate(zip(kind.target, kind.pad_begin), 2):
        begin = keeps_pad * pad + (1 - keeps_pad) * ((y.size(axis) - target + 1) // 2)
        # With the given padding, the target may end in pixels that no input reaches.
        y = g.Pad(y, [0] * (y.rank + axis) + [pad] + [0] * (y.rank - 1 - axis))
        y = y.slice(axis, begin, begin + target)
    y.shape = (*y.dims[:2], *kind.target)
    return y


@form(kinds.Deconv)
def deconv(
    g: Writer, kind: kinds.Deconv, x: Tensor, weight: Tensor, bias: Any = None, scale: Any = None
) -> Tensor:
    def linear(own: Tensor | None) -> Tensor:
        if kind.target:
            y = _crop_to_target(g, kind, x, g.ConvTranspose(x, weight, **window_of(kind)))
            return y if own is None else y + own.unsqueeze(*range(1, y.rank - 1))
        pads = kind.pad_begin + tuple(max(each, 0) for each in kind.pad_end)
        added = tuple(max(-each, 0) for each in kind.pad_end)
        return g.ConvTranspose(x, weight, own, pads=pads, output_padding=added, **window_of(kind))

    return _layer(g, linear, bias, scale, len(kind.kernel))


@form(kinds.Dense)
def dense(
    g: Writer, kind: kinds.Dense, x: Tensor, weight: Tensor, bias: Any = None, scale: Any = None
) -> Tensor:
    x, weight = _quantized(g, x, weight, bias)

    def linear(own: Tensor | None) -> Tensor:
        if x.shape is not None and x.rank == 2:
            return g.Gemm(x, weight, own, transB=1)
        y = x @ weight.transpose(1, 0)
        return y if own is None else y + own

    return _layer(g, linear, bias, scale, 0)


@form(kinds.Excite)
def excite(g: Writer, kind: kinds.Excite, x: Tensor, *weights: Any) -> Tensor:
    def layer(rows: Tensor, weight: Tensor, bias: Any = None, scale: Any = None) -> Tensor:
        y = g.Gemm(rows, weight.reshape(weight.size(0), -1), transB=1)
        y = y if scale is None else y * scale
        return y if bias is None else y + bias

    means = g.ReduceMean(x, axes=tuple(range(2, x.rank)), keepdims=0) if x.rank > 2 else x
    hidden = g.chain(layer(means, *weights[:3]), g.step.inner)
    return layer(hidden, *weights[3:]).unsqueeze(*range(2, kind.rank))


@form(kinds.Matmul, kinds.SparseDot)
def matmul(g: Writer, kind: kinds.Kind, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@form(kinds.LikeProduct)
def like_product(g: Writer, kind: kinds.LikeProduct, a: Tensor, b: Tensor) -> Tensor:
    return g.full([*a.sizes[:-1], 1], 0).expand(*b.sizes[:-2], 1, b.size(-1))


@form(kinds.Dot)
def dot(g: Writer, kind: kinds.Dot, a: Tensor, b: Tensor) -> Tensor:
    """Joins the last axis of `a` to the first of `b`. Transposing one takes its other end."""
    a = a.transpose(*range(1, a.rank), 0) if kind.transpose_a else a
    b = b.transpose(b.rank - 1, *range(b.rank - 1)) if kind.transpose_b else b
    if b.rank <= 2:
        return at_least_a_vector(a @ b)
    return (a @ b.reshape(b.size(0), -1)).reshape(*a.sizes[:-1], *b.sizes[1:])


@form(kinds.Attention)
def attention(
    g: Writer, kind: kinds.Attention, queries: Tensor, keys: Tensor, values: Tensor
) -> Tensor:
    scores = g.chain(queries @ keys, g.step.inner)
    weights = softmax(g, kinds.Softmax(-1, temperature=kind.temperature), scores)
    return g.chain(weights, g.step.middle) @ values
