"""Attention as one step, and its projections as one layer."""

from __future__ import annotations

from collections import defaultdict

from ...ir import kinds
from ...ir.kinds import INFER, KEEP
from ...ir.steps import MAX_FUSED_OPS, FusedOp, Program, Step, make
from .patterns import ANY, Pattern, is_dense, owned_input

_is_product = Pattern(kinds.Matmul, strict=ANY)
_is_softmax = Pattern(kinds.Softmax, axis=ANY, log=False, temperature=ANY)
_stacks_matrices = Pattern(kinds.Reshape, codes=(INFER, KEEP, KEEP), reverse=True)
_keeps_matrices = Pattern(
    kinds.Reshape, codes=lambda codes: codes[-2:] == (KEEP, KEEP), reverse=True
)
# The input of which a kind reads only the shape.
_SHAPE_INPUT = {
    **dict.fromkeys((kinds.Fill, kinds.Arange, kinds.Size), 0),
    **dict.fromkeys((kinds.Broadcast, kinds.ReshapeLike, kinds.SliceLike), 1),
}


def drop_round_trip(program: Program, step: Step) -> None:
    """Removes the splitting of a stack of matrices into heads, where it is at once undone."""
    outer = owned_input(program, step, _stacks_matrices) if _is_product(step) else None
    inner = outer and owned_input(program, outer, _keeps_matrices)
    if outer and inner and inner.inputs[0].rank == 3:
        step.inputs[0] = inner.inputs[0]
        step.nodes += inner.nodes + outer.nodes


def _is_uniform_scale(fused: FusedOp) -> bool:
    operand = fused.operand
    is_root = operand and operand.sole_op() == FusedOp("sqrt")
    is_uniform = not operand or (is_root and operand.inputs[0].is_a(kinds.Size))
    return fused.fn in ("mul", "div") and bool(is_uniform)


def _unscaled(step: Step) -> Step:
    fused = step.sole_op()
    return step.inputs[0] if fused and _is_uniform_scale(fused) else step


def detach_masks(program: Program) -> None:
    """A mask that takes its shape from the scores would be a second reader, and so store them."""
    program.rewrite(_detach_mask, *_SHAPE_INPUT)


def _detach_mask(program: Program, step: Step) -> None:
    at = _SHAPE_INPUT[type(step.attrs)]
    if at >= len(step.inputs) or step.inputs[at] is None:
        return
    product = _unscaled(step.inputs[at])
    if _is_product(product) and not (product.post or product.constant):
        queries, keys = product.inputs
        step.inputs[at] = make(kinds.LikeProduct(), [_unscaled(queries), keys], step.nodes)


def recognise_attention(program: Program, step: Step) -> None:
    softmax = owned_input(program, step, _is_softmax) if _is_product(step) else None
    product = softmax and owned_input(program, softmax, _is_product)
    if not (softmax and product and softmax.attrs.axis in (-1, (product.rank or 0) - 1)):
        return
    queries, keys = product.inputs
    scores, nodes = product.post, product.nodes + softmax.nodes + step.nodes
    scale = queries.sole_op() if owned_input(program, product) else None
    if scale and _is_uniform_scale(scale) and len(scores) < MAX_FUSED_OPS:
        queries, scores, nodes = queries.inputs[0], (scale, *scores), nodes + queries.nodes
    kind = kinds.Attention(softmax.attrs.temperature, product.attrs.strict and step.attrs.strict)
    inputs = [queries, keys, step.inputs[1]]
    step.become(step, attrs=kind, inputs=inputs, inner=scores, middle=softmax.post, nodes=nodes)


def _can_join(layer: Step) -> bool:
    _, weight, bias, scale = layer.inputs
    whole_bias = bias is None or bias.shape == (layer.attrs.channels,)
    return weight.constant and scale is None and whole_bias and not (layer.post or layer.folded)


def join_projections(program: Program) -> None:
    """Dense layers that read one tensor become one, of which each takes a slice.

    The joined weight is a copy, so a weight that layers share joins the same others or none.
    """
    siblings: dict[object, list[Step]] = defaultdict(list)
    for step in program.steps:
        if is_dense(step) and not step.constant:
            key = (step.inputs[0], step.inputs[2] is None) if _can_join(step) else step
            siblings[key].append(step)
    position = {step: index for index, step in enumerate(program.steps)}
    companies: dict[Step, set[tuple[Step, ...]]] = defaultdict(set)
    for layers in siblings.values():
        layers.sort(key=lambda layer: position[layer.inputs[1]])
        weights = tuple(layer.inputs[1] for layer in layers)
        for weight in weights:
            companies[weight].add(weights)
    joined = False
    for layers in siblings.values():
        weights = tuple(layer.inputs[1] for layer in layers)
        if len(set(weights)) == len(layers) > 1 and all(len(companies[w]) == 1 for w in weights):
            _join(program, layers)
            joined = True
    if joined:
        program.refresh()


def _join(program: Program, layers: list[Step]) -> None:
    def joined(index: int) -> Step | None:
        parts = [layer.inputs[index] for layer in layers]
        return parts[0] and program.constants.make(kinds.Concat(0), parts)

    nodes = (name for layer in layers for name in layer.nodes)
    channels = sum(layer.attrs.channels for layer in layers)
    whole = make(kinds.Dense(channels), [layers[0].inputs[0], joined(1), joined(2), None], nodes)
    end = 0
    for layer in layers:
        begin, end = end, end + layer.attrs.channels
        layer.become(make(kinds.Slice((kinds.Range(-1, 1, begin, end),)), [whole], layer.nodes))
