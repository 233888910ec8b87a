"""Operators that read images at computed places: regions, deformed filters and grids."""

from __future__ import annotations

from ...backend import Refusal
from ..kinds import (
    INFER,
    KEEP,
    Conv,
    DeformedPatches,
    GridSample,
    MakeGrid,
    Pool,
    Reduce,
    RegionPool,
)
from ..lowering import Lowering, operator
from ..steps import Step
from ..terms import Term, concat
from .boxes import at_least
from .layers import per_axis

_MAX_SAMPLES = 1024  # as in lib_src/steps/detection/regions.cc
_MAX_REACH = 20  # displacements to each side; FlowNet has 10


def _size(op: Lowering, key: str) -> tuple[int, ...]:
    size = per_axis(op, key, 2, 0)
    if min(size) < 1:
        raise Refusal(f"its attribute {key} is not a height and a width")
    return size


@operator("_contrib_ROIAlign", heavy=True)
def roi_align(op: Lowering) -> Step:
    """`sample_ratio` up to 1024. A region whose image index is out of range gives zeros, where
    MXNet's CPU leaves the result unwritten or reads out of bounds."""
    size, samples = _size(op, "pooled_size"), op.integer("sample_ratio", -1)
    if samples > _MAX_SAMPLES:
        raise Refusal(f"its sample_ratio is above {_MAX_SAMPLES}")
    pool = RegionPool(
        mode="align",
        scale=op.number("spatial_scale"),
        size=size,
        groups=size if op.flag("position_sensitive") else (1, 1),
        samples=samples if samples > 0 else None,
        centred=op.flag("aligned"),
    )
    return op.step(pool, *op.inputs)


@operator("ROIPooling", heavy=True)
def roi_pooling(op: Lowering) -> Step:
    pool = RegionPool("max", op.number("spatial_scale"), _size(op, "pooled_size"), (1, 1))
    return op.step(pool, *op.inputs)


@operator("_contrib_PSROIPooling", heavy=True)
def psroi_pooling(op: Lowering) -> Step:
    """A region whose image index is out of range gives zeros."""
    size = at_least(op, "pooled_size", 1)
    pool = RegionPool(
        mode="mean",
        scale=op.number("spatial_scale"),
        size=(size, size),
        groups=(at_least(op, "group_size", 0, 0) or size,) * 2,
        channels=at_least(op, "output_dim", 1),
    )
    return op.step(pool, *op.inputs)


@operator(
    "_contrib_DeformableConvolution",
    "_contrib_ModulatedDeformableConvolution",
    "_npx_deformable_convolution",
    "_npx_modulated_deformable_convolution",
    heavy=True,
)
def deformable_convolution(op: Lowering) -> Step:
    """2-D, channels first, with groups and deformable groups."""
    op.choice("layout", (None, "NCHW"), None)
    op.ignore("im2col_step")
    x, offsets, *rest = op.inputs
    mask = rest.pop(0) if "modulated" in op.node.op.lower() else None
    patches = DeformedPatches(
        groups=at_least(op, "num_group", 1, 1),
        offset_groups=at_least(op, "num_deformable_group", 1, 1),
        kernel=_size(op, "kernel"),
        stride=per_axis(op, "stride", 2, 1),
        dilation=per_axis(op, "dilate", 2, 1),
        pad=per_axis(op, "pad", 2, 0),
    )
    weight = op.reshape(op.transpose(rest[0], 0, 2, 3, 1), KEEP, INFER, 1, 1)
    if not op.flag("no_bias") and len(rest) < 2:
        raise Refusal("it lacks its bias")
    bias = None if op.flag("no_bias") else rest[1]
    ones, zeros = (1, 1), (0, 0)
    conv = Conv(op.integer("num_filter"), patches.groups, ones, ones, ones, zeros, zeros)
    return op.step(conv, op.step(patches, x, offsets, mask), weight, bias, None)


@operator("BilinearSampler", heavy=True)
def bilinear_sampler(op: Lowering) -> Step:
    return op.step(GridSample(), *op.inputs)


@operator("GridGenerator")
def grid_generator(op: Lowering) -> Step:
    """affine and warp."""
    op.ignore("target_shape")
    affine = op.choice("transform_type", ("affine", "warp")) == "affine"
    return op.step(MakeGrid(_size(op, "target_shape") if affine else ()), op.x)


@operator("SpatialTransformer", heavy=True)
def spatial_transformer(op: Lowering) -> Step:
    op.choice("transform_type", ("affine",))
    op.choice("sampler_type", ("bilinear",))
    grid = op.step(MakeGrid(_size(op, "target_shape")), op.inputs[1])
    return op.step(GridSample(), op.x, grid)


@operator("Correlation", heavy=True)
def correlation(op: Lowering) -> Term:
    """Up to 41 by 41 displacements."""
    kernel, stride, apart = (
        at_least(op, key, 1, 1) for key in ("kernel_size", "stride1", "stride2")
    )
    far, pad = at_least(op, "max_displacement", 0, 1), at_least(op, "pad_size", 0, 0)
    if (reach := far // apart) > _MAX_REACH:
        raise Refusal("it has too many displacements")
    first, second = (x.padded(4, (pad, pad), (pad, pad)) for x in op.terms)

    def moved(x: Term, down: int, right: int) -> Term:
        return x.slice(2, far + down, down - far or None).slice(3, far + right, right - far or None)

    shifts, centre = range(-reach * apart, reach * apart + 1, apart), moved(first, 0, 0)
    others = (moved(second, down, right) for down in shifts for right in shifts)
    maps = (centre * x if op.flag("is_multiply", True) else abs(centre - x) for x in others)
    y = concat(1, [each.via(Reduce("mean", (1,), keepdims=True)) for each in maps])
    window = Pool("avg", (), (kernel, kernel), (stride, stride), (0, 0), "valid")
    return y if kernel == stride == 1 else y.via(window)
