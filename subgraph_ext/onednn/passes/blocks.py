"""Squeeze-and-excitation and channel shuffle, each as one step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.kinds import INFER, KEEP, Excite, ExpandDims, Reshape, Shuffle, SwapAxes, Transpose
from ...ir.steps import FusedOp, Program, Step
from .patterns import ANY, Pattern, is_dense, is_global_mean, is_one_by_one, owned_input

_is_gate = Pattern(Excite, rank=ANY, channels=ANY)
_expands = Pattern(ExpandDims, axis=ANY)
_flattens = Pattern(Reshape, codes=(KEEP, INFER), reverse=False)
# Attention's heads are also split, swapped and merged, but in reverse, and they stay views.
_reshapes = Pattern(Reshape, codes=ANY, reverse=False)
_swaps = Pattern(SwapAxes, first=ANY, second=ANY)
_transposes_1_and_2 = Pattern(Transpose, axes=lambda axes: axes == (0, 2, 1, *range(3, len(axes))))


def _is_small_layer(step: Step) -> bool:
    return is_dense(step) or (is_one_by_one(step) and step.attrs.groups == 1)


def _unfolded(layer: Step) -> tuple[list[Any], tuple[FusedOp, ...]]:
    """A small layer's weight, bias and scale, and its fused ops. Folding would save it nothing."""
    if not layer.folded:
        return layer.inputs[1:], layer.post
    chain = (fused._replace(axis=1) if fused.operand else fused for fused in layer.folded)
    return [layer.inputs[1], None, None], (*chain, *layer.post)


def _adds_unit_axes(step: Step, gate: Step) -> int:
    """How many axes of size 1 a step appends to a gate, if it does nothing else."""
    rank, channels = gate.attrs.rank, gate.attrs.channels
    if _expands(step):
        return step.attrs.axis == -1 or 2 <= step.attrs.axis <= rank
    if not _reshapes(step):
        return 0
    codes = step.attrs.codes
    heads = ((KEEP, KEEP), (KEEP, INFER), (KEEP, channels), (INFER, channels))
    return max(0, len(codes) - rank) if codes[:2] in heads and set(codes[2:]) == {1} else 0


def recognise_excitation(program: Program, step: Step) -> None:
    first = owned_input(program, step)
    if first is None or not all(fused.by_channel() for fused in first.post):
        return
    if _is_gate(first) and (added := _adds_unit_axes(step, first)):
        attrs = replace(first.attrs, rank=first.attrs.rank + added)
        step.become(first, attrs=attrs, nodes=first.nodes + step.nodes, rank=attrs.rank)
        return
    if not (_is_small_layer(step) and _is_small_layer(first) and is_dense(step) == is_dense(first)):
        return
    reader = owned_input(program, first, _flattens) if is_dense(first) else first
    mean = reader and owned_input(program, reader, is_global_mean)
    if not (reader and mean) or mean.post:
        return
    flattened = reader.nodes if is_dense(first) else ()
    (squeezing, inner), (expanding, post) = _unfolded(first), _unfolded(step)
    step.become(
        step,
        attrs=Excite(2 if is_dense(step) else len(step.attrs.stride) + 2, step.attrs.channels),
        inputs=[mean.inputs[0], *squeezing, *expanding],
        inner=inner,
        post=post,
        folded=(),
        nodes=mean.nodes + flattened + first.nodes + step.nodes,
    )


def recognise_shuffle(program: Program, step: Step) -> None:
    swap = owned_input(program, step) if _reshapes(step) else None
    split = swap and owned_input(program, swap, _reshapes)
    if not (swap and split) or split.rank == 4:
        return
    if _swaps(swap) and {swap.attrs.first, swap.attrs.second} == {1, 2}:
        rank = None
    elif _transposes_1_and_2(swap):
        rank = len(swap.attrs.axes)
    else:
        return
    nodes = split.nodes + swap.nodes + step.nodes
    step.become(
        step, attrs=Shuffle(split.attrs, step.attrs, rank), inputs=split.inputs, nodes=nodes
    )
