"""Recipes for detectors' operators.

What an operator decides on comes from an input, as a computed value may lie on either side of a
step. It lies on a coarse lattice, so that scores tie and overlaps meet their thresholds.
"""

from __future__ import annotations

import math
from typing import Any

import mxnet as mx
import numpy as np

from ..host import runtime
from .builder import Builder
from .recipes import Shape, recipe, recipe_for

sym = mx.sym
_FORMATS = ("corner", "center")


def _random(b: Builder) -> np.random.Generator:
    return np.random.default_rng(b.between(0, 2**31))


def _corners(b: Builder, *shape: int) -> np.ndarray:
    random = _random(b)
    low = random.integers(-1, 6, (*shape, 2))
    return np.concatenate([low, low + random.integers(-1, 7, (*shape, 2))], axis=-1)


def _after(b: Builder, x: Any, value: np.ndarray) -> Any:
    """Exactly `value`, but computed in the midst of the graph."""
    return sym.broadcast_add(b.input(value.shape, value), sym.zeros_like(sym.max(x)))


def _as_boxes(x: Any) -> Any:
    return sym.reshape(sym.tile(sym.flatten(sym.tanh(x)), reps=(1, 4)), (0, -1, 4))


def _in_parts(b: Builder, table: np.ndarray) -> Any:
    """Joined as detectors join theirs: by columns, perhaps class by class, and then by rows."""
    cut, width = b.between(1, table.shape[1]), b.pick(None, table.shape[2], table.shape[2])
    parts = []
    for rows in filter(np.size, np.split(table, [cut], axis=1)):
        if width:
            classes = math.gcd(rows.shape[1], 6)
            own = b.pick(width, width, rows[0].size // classes)
            rows = rows.reshape(len(rows), classes, -1, own).swapaxes(0, 1)
        columns = [
            sym.transpose(sym.reshape(b.input((each.size,), each.T), each.T.shape))
            if b.between(0, 1)
            else sym.reshape(b.input((each.size,), each), each.shape)
            for each in np.split(rows, b.pick([], [1, 2], [3]), axis=-1)
        ]
        part = sym.concat(*columns, dim=b.pick(-1, rows.ndim - 1))
        parts.append(sym.transpose(part, (1, 0, 2, 3)).reshape((0, -1, width)) if width else part)
    return sym.concat(*parts, dim=1)


@recipe
def suppression(b: Builder, x: Any, shape: Shape) -> Any:
    rows = (*b.pick((), (1,), (3,), (2, 2)), b.pick(1, 9, 40, 300))
    box, score, label = b.pick((2, 1, 0), (0, 4, 5), (1, 0, 5))
    table = _random(b).integers(-1, 3, (*rows, b.pick(6, 7))).astype(np.float32)
    table[..., score] = _random(b).integers(-2, 9, rows) / 8
    table[..., box : box + 4] = _corners(b, *rows) * b.pick(1, 0.1)
    y = sym.contrib.box_nms(
        _in_parts(b, table) if len(rows) == 2 and b.between(0, 3) else _after(b, x, table),
        overlap_thresh=b.pick(0, 0.25, 0.45, 0.5, 1),
        valid_thresh=b.pick(0, 0.25, -1),
        topk=b.pick(-1, -1, 0, 1, 5, 100),
        coord_start=box,
        score_index=score,
        id_index=b.pick(-1, label, label),
        background_id=b.pick(-1, 0),
        force_suppress=b.pick(False, True),
        in_format=b.pick(*_FORMATS),
        out_format=b.pick(*_FORMATS),
    )
    axis = b.pick(-2, len(rows) - 1, -1, 0)
    end = b.between(1, min(6, table.shape[axis]))
    part = sym.slice_axis(y, axis=axis, begin=b.between(0, end - 1), end=end)
    return b.pick(y, part)


@recipe
def box_decoding(b: Builder, x: Any, shape: Shape) -> Any:
    offsets = _as_boxes(x)
    anchors = sym.reverse(sym.slice_axis(offsets, axis=0, begin=0, end=1), axis=1) + 2
    scales = {f"std{index}": b.pick(0.1, 0.2, 1) for index in range(4)}
    return sym.contrib.box_decode(
        offsets, anchors, clip=b.pick(-1, 0.1), format=b.pick(*_FORMATS), **scales
    )


@recipe
def box_overlaps(b: Builder, x: Any, shape: Shape) -> Any:
    first, second = (_corners(b, *b.pick((1,), (30,), (2, 9))) for _ in range(2))
    return sym.contrib.box_iou(
        _after(b, x, first), b.input(second.shape, second), format=b.pick(*_FORMATS)
    )


@recipe
def prior_boxes(b: Builder, x: Any, shape: Shape) -> Any:
    return sym.contrib.MultiBoxPrior(
        x,
        sizes=b.pick((1,), (0.2, 0.37)),
        ratios=b.pick((1,), (2, 0.5, 3)),
        clip=b.pick(False, True),
        steps=b.pick((-1, -1), (0.1, 0.3)),
        offsets=b.pick((0.5, 0.5), (0, 0.8)),
    )


@recipe
def multibox_detection(b: Builder, x: Any, shape: Shape) -> Any:
    batch, count, random = b.pick(1, 3), b.pick(1, 23, 200), _random(b)
    scores = random.integers(0, 9, (batch, b.pick(2, 5), count)) / 8
    offsets = random.integers(-2, 3, (batch, 4 * count)) * b.pick(0, 1)
    return sym.contrib.MultiBoxDetection(
        _after(b, x, scores),
        b.input(offsets.shape, offsets),
        sym.reshape(b.input((4 * count,), _corners(b, count) / 8), (1, count, 4)),
        clip=b.pick(False, True),
        threshold=b.pick(0.01, 0.5, 2),
        nms_threshold=b.pick(0.25, 0.5, 0.5, 1, -1),
        force_suppress=b.pick(False, True),
        variances=b.pick((0.1, 0.1, 0.2, 0.2), (1, 0.5, 0.3, 0.1)),
        nms_topk=b.pick(-1, 1, 10),
    )


@recipe
def proposals(b: Builder, x: Any, shape: Shape) -> Any:
    scales, ratios = b.pick((2,), (1, 2.5)), b.pick((1,), (0.5, 1, 2))
    batch, anchors, stride = b.pick(1, 1, 2), len(scales) * len(ratios), b.pick(4, 16)
    size, random = (b.pick(3, 9), b.pick(4, 11)), _random(b)
    offsets = random.integers(-4, 5, (batch, 4 * anchors, *size)) / 8 * b.pick(0, 1, 1)
    image = [stride * b.between(2, each) + 1 for each in size]
    y = (sym.contrib.MultiProposal if batch > 1 or b.between(0, 1) else sym.contrib.Proposal)(
        _after(b, x, random.integers(0, 17, (batch, 2 * anchors, *size)) / 16),
        b.input(offsets.shape, offsets),
        b.input((batch, 3), [[*image, b.pick(1, 1.5)] for _ in range(batch)]),
        rpn_pre_nms_top_n=b.pick(-1, 7, 100),
        rpn_post_nms_top_n=b.pick(1, 10, 50),
        threshold=b.pick(0.3, 0.7),
        rpn_min_size=b.pick(0, 4, 16),
        scales=scales,
        ratios=ratios,
        feature_stride=stride,
        output_score=b.pick(False, True),
        iou_loss=b.pick(False, True),
    )
    return sym.concat(*y, dim=1)


@recipe
def region_pooling(b: Builder, x: Any, shape: Shape) -> Any:
    count, scale, random = b.pick(1, 7), b.pick(1, 0.25, 0.3), _random(b)
    extent = np.array([shape[3], shape[2]]) / scale
    low = np.round(random.uniform(-0.3, 1, (count, 2)) * extent * 2) / 2
    high = low + np.ceil(random.uniform(0.01, 1, (count, 2)) * extent * 2) / 2
    regions = b.input((count, 5), np.c_[random.integers(0, shape[0], count), low, high])
    size, mode = (b.between(1, 3), b.between(1, 4)), b.pick("align", "align", "max", "mean")
    if mode == "max":
        return sym.ROIPooling(x, regions, pooled_size=size, spatial_scale=scale)
    if mode == "mean":
        groups = b.pick(0, 1, 2)
        channels = shape[1] // (groups or size[0]) ** 2
        attrs = {"output_dim": channels, "pooled_size": size[0], "group_size": groups}
        y = sym.contrib.PSROIPooling(x, regions, spatial_scale=scale, **attrs)
        return y if channels else None
    return sym.contrib.ROIAlign(
        x,
        regions,
        pooled_size=size,
        spatial_scale=scale,
        sample_ratio=b.pick(-1, 1, 2, 3),
        position_sensitive=shape[1] % math.prod(size) == 0 and b.pick(False, True),
        aligned=b.pick(False, True),
    )


def deformable(*inputs: Any, modulated: bool, **attrs: Any) -> Any:
    """The operator, by the name that this MXNet has for it."""
    if not runtime.IS_V2:
        name = "ModulatedDeformableConvolution" if modulated else "DeformableConvolution"
        return getattr(sym.contrib, name)(*inputs, **attrs)
    name = "modulated_deformable_convolution" if modulated else "deformable_convolution"
    return getattr(sym.npx, name)(*(x.as_np_ndarray() for x in inputs), **attrs).as_nd_ndarray()


@recipe_for(4)
def deformable_convolution(b: Builder, x: Any, shape: Shape) -> Any:
    kernel = b.pick((3, 3), (3, 3), (1, 1), (2, 3))
    groups, offset_groups = (math.gcd(shape[1], b.pick(1, 2, 3, 4)) for _ in range(2))
    window = {
        key: (b.pick(*choices), b.pick(*choices))
        for key, choices in (("stride", (1, 1, 2)), ("dilate", (1, 1, 2)), ("pad", (0, 1, 2)))
    }
    taps, channels = offset_groups * math.prod(kernel), groups * b.pick(1, 5, 16)
    modulated, no_bias = b.pick(False, True), b.pick(False, True)
    inputs = [x, b.conv(sym.tanh(x), 2 * taps, kernel, **window)]
    if modulated:
        inputs.append(sym.sigmoid(b.conv(x, taps, kernel, **window)))
    inputs.append(b.weight((channels, shape[1] // groups, *kernel)))
    return deformable(
        *inputs,
        *([] if no_bias else [b.weight((channels,), "bias")]),
        modulated=modulated,
        kernel=kernel,
        num_filter=channels,
        num_group=groups,
        num_deformable_group=offset_groups,
        no_bias=no_bias,
        **window,
    )


@recipe_for(4)
def warping(b: Builder, x: Any, shape: Shape) -> Any:
    if min(shape[2:]) > 1 and b.between(0, 1):
        grid = sym.GridGenerator(b.conv(sym.tanh(x), 2) * 2, transform_type="warp")
    else:
        size = (b.pick(2, 7), b.pick(3, 18))
        grid = sym.GridGenerator(
            b.dense(sym.tanh(x), 6), transform_type="affine", target_shape=size
        )
    return b.pick(grid, *[sym.BilinearSampler(x, grid)] * 3)
