"""Operators that move or select elements. Most become views, which cost nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from ...backend import Refusal
from .. import kinds
from ..kinds import DROP, INFER, KEEP, MERGE, REST, SPLIT, ZERO
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import Step

_NUMPY_CODES = {0: ZERO, -2: KEEP, -3: DROP, -4: REST, -5: MERGE, -6: SPLIT}
_MAX_PARTS = 2**16

moves = functools.partial(operator, dtypes=FLOAT32_OR_INTEGER, moves=True)


def sliced(op: Lowering, x: Step, ranges: Iterable[tuple[int, Any, Any, Any]]) -> Step:
    each = (kinds.Range(axis, step or 1, begin, end) for axis, begin, end, step in ranges)
    return op.step(kinds.Slice(tuple(each)), x)


def _joined(op: Lowering, parts: Iterable[Step], axis: int) -> Step:
    if len({ref.dtype for ref in op.node.inputs} - {None}) > 1:
        raise Refusal("its inputs differ in dtype")
    return op.step(kinds.Concat(axis), *parts)


@moves("Reshape")
def reshape(op: Lowering) -> Step:
    """Every code, `reverse`, and the old `target_shape`."""
    codes, target = op.integers("shape", ()), op.integers("target_shape", ())
    reverse, keep_highest = op.flag("reverse"), op.flag("keep_highest")
    if not codes:
        reverse, codes = False, tuple(size or INFER for size in target)
        codes = (KEEP, *codes[1:]) if keep_highest else codes
    if not codes or min(codes) < SPLIT:
        raise Refusal("its shape is not understood")
    return op.reshape(op.x, *codes, reverse=reverse)


@moves("_np_reshape", "_npx_reshape")
def numpy_reshape(op: Lowering) -> Step:
    """Every code; C order."""
    op.choice("order", ("C",), "C")
    codes = [_NUMPY_CODES.get(code, code) for code in op.integers("newshape")]
    return op.reshape(op.x, *codes, reverse=op.flag("reverse"))


@moves("Flatten")
def flatten(op: Lowering) -> Step:
    return op.reshape(op.x, KEEP, INFER)


@moves("reshape_like")
def reshape_like(op: Lowering) -> Step:
    ends = (op.integer(key, None) for key in ("lhs_begin", "lhs_end", "rhs_begin", "rhs_end"))
    return op.step(kinds.ReshapeLike(*ends), *op.inputs)


@moves("expand_dims")
def expand_dims(op: Lowering) -> Step:
    return op.step(kinds.ExpandDims(op.integer("axis")), op.x)


@moves("squeeze", "_np_squeeze", "_npi_squeeze")
def squeeze(op: Lowering) -> Step:
    if op.get("axis", None) == ():
        return op.x
    return op.step(kinds.Squeeze(op.integers("axis", ()), scalar=op.node.op != "squeeze"), op.x)


@moves("transpose", "_np_transpose", "_npi_transpose")
def transpose(op: Lowering) -> Step:
    return op.transpose(op.x, *op.integers("axes", ()))


@moves("SwapAxis")
def swap_axes(op: Lowering) -> Step:
    return op.step(kinds.SwapAxes(op.integer("dim1", 0), op.integer("dim2", 0)), op.x)


@moves("depth_to_space")
def depth_to_space(op: Lowering) -> Step:
    size = op.integer("block_size")
    blocks = op.reshape(
        op.reshape(op.x, KEEP, SPLIT, size, INFER, REST), KEEP, KEEP, SPLIT, size, INFER, REST
    )
    return op.reshape(op.transpose(blocks, 0, 3, 4, 1, 5, 2), KEEP, KEEP, MERGE, MERGE)


@moves("slice")
def slice_(op: Lowering) -> Step:
    """With steps, negative ones too."""
    begin, end, step = (op.integers(key, (), with_none=True) for key in ("begin", "end", "step"))
    bounds = zip_longest(begin, end, step)
    return sliced(op, op.x, ((axis, *each) for axis, each in enumerate(bounds)))


@moves("slice_axis")
def slice_axis(op: Lowering) -> Step:
    part = kinds.Range(op.integer("axis"), 1, op.integer("begin"), op.integer("end", None))
    return op.step(kinds.Slice((part,), strict=True), op.x)


@moves("reverse", "_npi_flip")
def reverse(op: Lowering) -> Step:
    """The axes must be named."""
    axes = op.integers("axis")
    if not axes:
        raise Refusal("it names no axis")
    return sliced(op, op.x, ((axis, None, None, -1) for axis in axes))


@moves("slice_like")
def slice_like(op: Lowering) -> Step:
    return op.step(kinds.SliceLike(op.integers("axes", ())), *op.inputs)


@moves("SliceChannel", "_split_v2", "_npi_split", "_npi_hsplit", "_npi_dsplit")
def split(op: Lowering) -> list[Step]:
    """Not where one of its outputs is an output of the model."""
    axis, starts = op.integer("axis", 1), op.integers("indices", ())
    if op.node.op == "_npi_hsplit":
        axis = int(op.rank_of(0) > 1)
    if count := op.integer("num_outputs", 0) or op.integer("sections", 0):
        if not 0 < count <= _MAX_PARTS:
            raise Refusal(f"it does not have 1 to {_MAX_PARTS} parts")
        parts = op.results(kinds.Split(axis, count, uneven=op.node.op != "SliceChannel"), op.x)
    else:
        parts = [sliced(op, op.x, [(axis, *ends, 1)]) for ends in zip_longest(starts, starts[1:])]
    if op.flag("squeeze_axis"):
        return [op.step(kinds.Squeeze((axis,)), part) for part in parts]
    return parts


@operator("Crop")
def crop(op: Lowering) -> Step:
    size, offset = op.integers("h_w", (0, 0)), op.integers("offset", (0, 0))
    size = size if len(op.inputs) == 1 else ()
    return op.step(kinds.Crop(size, offset, op.flag("center_crop")), *op.inputs)


@moves("Concat", "_npi_concatenate")
def concat(op: Lowering) -> Step:
    """Any axis, but not None. Inputs are written in place where their kernel allows."""
    if op.node.attrs.get("dim") == "None" or op.node.attrs.get("axis") == "None":
        raise Refusal("it flattens its inputs")
    axis = op.integer("dim", 1) if "axis" not in op.node.attrs else op.integer("axis")
    return _joined(op, op.inputs, axis)


@moves("stack", "_npi_stack")
def stack(op: Lowering) -> Step:
    axis = op.integer("axis", 0)
    return _joined(op, (op.step(kinds.ExpandDims(axis), x) for x in op.inputs), axis)


@operator("Pad")
def pad(op: Lowering) -> Step:
    """constant, edge and reflect. Zeros before a convolution are folded into it."""
    widths = op.integers("pad_width")
    if min(widths, default=-1) < 0:
        raise Refusal("its pad_width is negative")
    mode = op.choice("mode", ("constant", "edge", "reflect"))
    value = op.number("constant_value", 0.0)
    return op.step(kinds.Pad(mode, value, before=widths[::2], after=widths[1::2]), op.x)


@moves("broadcast_axis")
def broadcast_axis(op: Lowering) -> Step:
    return op.step(kinds.Broadcast(op.integers("axis", ()), op.integers("size", ())), op.x)


@moves("broadcast_to", "_np_broadcast_to", "_npi_broadcast_to")
def broadcast_to(op: Lowering) -> Step:
    shape = op.integers("shape")
    if op.node.op == "broadcast_to" or min(shape, default=0) < 0:
        # Sizes that are not given stay as they are.
        given = {axis - len(shape): size for axis, size in enumerate(shape) if size > 0}
        if op.node.op != "broadcast_to" and len(op.node.inputs[0].shape or ()) != len(shape):
            raise Refusal("it both keeps sizes and adds axes")
        return op.step(kinds.Broadcast(tuple(given), tuple(given.values())), op.x)
    return op.step(kinds.Broadcast(like=True), op.x, op.step(kinds.Fill(0.0, shape)))


@moves("broadcast_like")
def broadcast_like(op: Lowering) -> Step:
    axes, like_axes = op.integers("lhs_axes", ()), op.integers("rhs_axes", ())
    if axes and like_axes:
        if len(axes) != len(like_axes):
            raise Refusal("its lhs_axes do not match its rhs_axes")
        return op.step(kinds.Broadcast(axes, like_axes=like_axes), *op.inputs)
    return op.step(kinds.Broadcast(like=True), *op.inputs)


@moves("repeat")
def repeat(op: Lowering) -> Step:
    axis = op.integer("axis", None)
    x = op.reshape(op.x, INFER) if axis is None else op.x
    return op.step(kinds.Repeat((axis or 0,), op.integer("repeats")), x)


@moves("tile")
def tile(op: Lowering) -> Step:
    return op.step(kinds.Tile(op.integers("reps")), op.x)
