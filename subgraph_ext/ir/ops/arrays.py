"""Rarer ways to rearrange, join and scatter arrays, and to convert indices."""

from __future__ import annotations

import re
from collections.abc import Iterable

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
    GatherNd,
    Pad,
    Pick,
    Repeat,
    ReshapeLike,
    ScatterNd,
    Shape,
    Squeeze,
    SwapAxes,
    Take,
)
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import Step
from ..terms import Term, concat, stack
from .arithmetic import combine, result_dtype
from .layers import per_axis
from .shapes import moves, sliced

# Where `atleast_2d` and its like put axes into an array of each rank.
_NEW_AXES: dict[str, dict[int, tuple[int, ...]]] = {
    "1d": {0: (0,)},
    "2d": {0: (0, 0), 1: (0,)},
    "3d": {0: (0, 0, 0), 1: (0, 2), 2: (2,)},
}


@moves("space_to_depth")
def space_to_depth(op: Lowering) -> Term:
    size = op.integer("block_size")
    blocks = op.terms[0].reshape(KEEP, KEEP, SPLIT, INFER, size, SPLIT, INFER, size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(KEEP, MERGE, REST).reshape(KEEP, MERGE, REST)


@moves("_np_moveaxis", "_npi_moveaxis")
def move_axes(op: Lowering) -> Step:
    rank = max(op.rank_of(0), 1)
    sources, places = ([at % rank for at in op.integers(key)] for key in ("source", "destination"))
    order = [axis for axis in range(rank) if axis not in sources]
    for place, source in sorted(zip(places, sources)):
        order.insert(place, source)
    return op.transpose(op.x, *order)


@moves("_npi_rollaxis")
def roll_axis(op: Lowering) -> Step:
    rank, start = max(op.rank_of(0), 1), op.integer("start", 0)
    axis, start = op.integer("axis") % rank, start + rank * (start < 0)
    order = [each for each in range(rank) if each != axis]
    order.insert(start - (axis < start), axis)
    return op.transpose(op.x, *order)


@moves("_npi_rot90")
def rotate(op: Lowering) -> Term:
    (y,), (first, second) = op.terms, per_axis(op, "axes", 2, 0)
    for _ in range(op.integer("k", 1) % 4):
        y = y.slice(second, None, None, -1).via(SwapAxes(first, second))
    return y


@moves(*(f"{prefix}_atleast_{rank}d" for rank in "123" for prefix in ("_np", "_npi")))
def at_least(op: Lowering) -> list[Term]:
    by_rank = _NEW_AXES[op.node.op[-2:]]
    return [x.expand(*by_rank.get(op.rank_of(at), ())) for at, x in enumerate(op.terms)]


@moves("_npi_repeats")
def repeat(op: Lowering) -> Step:
    """One count for all elements."""
    # NumPy's front end moves the axis to the front, and MXNet's kernel is wrong for any other.
    axis, counts = op.choice("axis", (None, 0), None), op.integers("repeats")
    if len(counts) != 1 or counts[0] < 1:
        raise Refusal("it has a count for each element, or is empty")
    return op.step(Repeat((0,), counts[0]), op.reshape(op.x, INFER) if axis is None else op.x)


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
def difference(op: Lowering) -> Term:
    """Up to the eighth."""
    (y,), axis = op.terms, op.integer("axis", -1)
    for _ in range(int(op.choice("n", range(9), 1))):
        y = y.slice(axis, 1) - y.slice(axis, 0, -1)
    return y


@operator("_npi_ediff1d")
def flat_difference(op: Lowering) -> Term:
    x, *given = (each.reshape(INFER) for each in op.terms)

    def border(side: str) -> list[Term]:
        number = op.number(f"to_{side}_scalar", None)
        if op.flag(f"to_{side}_arr_given"):
            return [given.pop(0)]
        return [] if number is None else [op.term(Fill(number, (1,)))]

    return concat(0, [*border("begin"), x.slice(0, 1) - x.slice(0, 0, -1), *border("end")])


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


@operator("_npx_index_add", "_npx_index_update", integer_inputs=(1,))
def index_modify(op: Lowering) -> Term:
    """The indices are a matrix. One out of range is an error."""
    if op.rank_of(1) != 2:
        raise Refusal("its indices are not a matrix")
    x, indices, values = op.terms
    values = x.via(GatherNd(), indices).filled(0) + values
    return x.via(ScatterNd(adds=op.node.op.endswith("add")), indices, values)


@moves("_ravel_multi_index", "_unravel_index")
def convert_indices(op: Lowering) -> Term:
    sizes, x = op.integers("shape"), op.terms[0].cast("int64")
    if not sizes or min(sizes[1:], default=1) < 1:
        raise Refusal("its shape is not understood")
    if op.node.op.startswith("_unravel") and op.rank_of(0) != 1:
        raise Refusal("its input is not a vector")

    def exact(fn: str, a: Term, b: Term | int) -> Term:
        return Term(op, combine(op, fn, "int64", a.step, b.step if isinstance(b, Term) else b))

    if op.node.op.startswith("_ravel"):
        y, *later = x.items(0, len(sizes))
        for size, index in zip(sizes[1:], later):
            y = exact("add", exact("mul", y, size), index)
        return y.cast(result_dtype(op))
    rows: list[Term] = []
    for size in reversed(sizes[1:]):
        quotient = exact("div", x, size)
        x, rows = quotient, [exact("sub", x, exact("mul", quotient, size)), *rows]
    return stack(0, [x, *rows]).cast(result_dtype(op))


def _grids(x: Term, rank: int, axes: Iterable[int]) -> list[Term]:
    """For each axis, every element's index along it."""
    vectors = (x.positions(axis).expand(*[1] * (rank - 1 - axis % rank)) for axis in axes)
    return [x.filled(0) + each for each in vectors]


@operator("_contrib_index_array", "_npi_indices", dtypes=FLOAT32_OR_INTEGER)
def indices(op: Lowering) -> Term:
    sizes = () if op.inputs else op.integers("dimensions")
    rank = op.rank_of(0) if op.inputs else len(sizes)
    if min((rank, *sizes)) < 1:
        raise Refusal("it is empty")
    x = op.terms[0] if op.inputs else op.term(Fill(0.0, sizes))
    grids = _grids(x, rank, op.integers("axes", range(rank)))
    return stack(-1 if op.inputs else 0, grids).cast(op.made_dtype())


@operator("size_array", dtypes=DTYPES)
def size_array(op: Lowering) -> Step:
    return op.step(Shape(), op.reshape(op.x, INFER))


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
