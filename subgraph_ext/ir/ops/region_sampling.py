"""Pooling of rotated and deformed regions, spelt as arithmetic on places and look-ups."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...backend import Refusal
from ..kinds import KEEP, SPLIT, Calculate, GatherNd, Reduce, Take
from ..lowering import Lowering, operator
from ..terms import Term, stack
from .boxes import at_least
from .layers import per_axis


def _interpolated(table: Term, leading: Sequence[Term], y: Term, x: Term) -> Term:
    """The table's last axes are rows, columns and channels. A place outside takes the border."""

    def sides(place: Term, axis: int) -> list[tuple[Term, Term]]:
        place = place.max(0).min(table.size(axis) - 1)
        low = place.then("floor")
        return [(low, 1 - (place - low)), (place.then("ceil"), place - low)]

    zeros, corners = (y + x).filled(0), []
    for row, row_share in sides(y, -3):
        for col, col_share in sides(x, -2):
            places = stack(0, [zeros + each for each in (*leading, row, col)])
            corners.append(table.via(GatherNd(), places) * (row_share * col_share).expand(-1))
    return sum(corners[1:], corners[0])


def _columns(regions: Term, count: int, axes: int) -> list[Term]:
    return [each.expand(*[1] * axes) for each in regions.items(1, count)]


def _along(vector: Term, later_axes: int) -> Term:
    return vector.expand(*[1] * later_axes)


@operator("_contrib_RROIAlign", heavy=True)
def rotated_align(op: Lowering) -> Term:
    """With a `sampling_ratio`. A region's image index out of range is an error."""
    (data, regions), scale = op.terms, op.number("spatial_scale")
    bins, samples = per_axis(op, "pooled_size", 2, 0), op.integer("sampling_ratio", -1)
    if min(*bins, samples) < 1:
        raise Refusal("its number of samples depends on each region's size")
    # The axes are region, row, column, and the samples' row and column.
    image, centre_x, centre_y, width, height, degrees = _columns(regions, 6, 4)

    def offsets(length: Term, axis: int) -> Term:
        length = (length * scale).max(1)
        size, within = length / bins[axis], _along(op.arange(samples) + 0.5, 1 - axis)
        return _along(op.arange(bins[axis]), 3 - axis) * size - length / 2 + within * size / samples

    down, right = offsets(height, 0), offsets(width, 1)
    cos, sin = ((degrees * (math.pi / 180)).then(fn) for fn in ("cos", "sin"))
    x = right * cos + down * sin + centre_x * scale
    y = down * cos - right * sin + centre_y * scale
    inside = (y >= -1) * (y <= data.size(2)) * (x >= -1) * (x <= data.size(3))
    values = _interpolated(data.transpose(0, 2, 3, 1), [image], y, x).where(inside.expand(-1))
    return values.via(Reduce("mean", (3, 4))).transpose(0, 3, 1, 2)


@operator("_contrib_DeformablePSROIPooling", heavy=True)
def deformable_pooling(op: Lowering) -> Term:
    """A region's image index out of range is an error."""
    (data, regions, *moves), scale = op.terms, op.number("spatial_scale")
    bins, groups, channels = (
        at_least(op, key, 1) for key in ("pooled_size", "group_size", "output_dim")
    )
    samples, parts = at_least(op, "sample_per_part", 1, 1), op.integer("part_size", 0) or bins
    spread, moves = op.number("trans_std", 0.0), [] if op.flag("no_trans") else moves
    classes = op.size_of(2, 1) // 2 if moves else 1
    if not classes or channels % classes:
        raise Refusal("its classes do not divide its channels")
    # The axes are region, class, row, column, and the samples' row and column.
    image, *corners = _columns(regions, 5, 5)
    left, top, right, bottom = (each.via(Calculate("round")) for each in corners)
    index = op.arange(bins)

    def places(low: Term, high: Term, axis: int) -> Term:
        begin = low * scale - 0.5
        length = ((high + 1) * scale - 0.5 - begin).max(0.1)
        start = _along(index, 3 - axis) * (length / bins) + begin
        for move in moves:
            part = (index / bins * parts).then("floor")
            own = move.reshape(KEEP, classes, 2, parts, parts).items(2, 2)[1 - axis]
            own = own.via(Take(2, "clip"), part).via(Take(3, "clip"), part)
            start += own.expand(4, 4) * spread * length
        return start + _along(op.arange(samples), 1 - axis) * (length / bins / samples)

    y, x = places(top, bottom, 0), places(left, right, 1)
    inside = (y >= -0.5) * (y <= data.size(2) - 0.5) * (x >= -0.5) * (x <= data.size(3) - 0.5)
    table = data.reshape(KEEP, SPLIT, channels, groups**2, KEEP, KEEP)
    table = table.reshape(KEEP, SPLIT, classes, channels // classes, KEEP, KEEP, KEEP)
    group = (index * groups / bins).then("floor")
    leading = [image, _along(op.arange(classes), 4), _along(group, 3) * groups + _along(group, 2)]
    values = _interpolated(table.transpose(0, 1, 3, 4, 5, 2), leading, y, x)
    means = values.where(inside.expand(-1)).sum(4, 5) / inside.sum(4, 5).max(1).expand(-1)
    return means.transpose(0, 1, 4, 2, 3).reshape(KEEP, channels, bins, bins)
