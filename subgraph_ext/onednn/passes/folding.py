"""Moves work into a layer's weights, bias and padding."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from ...ir.kinds import INFER, Dense, Fill, Map, Pad, Reshape
from ...ir.steps import MAX_FUSED_OPS, FusedOp, Program, Step
from .patterns import ANY, Pattern, is_conv, is_layer, owned_input

_SCALES, _SHIFTS = ("mul", "div"), ("add", "sub")
_pads_with_zeros = Pattern(Pad, mode="constant", value=0, before=ANY, after=ANY)


def fold_padding(program: Program, step: Step) -> None:
    pad = owned_input(program, step, _pads_with_zeros) if is_conv(step) else None
    if pad is None or any(pad.attrs.before[:2] + pad.attrs.after[:2]):
        return
    attrs = replace(
        step.attrs,
        pad_begin=tuple(map(sum, zip(step.attrs.pad_begin, pad.attrs.before[2:]))),
        pad_end=tuple(map(sum, zip(step.attrs.pad_end, pad.attrs.after[2:]))),
    )
    inputs = [pad.inputs[0], *step.inputs[1:]]
    step.become(step, inputs=inputs, attrs=attrs, nodes=step.nodes + pad.nodes)


def fold_scales_and_shifts(program: Program) -> None:
    """A scale is packed with the weight, so layers that share one fold only a scale they share."""
    program.rewrite(_take_scale_or_shift, Map)
    by_weight: dict[Step, list[Step]] = defaultdict(list)
    for step in program.steps:
        if not step.constant and is_layer(step):
            by_weight[step.inputs[1]].append(step)
    if not any(layer.folded for layers in by_weight.values() for layer in layers):
        return
    for layers in by_weight.values():
        alike = len(set(map(_scales, layers))) == 1
        for layer in layers:
            if _scales(layer) and not alike:
                layer.post, layer.folded = layer.folded, ()
            elif layer.folded:
                _fold(program, layer)
    program.refresh()


def _channel_axis(layer: Step) -> int:
    return -1 if layer.is_a(Dense) else 1


def _by_channel(program: Program, layer: Step, fused: FusedOp) -> FusedOp | None:
    """The op with a number or a constant vector, if it varies with the channel alone."""
    operand = fused.operand
    if operand is None:
        return fused
    if not operand.constant:
        return None
    inner_axes = 0 if layer.is_a(Dense) else len(layer.attrs.stride)
    if fused.axis is not None:
        positive = None if layer.rank is None else layer.rank - 1 - inner_axes
        fits = fused.axis in (positive, -1 - inner_axes)
        return fused._replace(axis=_channel_axis(layer)) if fits else None
    shape = operand.shape
    if shape is None or fused.strict or len(shape) > (layer.rank or 1):
        return None
    channels = shape[-1 - inner_axes] if len(shape) > inner_axes else 1
    if math.prod(shape) != channels or channels not in (1, layer.attrs.channels):
        return None
    vector = program.constants.make(Reshape((INFER,)), [operand])
    return FusedOp(fused.fn, operand=vector, axis=_channel_axis(layer))


def _take_scale_or_shift(program: Program, step: Step) -> None:
    fused = step.sole_op()
    if fused is None or fused.fn not in _SCALES + _SHIFTS:
        return
    sides = [(step.inputs[0], fused)]
    if fused.fn in ("mul", "add") and fused.operand and fused.axis is None:
        sides.append((fused.operand, fused._replace(operand=step.inputs[0])))
    for layer, own in sides:
        if not is_layer(layer) or layer.post or not program.only_read_once(layer):
            continue
        taken = _by_channel(program, layer, own)
        has_room = len(layer.folded) + 1 < MAX_FUSED_OPS  # the layer's own bias will take one too
        if taken and has_room and all(each.constant for each in layer.reads()[1:]):
            nodes = tuple(dict.fromkeys(layer.nodes + step.nodes))
            step.become(layer, folded=(*layer.folded, taken), nodes=nodes)
            return


def _scales(layer: Step) -> tuple[FusedOp, ...]:
    return tuple(fused for fused in layer.folded if fused.fn in _SCALES)


def _fold(program: Program, layer: Step) -> None:
    def applied(chain: tuple[FusedOp, ...], start: float) -> Step | None:
        vector = program.constants.make(Fill(start, (1,)), [])
        post = [fused._replace(axis=None, strict=False) for fused in chain]
        return program.constants.make(Map(), [vector], post) if chain else None

    x, weight, bias, _ = layer.inputs
    own = [FusedOp("add", operand=bias, axis=_channel_axis(layer))] if bias else []
    chain = (*own, *layer.folded)
    first_shift = next((i for i, fused in enumerate(chain) if fused.fn in _SHIFTS), len(chain))
    layer.inputs = [x, weight, applied(chain[first_shift:], 0.0), applied(_scales(layer), 1.0)]
    # What follows a shift can magnify the rounding of sums that the shift cancels. The runtime
    # sees the values, live ones too, and where that matters it applies the chain as it is.
    layer.folded = chain if first_shift < len(chain) - 1 else ()
