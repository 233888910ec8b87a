"""Steps that make indices, or select by them."""

from __future__ import annotations

from ...backend import Refusal
from ...ir import kinds
from ..tensors import Size, Tensor, static
from ..writer import Writer, form
from .functions import at_least_a_vector


def clipped(g: Writer, indices: Tensor, low: int, high: Size) -> Tensor:
    """As int64, with any fraction cut off."""
    if indices.dtype == "float32":
        indices = g.Clip(indices, -(2.0**31), 2.0**31 - 128)
    return g.Clip(indices.cast("int64"), low, g.number(high, "int64"))


def _within(g: Writer, indices: Tensor, size: Size, mode: str) -> Tensor:
    if mode == "clip":
        return clipped(g, indices, 0, size - 1)
    whole, length = indices.cast("int64"), g.number(size, "int64")
    # ONNX would count a negative index from the end; one past the end is an error.
    return whole % length if mode == "wrap" else g.Where(whole < 0, length, whole)


def _comparable(x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else x.cast("int64")


@form(kinds.Sort)
def sort(g: Writer, kind: kinds.Sort, x: Tensor) -> list[Tensor]:
    """Of equal elements the earlier comes first, which MXNet does not promise."""
    count, shape = kind.count or x.size(kind.axis), list(x.dims)
    values, indices = g.TopK(
        _comparable(x), [count], axis=kind.axis, largest=kind.descending, results=2
    )
    shape[kind.axis] = static([count])[0]
    values.shape = indices.shape = tuple(shape)
    if kind.mask:
        values = g.ScatterElements(
            g.full(x.sizes, 0), indices, g.full(indices.sizes, 1), axis=kind.axis
        )
    return [values.cast(x.dtype), indices]


@form(kinds.Search)
def search(g: Writer, kind: kinds.Search, x: Tensor) -> Tensor:
    whole = kind.axis is None or not x.rank
    rows = x.reshape(-1) if whole else x
    op, keeps = "ArgMin" if kind.least else "ArgMax", kind.keepdims and not whole
    y = g.add(op, _comparable(rows), axis=0 if whole else kind.axis, keepdims=keeps)
    y = y.reshape(*[1] * x.rank) if whole and kind.keepdims else y
    return at_least_a_vector(y.cast("int64" if kind.as_int64 else x.dtype), kind.scalar)


@form(kinds.Gather)
def gather(g: Writer, kind: kinds.Gather, indices: Tensor, table: Tensor) -> Tensor:
    return g.Gather(table, clipped(g, indices, 0, table.size(0) - 1)).cast("float32")


@form(kinds.Take)
def take(g: Writer, kind: kinds.Take, x: Tensor, indices: Tensor) -> Tensor:
    return g.Gather(x, _within(g, indices, x.size(kind.axis), kind.mode), axis=kind.axis)


@form(kinds.Pick)
def pick(g: Writer, kind: kinds.Pick, x: Tensor, indices: Tensor) -> Tensor:
    indices = indices if indices.rank == x.rank else indices.unsqueeze(kind.axis)
    return g.GatherElements(x, _within(g, indices, x.size(kind.axis), kind.mode), axis=kind.axis)


@form(kinds.GatherNd)
def gather_nd(g: Writer, kind: kinds.GatherNd, x: Tensor, indices: Tensor) -> Tensor:
    axes = (g.sample_shapes.get(g.step.inputs[1]) or indices.dims)[0]
    if axes is None:
        raise Refusal("the number of axes that it indexes is not known")
    whole = (g.Floor(indices) if indices.dtype == "float32" else indices).cast("int64")
    whole = whole.transpose(*range(1, whole.rank), 0)
    y = g.GatherND(x, whole.reshape(*whole.sizes[:-1], axes))
    y.shape = indices.dims[1:] + x.dims[axes:]
    return y


@form(kinds.ScatterNd)
def scatter_nd(
    g: Writer, kind: kinds.ScatterNd, x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    whole = indices.cast("int64")
    places = g.Where(whole < 0, 2**62, whole)  # an error, and not counted from the end
    places = places.transpose(*range(1, places.rank), 0)
    return g.ScatterND(x, places, updates, reduction="add" if kind.adds else None)


@form(kinds.Diagonal)
def diagonal(g: Writer, kind: kinds.Diagonal, x: Tensor) -> Tensor:
    *stack, rows, cols = x.sizes
    places = g.arange(g.smaller(rows, cols), "int64") * g.number(cols + 1, "int64")
    return g.Gather(x.reshape(*stack, rows * cols), places, axis=-1)


@form(kinds.OneHot)
def one_hot(g: Writer, kind: kinds.OneHot, indices: Tensor) -> Tensor:
    places = clipped(g, indices, -1, kind.depth).unsqueeze(-1)
    return g.Where(g.Equal(places, g.arange(kind.depth, "int64")), kind.on, kind.off)


@form(kinds.LengthMask)
def length_mask(g: Writer, kind: kinds.LengthMask, lengths: Tensor, x: Tensor) -> Tensor:
    axis = kind.axis % lengths.rank
    places = g.arange(x.size(axis), "int64").unsqueeze(*range(1, lengths.rank - axis))
    return (places < clipped(g, lengths, 0, x.size(axis))).cast("float32")


@form(kinds.SequenceLast)
def sequence_last(g: Writer, kind: kinds.SequenceLast, x: Tensor, lengths: Tensor) -> Tensor:
    places = clipped(g, lengths, 1, x.size(0)) - 1, g.arange(x.size(1), "int64")
    return g.GatherND(x, g.Concat(*(each.unsqueeze(1) for each in places), axis=1))


@form(kinds.SequenceReverse)
def sequence_reverse(g: Writer, kind: kinds.SequenceReverse, x: Tensor, lengths: Tensor) -> Tensor:
    return g.ReverseSequence(x, clipped(g, lengths, 0, x.size(0)))
