"""Rarer ways to rearrange, join, scatter and make arrays."""

from __future__ import annotations

import re

from ...backend import Refusal
from ..kinds import (
    DTYPES,
    INFER,
    KEEP,
    MERGE,
    REST,
    SPLIT,
    Arange,
    Concat,
    ExpandDims,
    Fill,
    Pad,
    Pick,
    ReshapeLike,
    ScatterNd,
    Shape,
    Squeeze,
    Take,
)
from ..lowering import Lowering, operator
from ..steps import FusedOp, Step
from .arithmetic import result_dtype
from .shapes import moves, sliced


@moves("space_to_depth")
def space_to_depth(op: Lowering) -> Step:
    size = op.integer("block_size")
    blocks = op.reshape(op.x, KEEP, KEEP, SPLIT, INFER, size, REST)
    blocks = op.reshape(blocks, *[KEEP] * 4, SPLIT, INFER, size)
    stacked = op.reshape(op.transpose(blocks, 0, 3, 5, 1, 2, 4), KEEP, MERGE, REST)
    return op.reshape(stacked, KEEP, MERGE, REST)


@moves("_np_moveaxis", "_npi_moveaxis")
def move_axes(op: Lowering) -> Step:
    rank = max(op.rank_of(0), 1)
    sources, places = ([at % rank for at in op.integers(key)] for key in ("source", "destination"))
    order = [axis for axis in range(rank) if axis not in sources]
    for place, source in sorted(zip(places, sources)):
        order.insert(place, source)
    return op.transpose(op.x, *order)


@moves("_np_roll", "_npi_roll")
def roll(op: Lowering) -> Step:
    shifts, axes = op.integers("shift"), op.integers("axis", ())
    shifts = shifts * len(axes) if len(shifts) == 1 and axes else shifts
    if len(shifts) != max(len(axes), 1):
        raise Refusal("its shifts do not match its axes")
    y = op.x if axes else op.reshape(op.x, INFER)
    for shift, axis in zip(shifts, axes or (0,)):
        places = op.step(Arange(float(-shift), 1.0, 1, axis, whole=True), y)
        y = op.step(Take(axis, "wrap"), y, places)
    return y if axes else op.step(ReshapeLike(), y, op.x)


@moves("_npi_vstack")
def stack_rows(op: Lowering) -> Step:
    """No scalars."""
    ranks = [op.rank_of(at) for at in range(len(op.inputs))]
    if not min(ranks) or len({ref.dtype for ref in op.node.inputs}) > 1:
        raise Refusal("an input is a scalar, or they differ in dtype")
    parts = (x if rank > 1 else op.step(ExpandDims(0), x) for x, rank in zip(op.inputs, ranks))
    return op.step(Concat(0), *parts)


@operator("_npi_pad")
def pad(op: Lowering) -> Step:
    """With a constant."""
    op.ignore("reflect_type")
    op.choice("mode", ("constant",), "constant")
    widths = tuple(map(int, re.findall(r"-?\d{1,9}", str(op.get("pad_width")))))
    if len(widths) != 2 * op.rank_of(0) or min(widths, default=-1) < 0:
        raise Refusal("its pad_width is not two sizes for each axis")
    value = op.number("constant_values", op.number("constant_value", 0.0))
    return op.step(Pad("constant", value, widths[::2], widths[1::2]), op.x)


@operator("_npi_diff")
def difference(op: Lowering) -> Step:
    """Up to the eighth."""
    y, axis = op.x, op.integer("axis", -1)
    for _ in range(int(op.choice("n", range(9), 1))):
        later, earlier = sliced(op, y, [(axis, 1, None, 1)]), sliced(op, y, [(axis, 0, -1, 1)])
        y = op.apply(later, FusedOp("sub", operand=earlier))
    return y


@moves("batch_take")
def batch_take(op: Lowering) -> Step:
    """Of a matrix. An index out of range is clipped."""
    if (op.rank_of(0), op.rank_of(1)) != (2, 1):
        raise Refusal("its inputs are not a matrix and a vector")
    return op.step(Squeeze((1,)), op.step(Pick(1, "clip"), *op.inputs))


@moves("scatter_nd", integer_inputs=(1,))
def scatter_nd(op: Lowering) -> Step:
    """An index out of range is an error. Of two values for one place, the later wins."""
    zeros = op.cast(op.step(Fill(0.0, op.integers("shape"))), dtype := result_dtype(op))
    return op.step(ScatterNd(), zeros, op.inputs[1], op.cast(op.x, dtype))


@moves("_contrib_index_copy", integer_inputs=(1,))
def index_copy(op: Lowering) -> Step:
    """An index out of range is an error."""
    old, indices, new = op.inputs
    return op.step(ScatterNd(), old, op.step(ExpandDims(0), indices), new)


@operator("size_array", dtypes=DTYPES)
def size_array(op: Lowering) -> Step:
    return op.step(Shape(), op.reshape(op.x, INFER))


@operator("_linspace")
def linspace(op: Lowering) -> Step:
    op.choice("dtype", (None, "float32"), None)
    start, count = op.number("start"), op.integer("num")
    if count < 1:
        raise Refusal("it is empty")
    step = (op.number("stop") - start) / max(count - op.flag("endpoint", True), 1)
    return op.step(Arange(start, step, 1, shape=(count,)))


@moves("_image_flip_left_right", "_image_flip_top_bottom")
def flip_image(op: Lowering) -> Step:
    """One image."""
    if op.rank_of(0) != 3:
        raise Refusal("its input is not one image")
    return sliced(op, op.x, [(int(op.node.op.endswith("right")), None, None, -1)])


@moves("_image_crop")
def crop_image(op: Lowering) -> Step:
    sides = (
        (-3, op.integer("y"), op.integer("height")),
        (-2, op.integer("x"), op.integer("width")),
    )
    return sliced(op, op.x, [(axis, at, at + size, 1) for axis, at, size in sides])


@operator(
    "SVMOutput",
    "IdentityAttachKLSparseReg",
    "_contrib_gradientmultiplier",
    "_identity_with_attr_like_rhs",
)
def only_in_training(op: Lowering) -> Step:
    """Removed."""
    op.ignore(*op.node.attrs)
    return op.x


@moves("cast_storage")
def cast_storage(op: Lowering) -> Step:
    """Removed, between dense tensors."""
    op.choice("stype", ("default",))
    return op.x
