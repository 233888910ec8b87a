"""Ways to put an operator with random attributes on top of a tensor.

A recipe takes the builder, a symbol and its shape. It may fail or give None where the shape does
not suit it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx

from .builder import Builder, left_to_mxnet

Shape = tuple[int, ...]
RECIPES: dict[str, Callable[[Builder, Any, Shape], Any]] = {}
CHANNELS = (1, 2, 3, 4, 8, 16, 17, 24, 32, 70)
INTEGERS = ("int32", "int64", "int8", "uint8")
sym = mx.sym


def recipe(function: Any) -> Any:
    RECIPES[function.__name__] = function
    return function


def recipe_for(*ranks: int) -> Callable[[Any], Any]:
    """A recipe for tensors of these ranks alone."""

    def register(function: Any) -> Any:
        RECIPES[function.__name__] = lambda b, x, shape: (
            function(b, x, shape) if len(shape) in ranks else None
        )
        return function

    return register


def _each(b: Builder, count: int, *choices: Any) -> tuple[Any, ...]:
    return tuple(b.pick(*choices) for _ in range(count))


def _axis(b: Builder, shape: Shape) -> int:
    return b.between(-len(shape), len(shape) - 1)


def _partner(b: Builder, shape: Sequence[int]) -> Any:
    """An earlier tensor, an input or a weight of that shape."""
    earlier = [each for each, own in b.tensors if own == tuple(shape)]
    if earlier and b.between(0, 3):
        return b.pick(*earlier)
    return b.pick(b.input, b.weight)(shape)


def _positive(x: Any) -> Any:
    return sym.abs(x) + 0.5


@recipe
def convolution(b: Builder, x: Any, shape: Shape) -> Any:
    axes = len(shape) - 2
    groups = b.pick(1, 1, shape[1], math.gcd(shape[1], 4))
    channels = groups * b.pick(*(CHANNELS if groups == 1 else (1, 1, 2, 5)))
    attrs = {
        "stride": _each(b, axes, 1, 1, 2, 3),
        "dilate": _each(b, axes, 1, 1, 1, 2),
        "pad": _each(b, axes, 0, 1, 2),
    }
    return b.conv(
        x,
        channels,
        _each(b, axes, 1, 2, 3, 5),
        num_group=groups,
        no_bias=b.pick(False, True),
        **attrs,
    )


@recipe
def common_convolution(b: Builder, x: Any, shape: Shape) -> Any:
    kernel = b.pick((1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (1, 3), (3, 1), (1, 7), (7, 1))
    groups = b.pick(1, 1, 1, shape[1])
    channels = b.pick(shape[1], b.pick(*CHANNELS)) if groups == 1 else groups
    return b.conv(x, channels, kernel, num_group=groups, stride=(b.pick(1, 1, 2),) * 2)


@recipe
def deconvolution(b: Builder, x: Any, shape: Shape) -> Any:
    axes = len(shape) - 2
    groups = b.pick(1, 1, shape[1], math.gcd(shape[1], 2))
    kernel, stride, each = _each(b, axes, 2, 3, 4), _each(b, axes, 1, 2, 3), b.pick(1, 3, 16)
    attrs = {
        "pad": _each(b, axes, 0, 1),
        "adj": tuple(b.between(0, s - 1) for s in stride),
        "dilate": _each(b, axes, 1, 1, 2),
    }
    if not b.between(0, 3):
        attrs = {
            "target_shape": tuple(
                s * (n - 1) + k - b.between(0, 1) for s, n, k in zip(stride, shape[2:], kernel)
            )
        }
    weights = [b.weight((shape[1], each, *kernel)), b.weight((each * groups,), "bias")][
        : b.between(1, 2)
    ]
    return sym.Deconvolution(
        x,
        *weights,
        kernel=kernel,
        stride=stride,
        num_group=groups,
        num_filter=each * groups,
        no_bias=len(weights) == 1,
        **attrs,
    )


@recipe
def fully_connected(b: Builder, x: Any, shape: Shape) -> Any:
    return b.dense(x, b.pick(*CHANNELS), flatten=b.pick(False, True))


@recipe
def batch_norm(b: Builder, x: Any, shape: Shape) -> Any:
    return b.batch_norm(
        x, axis=b.pick(1, 1, _axis(b, shape)), fix_gamma=b.pick(False, True), eps=b.pick(1e-5, 0.1)
    )


@recipe
def activation(b: Builder, x: Any, shape: Shape) -> Any:
    return sym.Activation(
        x, act_type=b.pick("relu", "relu", "relu", "sigmoid", "tanh", "softrelu", "softsign")
    )


@recipe
def leaky_relu(b: Builder, x: Any, shape: Shape) -> Any:
    kind = b.pick("leaky", "prelu", "prelu", "elu", "selu", "gelu", "rrelu")
    slopes = [b.weight((b.pick(1, shape[1]),), "slope")] if kind == "prelu" else []
    return sym.LeakyReLU(x, *slopes, act_type=kind, slope=b.pick(0.1, 0.25, 1.5))[0]


@recipe
def unary(b: Builder, x: Any, shape: Shape) -> Any:
    if b.between(0, 2):
        names = "relu sigmoid tanh erf abs square negative sin cos softsign hard_sigmoid"
        return getattr(sym, b.pick(*names.split(), "identity", "BlockGrad", "Dropout"))(x)
    if b.between(0, 2):
        return getattr(sym, b.pick("log", "sqrt", "rsqrt", "cbrt", "reciprocal"))(_positive(x))
    return sym.exp(sym.clip(x, b.pick(-3, 0), b.pick(0.5, 6)))


@recipe
def scalar(b: Builder, x: Any, shape: Shape) -> Any:
    c = b.pick(-2.0, 0.5, 3.0)
    forms = (
        x + c,
        x - c,
        c - x,
        x * c,
        x / c,
        c / _positive(x),
        x**2,
        _positive(x) ** c,
        sym.maximum(x, c),
        sym.minimum(x, c),
    )
    return b.pick(*forms)


@recipe
def arithmetic(b: Builder, x: Any, shape: Shape) -> Any:
    if not b.between(0, 5):
        return sym.add_n(x, *(_partner(b, shape) for _ in range(b.between(1, 3))))
    left, right = b.random.sample([x, _partner(b, shape)], 2)
    return b.pick(
        left + right,
        left + right,
        left - right,
        left * right,
        left / _positive(right),
        sym.maximum(left, right),
    )


@recipe
def broadcasting(b: Builder, x: Any, shape: Shape) -> Any:
    other = [b.pick(1, size if size > 1 else 3) for size in shape][b.pick(0, 0, 1) :]
    left, right = b.random.sample([x, _partner(b, other or [1])], 2)
    name = b.pick("add", "add", "sub", "mul", "mul", "div", "maximum", "minimum", "power")
    return getattr(sym, f"broadcast_{name}")(
        _positive(left) if name == "power" else left,
        _positive(right) if name == "div" else sym.tanh(right) if name == "power" else right,
    )


@recipe
def masks(b: Builder, x: Any, shape: Shape) -> Any:
    left, right = b.indices(shape, 0, 2), b.indices(shape[-1:], 0, 2)
    name = b.pick("equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal")
    rounded = getattr(sym, b.pick("floor", "ceil", "trunc", "sign"))(left * 0.7 - 0.6)
    condition = b.pick(
        getattr(sym, f"broadcast_{name}")(left, right),
        left > 0,
        sym.cast(left, b.pick("int32", "int64")),
        rounded,
        b.indices(shape[:1], 0, 1),
    )
    other = b.pick(_partner(b, shape), sym.ones_like(x) * -3, sym.zeros_like(x))
    return sym.where(condition, *b.random.sample([x, other], 2))


@recipe
def sequence_mask(b: Builder, x: Any, shape: Shape) -> Any:
    axis = b.between(0, 1)
    lengths = b.indices((shape[1 - axis],), 1, shape[axis])
    lengths = b.pick(lengths, sym.cast(lengths, b.pick("int32", "int64")))
    return sym.SequenceMask(x, lengths, use_sequence_length=True, axis=axis, value=b.pick(0, -2))


@recipe
def spelled_out(b: Builder, x: Any, shape: Shape) -> Any:
    return b.pick(
        0.5 * x * (1 + sym.erf(x / math.sqrt(2))),
        x * ((sym.erf(x * math.sqrt(0.5)) + 1) * 0.5),
        x * (1 + sym.erf(x)),
        x * sym.sigmoid(x),
        sym.sigmoid(1.702 * x) * x,
        x * sym.clip(x + 3, 0, 6) / 6,
        x * sym.hard_sigmoid(x),
    )


@recipe
def pooling(b: Builder, x: Any, shape: Shape) -> Any:
    axes, kind = len(shape) - 2, b.pick("max", "max", "avg", "avg", "sum", "lp")
    kernel = _each(b, axes, 1, 2, 3, 3)
    pad = tuple(b.between(0, size // 2) for size in kernel)
    convention = b.pick("valid", "full")
    stride = tuple(
        b.between(1, k - p if (kind, convention) == ("avg", "full") else 3)
        for k, p in zip(kernel, pad)
    )
    if kind == "max" and any(
        (math.ceil((n + 2 * p - k) / s)) * s >= n + p
        for n, k, p, s in zip(shape[2:], kernel, pad, stride)
    ):
        convention = "valid"  # an empty window gives the lowest float, which swamps all else
    attrs = (
        {"p_value": b.between(1, 2)} if kind == "lp" else {"count_include_pad": b.pick(False, True)}
    )
    return sym.Pooling(
        x,
        pool_type=kind,
        kernel=kernel,
        stride=stride,
        pad=pad,
        pooling_convention=convention,
        global_pool=not b.between(0, 4),
        **attrs,
    )


@recipe_for(4)
def adaptive_pooling(b: Builder, x: Any, shape: Shape) -> Any:
    return sym.contrib.AdaptiveAvgPooling2D(x, output_size=b.pick(1, 2, (3, 2), (1, 5)))


@recipe_for(4)
def resizing(b: Builder, x: Any, shape: Shape) -> Any:
    scale, form = b.between(1, 3), b.between(0, 4)
    if form == 0:
        return sym.UpSampling(x, scale=scale, sample_type="nearest")
    if form == 1:
        finer = b.input((*shape[:2], shape[2] * scale, shape[3] * scale))
        return sym.UpSampling(
            x,
            finer,
            scale=scale,
            sample_type="nearest",
            num_args=2,
            multi_input_mode=b.pick("concat", "sum"),
        )
    if form == 2:
        weight = b.weight((shape[1], 1, *[2 * scale - scale % 2] * 2))
        return sym.UpSampling(
            x, weight, scale=scale, sample_type="bilinear", num_filter=shape[1], num_args=2
        )
    scales = {"scale_height": b.pick(1.0, 1.5, 2.0), "scale_width": b.pick(1.3, 2.0)}
    sizes = {"height": b.between(1, 12), "width": b.between(1, 12)}
    attrs = b.pick(
        sizes, scales, {**scales, "mode": "odd_scale"}, {"mode": b.pick("to_even_up", "to_odd_up")}
    )
    return sym.contrib.BilinearResize2D(x, align_corners=b.pick(False, True), **attrs)


@recipe
def reduction(b: Builder, x: Any, shape: Shape) -> Any:
    axes = tuple(b.random.sample(range(len(shape)), b.between(1, max(1, len(shape) - 1))))
    attrs = b.pick(
        {}, {"axis": _axis(b, shape)}, {"axis": axes}, {"axis": axes, "exclude": len(shape) > 1}
    )
    return getattr(sym, b.pick("sum", "mean", "max", "min"))(
        x, keepdims=b.pick(False, True), **attrs
    )


@recipe
def normalization(b: Builder, x: Any, shape: Shape) -> Any:
    form, axis = b.between(0, 3), _axis(b, shape)
    if form == 0:
        return sym.LayerNorm(
            x,
            b.weight((shape[axis],), "gamma"),
            b.weight((shape[axis],), "beta"),
            axis=axis,
            eps=0.01,
        )
    if form == 1 and len(shape) > 2:
        return sym.InstanceNorm(
            x, b.weight(shape[1:2], "gamma"), b.weight(shape[1:2], "beta"), eps=0.01
        )
    if form == 2 and len(shape) == 4:
        return sym.LRN(
            x, nsize=b.pick(1, 3, 5), alpha=0.3, beta=b.pick(0.75, 0.5), knorm=b.pick(1, 2)
        )
    return (
        sym.L2Normalization(x, eps=0.01, mode=b.pick("instance", "channel", "spatial"))
        if len(shape) > 2
        else None
    )


@recipe
def softmax(b: Builder, x: Any, shape: Shape) -> Any:
    form, axis = b.between(0, 5), _axis(b, shape)
    if form == 0 and len(shape) > 1:
        return sym.SoftmaxActivation(
            x, mode=b.pick("instance", "channel") if len(shape) > 2 else "instance"
        )
    if form == 1 and len(shape) > 1:
        axis %= len(shape)
        lengths = sym.cast(b.indices(shape[:axis] + shape[axis + 1 :], 1, shape[axis]), "int32")
        return sym.softmax(x, lengths, use_length=True, axis=axis)
    return getattr(sym, b.pick("softmax", "softmax", "log_softmax", "softmin"))(
        x, axis=axis, temperature=b.pick(None, 2.0)
    )


@recipe
def reshaping(b: Builder, x: Any, shape: Shape) -> Any:
    codes = b.pick(
        (0, -1),
        (-1,),
        (-3, -2),
        (0, -3, -2),
        (-4, 1, -1, -2),
        (0, -4, -1, 2, -2),
        (0, 0, -1),
        (-1, shape[-1]),
    )
    return b.pick(
        sym.Reshape(x, shape=codes),
        sym.Reshape(x, shape=b.pick((-1, 0), (-1, 0, 0), (-2, -3)), reverse=True),
        sym.Flatten(x),
        sym.expand_dims(x, axis=_axis(b, shape)),
        sym.squeeze(x),
        sym.reshape_like(x, b.input(shape[::-1])),
    )


@recipe
def transposing(b: Builder, x: Any, shape: Shape) -> Any:
    axes = b.random.sample(range(len(shape)), len(shape))
    return b.pick(sym.transpose(x, axes=axes), sym.transpose(x), sym.swapaxes(x, axes[0], axes[-1]))


@recipe_for(4)
def shuffling(b: Builder, x: Any, shape: Shape) -> Any:
    grouped = sym.Reshape(x, shape=(0, -4, b.pick(2, 4), -1, -2))
    return b.pick(
        sym.Reshape(sym.swapaxes(grouped, 1, 2), shape=(0, -3, -2)), sym.depth_to_space(x, 2)
    )


@recipe
def slicing(b: Builder, x: Any, shape: Shape) -> Any:
    axis = _axis(b, shape)
    size = shape[axis]
    begin = b.between(0, size - 1)
    ranges = [
        b.pick(
            (None, None, None),
            (n // 2, None, 1),
            (None, None, 2),
            (-1, None, -1),
            (0, -1 if n > 1 else None, 1),
        )
        for n in shape[: b.between(1, len(shape))]
    ]
    parts = math.gcd(size, 12)
    split = sym.split(
        x, num_outputs=parts, axis=axis, squeeze_axis=parts == size and len(shape) > 1
    )
    return b.pick(
        sym.slice_axis(
            x,
            axis=axis,
            begin=b.pick(begin, begin - size),
            end=b.pick(None, b.between(begin + 1, size)),
        ),
        sym.slice(x, *zip(*ranges)),
        split[b.between(0, parts - 1)] * 2,
        sym.reverse(x, axis=axis % len(shape)),
        sym.slice_like(x, b.input([b.between(1, n) for n in shape]), axes=b.pick((), (axis,))),
    )


@recipe_for(4)
def cropping(b: Builder, x: Any, shape: Shape) -> Any:
    size = [b.between(1, n) for n in shape[2:]]
    place = b.pick(
        {"center_crop": True},
        {"offset": tuple(b.between(0, n - s) for n, s in zip(shape[2:], size))},
    )
    return b.pick(
        sym.Crop(x, h_w=size, **place), sym.Crop(x, b.input((*shape[:2], *size)), **place)
    )


@recipe_for(4, 5)
def padding(b: Builder, x: Any, shape: Shape) -> Any:
    widths = [b.between(0, min(2, size - 1)) for size in shape[2:] for _ in range(2)]
    mode = b.pick("constant", "constant", "edge", "reflect")
    return sym.Pad(x, mode=mode, pad_width=(0, 0, 0, 0, *widths), constant_value=b.pick(0, 0, 1.5))


@recipe
def joining(b: Builder, x: Any, shape: Shape) -> Any:
    axis = b.pick(_axis(b, shape), 1 % len(shape))
    if not b.between(0, 5):
        return sym.stack(x, _partner(b, shape), axis=axis)
    others = [
        _partner(b, [b.pick(n, n, 3) if i == axis % len(shape) else n for i, n in enumerate(shape)])
        for _ in range(b.between(0, 2))
    ]
    return sym.concat(*b.random.sample([x, *others], len(others) + 1), dim=axis)


@recipe
def repeating(b: Builder, x: Any, shape: Shape) -> Any:
    axis = b.between(0, len(shape))
    stretched = (*shape[:axis], 3, *shape[axis:])
    expanded = sym.expand_dims(x, axis=axis)
    return b.pick(
        sym.repeat(x, repeats=2, axis=b.pick(None, _axis(b, shape))),
        sym.tile(x, reps=_each(b, b.between(1, 3), 1, 2)),
        sym.broadcast_axis(expanded, axis=axis, size=3),
        sym.broadcast_like(expanded, b.input(stretched)),
        sym.broadcast_to(
            expanded, shape=[3 if i == axis else b.pick(0, n) for i, n in enumerate(stretched)]
        ),
    )


@recipe_for(2, 3, 4, 5)
def products(b: Builder, x: Any, shape: Shape) -> Any:
    first, second, width = b.pick(False, True), b.pick(False, True), b.pick(*CHANNELS)
    if len(shape) > 2 and b.between(0, 2):
        inner = (shape[-2] if first else shape[-1], width)
        return sym.batch_dot(
            x, _partner(b, shape[:-2] + (inner[::-1] if second else inner)), first, second
        )
    inner = (shape[0] if first else shape[-1], width)
    return sym.dot(x, _partner(b, inner[::-1] if second else inner), first, second)


@recipe_for(3)
def attention(b: Builder, x: Any, shape: Shape) -> Any:
    width = b.pick(4, 17, 70)
    q, k, v = (b.dense(x, width, flatten=False) for _ in range(3))
    scores = sym.batch_dot(b.pick(q, q * 0.3, sym.contrib.div_sqrt_dim(q)), k, transpose_b=True)
    mask = b.indices((shape[0], shape[1], shape[1]), 0, 3)
    masked = sym.where(mask, scores, sym.ones_like(scores) * -1e18)
    scores = b.pick(scores, masked, sym.broadcast_add(scores, b.input((1, shape[1]))))
    weights = sym.softmax(scores, temperature=b.pick(None, None, 0.7))
    return sym.batch_dot(b.pick(weights, weights * mask), v)


@recipe_for(3)
def interleaved_attention(b: Builder, x: Any, shape: Shape) -> Any:
    heads, width, contrib = b.between(1, 3), b.pick(1, 8), sym.contrib
    if b.between(0, 1):
        qkv = b.dense(x, 3 * heads * width, flatten=False)
        weights = sym.softmax(contrib.interleaved_matmul_selfatt_qk(qkv, heads=heads))
        return contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=heads)
    kv = b.input((5, shape[1], 2 * heads * width))
    scores = contrib.interleaved_matmul_encdec_qk(
        b.dense(x, heads * width, flatten=False), kv, heads=heads
    )
    return contrib.interleaved_matmul_encdec_valatt(
        kv, b.pick(scores, sym.softmax(scores)), heads=heads
    )


@recipe
def embedding(b: Builder, x: Any, shape: Shape) -> Any:
    indices = b.pick(b.indices(shape[:-1] or (1,), -1, 11), sym.arange(2, 3))
    indices = b.pick(indices, sym.cast(indices, b.pick("int32", "int64")))
    rows = sym.Embedding(indices, b.weight((10, shape[-1])), input_dim=10, output_dim=shape[-1])
    return sym.broadcast_add(x, rows)


@recipe
def ranges(b: Builder, x: Any, shape: Shape) -> Any:
    return sym.broadcast_add(
        x,
        b.pick(
            sym.arange(shape[-1]),
            sym.contrib.arange_like(x, axis=-1, start=1, step=0.5),
            sym.contrib.arange_like(x, step=0.01, repeat=2),
            sym.ones(shape[-1:]),
            sym.full((1,), 2.5),
        ),
    )


@recipe
def splitting(b: Builder, x: Any, shape: Shape) -> Any:
    axis = _axis(b, shape)
    parts = list(sym.split_v2(x, b.between(1, min(4, shape[axis])), axis=axis))
    chosen = b.random.sample(parts, b.between(1, len(parts)))
    return sym.concat(*(b.pick(part, sym.tanh(part)) for part in chosen), dim=axis)


@recipe
def casting(b: Builder, x: Any, shape: Shape) -> Any:
    """What is rounded comes from an input: a computed value may lie on either side of a step."""
    y = b.indices(shape, 0, 300) * 0.37
    for _ in range(b.between(1, 3)):
        y = sym.cast(y, b.pick(*INTEGERS, "float16", "float32", "float64"))
    return sym.cast(sym.cast(x, "float64"), "float32") + sym.cast(y, "float32") / 100


@recipe
def moving_integers(b: Builder, x: Any, shape: Shape) -> Any:
    y, axis = sym.cast(b.indices(shape, 0, 100), b.pick(*INTEGERS)), _axis(b, shape) % len(shape)
    size, doubled = shape[axis], [2 if i == axis else 1 for i in range(len(shape))]
    for _ in range(b.between(1, 3)):
        longer = b.pick(
            sym.concat(y, sym.reverse(y, axis=axis), dim=axis),
            sym.repeat(y, repeats=2, axis=axis),
            sym.tile(y, reps=doubled),
        )
        begin = b.between(0, size)
        y = b.pick(
            sym.slice_axis(longer, axis=axis, begin=begin, end=begin + size),
            sym.split(longer, num_outputs=2, axis=axis)[b.between(0, 1)],
            sym.reshape_like(sym.transpose(y), y),
        )
    return x + sym.cast(y, "float32") / 100


@recipe
def shared_weight(b: Builder, x: Any, shape: Shape) -> Any:
    width = shape[-1]
    weight, other = b.weight((width, width)), b.weight((width, width))

    def dense(source: Any, matrix: Any) -> Any:
        return sym.FullyConnected(source, matrix, num_hidden=width, no_bias=True, flatten=False)

    for _ in range(b.between(2, 3)):
        y = dense(x, weight)
        x = sym.tanh(b.pick(y, y * 0.5, b.batch_norm(y, axis=-1), y + dense(x, other)))
    return x


def foreign(b: Builder, x: Any, shape: Shape) -> Any:
    """Operators that the oneDNN backend leaves to MXNet."""
    return b.pick(
        left_to_mxnet(x),
        -left_to_mxnet(-x),
        sym.cast(sym.cast(x, "float64") * 2, "float32"),
        sym.cast(sym.sort(sym.cast(x, "float64"), axis=-1), "float32"),
    )
