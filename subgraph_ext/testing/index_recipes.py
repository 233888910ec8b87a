"""Recipes for the operators that make indices, compute with them, and select by them.

Whatever is ranked or rounded comes from an input: a computed value may lie on either side of a tie.
"""

from __future__ import annotations

import math
from typing import Any

from ..host import runtime
from .builder import Builder
from .recipes import INTEGERS, Shape, _axis, recipe, recipe_for, sym


def _any_dtype(b: Builder, indices: Any) -> Any:
    return b.pick(indices, sym.cast(indices, b.pick("int32", "int64")))


def _ranked(b: Builder, shape: Shape) -> Any:
    """With few ties or many, as floats or as integers."""
    tied = b.indices(shape, 0, b.pick(3, 100))
    return b.pick(b.input(shape), tied, sym.cast(tied, b.pick(*INTEGERS[:2])))


def _with(x: Any, other: Any) -> Any:
    """Keeps `x` in the graph, beside a result of any shape and dtype."""
    return sym.broadcast_add(sym.cast(other, "float32"), sym.max(x))


@recipe
def sorting(b: Builder, x: Any, shape: Shape) -> Any:
    axis = b.pick(_axis(b, shape), -1, None)
    size = math.prod(shape) if axis is None else shape[axis]
    attrs = {"axis": str(axis), "is_ascend": b.pick(False, True)}
    k = b.pick(1, b.between(0, size), b.between(1, max(1, size // 8)))
    y, dtype = _ranked(b, shape), b.pick("float32", "int32", "int64")
    values, indices = sym.topk(y, k=k, ret_typ="both", dtype=dtype, **attrs)
    return b.pick(
        sym.sort(x, **attrs) * 2,
        sym.topk(x, k=k, ret_typ="value", **attrs) * 2,
        _with(x, sym.argsort(y, dtype=dtype, **attrs)),
        _with(x, sym.topk(y, k=k, ret_typ=b.pick("indices", "mask"), **attrs)),
        _with(x, values) + sym.cast(indices, "float32"),
    )


@recipe
def searching(b: Builder, x: Any, shape: Shape) -> Any:
    attrs = {"axis": b.pick(_axis(b, shape), -1, None), "keepdims": b.pick(False, True)}
    return _with(x, b.pick(sym.argmax, sym.argmin)(_ranked(b, shape), **attrs))


@recipe
def taking(b: Builder, x: Any, shape: Shape) -> Any:
    axis, mode = _axis(b, shape), b.pick("clip", "wrap", "raise")
    size = shape[axis]
    bounds = (0, size - 1) if mode == "raise" else (-2 * size, 2 * size)
    indices = b.indices(b.pick((1,), (5,), (2, 3)), *bounds)
    return sym.take(x, _any_dtype(b, indices), axis=axis, mode=mode)


@recipe
def picking(b: Builder, x: Any, shape: Shape) -> Any:
    axis = _axis(b, shape)
    at = axis % len(shape)
    rows = (*shape[:at], *b.pick((), (1,)), *shape[at + 1 :]) or (1,)
    indices = _any_dtype(b, b.indices(rows, -shape[axis] - 1, 2 * shape[axis]))
    return sym.pick(x, indices, axis, keepdims=b.pick(False, True), mode=b.pick("clip", "wrap"))


@recipe
def gathering(b: Builder, x: Any, shape: Shape) -> Any:
    each = b.pick((1,), (7,), (4, 5))
    rows = [b.indices(each, -size, size - 1) for size in shape[: b.between(1, len(shape))]]
    return sym.gather_nd(x, _any_dtype(b, sym.stack(*rows)))


@recipe
def one_hot(b: Builder, x: Any, shape: Shape) -> Any:
    indices = _any_dtype(b, b.indices(shape[:-1] or (1,), -2, shape[-1] + 1) * b.pick(1, 0.5))
    values = b.pick({}, {"on_value": 3, "off_value": -2})
    hot = sym.one_hot(indices, shape[-1], dtype=b.pick("float32", "int32", "int8"), **values)
    return sym.broadcast_add(x, sym.cast(hot, "float32"))


@recipe_for(2, 3, 4, 5)
def sequences(b: Builder, x: Any, shape: Shape) -> Any:
    operator, axis = b.pick((sym.SequenceLast, 0), (sym.SequenceLast, 1), (sym.SequenceReverse, 0))
    if not b.between(0, 3):
        return operator(x, axis=axis)
    lengths = _any_dtype(b, b.indices((shape[1 - axis],), 1, shape[axis]))
    return operator(x, lengths, use_sequence_length=True, axis=axis)


@recipe
def integer_arithmetic(b: Builder, x: Any, shape: Shape) -> Any:
    dtype = b.pick(*INTEGERS)
    y = sym.cast(b.indices(shape, 0 if dtype == "uint8" else -100, 100), dtype)
    other = sym.cast(b.indices([b.pick(1, size) for size in shape], 1, 9), dtype)
    sizes = sym.cast(sym.slice_axis(sym.shape_array(x), axis=0, begin=-1, end=None), dtype)
    names = (
        "add sub mul mod maximum minimum equal not_equal greater greater_equal lesser lesser_equal "
        "logical_and logical_or logical_xor"
    )
    for _ in range(b.between(1, 3)):
        operand = b.pick(other, other - 4, sizes, sym.ones((1,), dtype=dtype))
        y = b.pick(
            *[getattr(sym, f"broadcast_{b.pick(*names.split())}")(y, operand)] * 3,
            sym.broadcast_div(y, other),
            b.pick(y + 3, 7 - y, y * 5, y / 3, y % 7, y > 2, y == 1, sym.maximum(y, 2)),
            b.pick(sym.clip(y, 2, 50), sym.relu(y), sym.negative(y), sym.logical_not(y)),
            sym.add_n(y, sym.ones_like(y), sym.zeros_like(y), y),
            sym.where(sym.broadcast_greater(y, other), y, y - 5),
            sym.broadcast_add(y, b.pick(sym.max, sym.min)(y, axis=_axis(b, shape), keepdims=True)),
        )
    if dtype in ("int32", "int64"):
        y = (y + (2**24 + 1)) % 101  # a number that no float32 holds
    return x + sym.cast(y, "float32") / 10


@recipe
def counting(b: Builder, x: Any, shape: Shape) -> Any:
    ids = sym.cast(b.indices(shape, 0, 3), b.pick(*INTEGERS[:2]))
    attrs = {"axis": b.pick(_axis(b, shape), None), "keepdims": b.pick(False, True)}
    places = sym.contrib.arange_like(ids, axis=b.pick(-1, None), start=b.pick(0, 2))
    return _with(x, b.pick(sym.sum(ids != 0, **attrs), sym.sum(ids, axis=0, exclude=True), places))


@recipe
def rounding(b: Builder, x: Any, shape: Shape) -> Any:
    y, divisor = b.indices(shape, -20, 20) * 0.25, b.indices(shape[-1:], -3, 3) * 0.5
    return x + b.pick(
        getattr(sym, b.pick("round", "rint", "fix"))(y),
        getattr(sym, b.pick("log2", "log10", "log1p", "expm1"))(sym.abs(y) + 0.25),
        b.pick(sym.broadcast_mod(y, divisor), y % b.pick(-1.5, 2), 2.5 % y),
        getattr(sym, f"broadcast_logical_{b.pick('and', 'or', 'xor')}")(y, divisor),
    )


@recipe_for(3, 4, 5)
def group_norm(b: Builder, x: Any, shape: Shape) -> Any:
    groups = b.pick(1, shape[1], math.gcd(shape[1], 4))
    weights = (
        b.weight((shape[1] if runtime.IS_V2 else groups,), each) for each in ("gamma", "beta")
    )
    return sym.GroupNorm(x, *weights, num_groups=groups, eps=0.01)


@recipe
def shaped_like(b: Builder, x: Any, shape: Shape) -> Any:
    begin = b.between(0, len(shape) - 1)
    end = b.between(begin + 1, len(shape))
    like = b.input((5, *shape[begin:end][::-1], 1, 3))
    ranges = {"lhs_begin": b.pick(begin, begin - len(shape)), "lhs_end": end}
    column = sym.expand_dims(x, axis=begin)
    return b.pick(
        sym.reshape_like(x, like, rhs_begin=1, rhs_end=b.pick(-1, -2), **ranges),
        sym.broadcast_like(column, like, lhs_axes=(begin,), rhs_axes=(b.pick(0, -1),)),
        sym.broadcast_mul(*sym.amp_multicast(x, b.input((1,)), num_outputs=2)),
    )


@recipe_for(2, 3, 4, 5)
def image_input(b: Builder, x: Any, shape: Shape) -> Any:
    pixels = sym.cast(b.indices((*b.pick((), (2,)), *shape[-2:], 3), 0, 255), "uint8")
    moments = b.pick({"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}, {"mean": 0.5, "std": 2})
    return _with(x, sym.image.normalize(sym.image.to_tensor(pixels), **moments))
