"""Steps that read images at computed places: regions, deformed filters and grids."""

from __future__ import annotations

import math

import numpy as np

from ...ir import kinds
from ..tensors import Tensor
from ..writer import Writer, form
from .indexing import clipped


def _group_of_each_bin(kind: kinds.RegionPool) -> np.ndarray:
    down, across = (np.arange(n) * groups // n for n, groups in zip(kind.size, kind.groups))
    return down[:, None] * kind.groups[1] + across


def _aligned(g: Writer, kind: kinds.RegionPool, x: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
    y = g.RoiAlign(
        *(x, boxes, images),
        output_height=kind.size[0],
        output_width=kind.size[1],
        sampling_ratio=kind.samples or 0,
        spatial_scale=kind.scale,
        coordinate_transformation_mode="half_pixel" if kind.centred else "output_half_pixel",
    )
    if (bins := math.prod(kind.groups)) == 1:
        return y
    own = y.reshape(y.size(0), x.size(1) // bins, bins * bins).slice(2, None, None, bins + 1)
    return own.reshape(*own.sizes[:2], *kind.size)


def _means(g: Writer, kind: kinds.RegionPool, x: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
    """Region by region, as products with the weights of each bin's rows and columns."""
    pixels = g.Sign(boxes) * g.Floor(g.Abs(boxes) + 0.5)

    def weights(axis: int) -> Tensor:
        low, high = (pixels.slice(1, at, at + 1).unsqueeze(2) for at in (1 - axis, 3 - axis))
        begin, bins = low * kind.scale, g.arange(kind.size[axis]).unsqueeze(1)
        size = g.Max((high + 1) * kind.scale - begin, 0.1) / kind.size[axis]
        at = g.arange(x.size(2 + axis))
        inside = (at >= g.Floor(bins * size + begin)) & (at < g.Ceil((bins + 1) * size + begin))
        return inside.cast("float32") / g.Max(g.ReduceSum(inside.cast("float32"), [2]), 1)

    channels = np.arange(kind.channels or 0)[:, None, None] * math.prod(kind.groups)
    planes = g.Gather(x, g.constant(channels + _group_of_each_bin(kind)), axis=1)
    sequences = [images, weights(0).unsqueeze(2, 3), weights(1).unsqueeze(3)]
    body = g.begin_scan([], sequences)
    image, rows, cols = body.inputs
    return g.end_scan([], sequences, [g.Squeeze(rows @ g.Gather(planes, image) @ cols, [3, 4])])[0]


@form(kinds.RegionPool)
def region_pool(g: Writer, kind: kinds.RegionPool, x: Tensor, regions: Tensor) -> Tensor:
    given = g.Squeeze(regions.slice(1, 0, 1), [1])
    images, boxes = clipped(g, given, 0, x.size(0) - 1), regions.slice(1, 1, 5)
    if kind.mode == "max":
        rows = g.Concat(images.cast("float32").unsqueeze(1), boxes, axis=1)
        y = g.MaxRoiPool(x, rows, pooled_shape=kind.size, spatial_scale=kind.scale)
    else:
        y = (_aligned if kind.mode == "align" else _means)(g, kind, x, images, boxes)
    has_image = (given > -1) & (given < g.number(x.size(0)))
    return g.Where(has_image.unsqueeze(1, 2, 3), y, 0)


@form(kinds.DeformedPatches)
def deformed_patches(
    g: Writer, kind: kinds.DeformedPatches, x: Tensor, offsets: Tensor, mask: Tensor | None = None
) -> Tensor:
    """With a mask, the outermost pixels fade into the zeros round them; without, they end."""
    (batch, channels, *image), (rows, cols) = x.sizes, offsets.sizes[2:]
    taps, stacked = math.prod(kind.kernel), batch * kind.offset_groups
    by = offsets.reshape(stacked, taps, 2, rows, cols)
    grid: list[Tensor] = []
    inside = []
    for axis, taps_at in enumerate(np.indices(kind.kernel).reshape(2, -1, 1, 1, 1)):
        outputs = g.arange((rows, cols)[axis]).unsqueeze(*[1] * (1 - axis)) * kind.stride[axis]
        at = (
            outputs + (taps_at * kind.dilation[axis] - kind.pad[axis]) + by.slice(2, axis, axis + 1)
        )
        length = g.number(image[axis])
        grid.insert(0, ((at * 2 + 1) / length - 1).reshape(stacked, taps * rows, cols, 1))
        inside.append((at >= 0) & (at < length))
    planes = x.reshape(stacked, channels // kind.offset_groups, *image)
    y = g.GridSample(planes, g.Concat(*grid, axis=3), padding_mode="zeros" if mask else "border")
    factors = mask or (inside[0] & inside[1]).cast("float32")
    y = y * factors.reshape(stacked, 1, taps * rows, cols)
    y = y.reshape(batch, kind.groups, channels // kind.groups, taps, rows * cols).swap(2, 3)
    return y.reshape(batch, channels * taps, rows, cols)


@form(kinds.GridSample)
def grid_sample(g: Writer, kind: kinds.GridSample, x: Tensor, grid: Tensor) -> Tensor:
    return g.GridSample(x, grid.transpose(0, 2, 3, 1), align_corners=1)


@form(kinds.MakeGrid)
def make_grid(g: Writer, kind: kinds.MakeGrid, x: Tensor) -> Tensor:
    rows, cols = kind.size or x.sizes[2:]
    places = g.arange(cols), g.arange(rows).unsqueeze(1)
    halves = [(g.number(size) - 1) / 2 for size in (cols, rows)]
    if kind.size:
        across, down, shift = x.reshape(-1, 2, 1, 3).columns(0, 3)
        return across * (places[0] / halves[0] - 1) + (down * (places[1] / halves[1] - 1) + shift)
    planes = ((x.slice(1, at, at + 1) + places[at]) / halves[at] - 1 for at in (0, 1))
    return g.Concat(*planes, axis=1)
