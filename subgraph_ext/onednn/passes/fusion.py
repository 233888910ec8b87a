"""The one rule of fusion: a function joins a neighbour whose tensor has no other reader."""

from __future__ import annotations

from ...ir.kinds import Map
from ...ir.steps import MAX_FUSED_OPS, Program, Step
from .patterns import owned_input

_MIRRORED = {
    "add": "add", "mul": "mul", "max": "max", "min": "min",
    "sub": "rsub", "div": "rdiv", "pow": "rpow",
}  # fmt: skip


def fuse_into_producer(program: Program, step: Step) -> None:
    first, *rest = step.post
    sides = [(step.inputs[0], first)]
    # A vector is the side that broadcasts, and makes a poor start for the chain.
    if first.operand and first.operand.rank != 1 and first.axis is None and first.fn in _MIRRORED:
        mirrored = first._replace(fn=_MIRRORED[first.fn], operand=step.inputs[0])
        sides.append((first.operand, mirrored))
    # A producer with no post-ops yet can still add in registers.
    for producer, fused in sorted(sides, key=lambda side: len(side[0].post)):
        post = (*producer.post, fused, *rest)
        has_room = len(producer.folded + post) <= MAX_FUSED_OPS  # the runtime may unfold a layer
        fusable = producer.attrs.computes and not producer.constant and has_room
        if fusable and program.only_read_once(producer):
            nodes = tuple(dict.fromkeys(producer.nodes + step.nodes))
            step.become(producer, post=post, nodes=nodes, rank=step.rank)
            return


def fuse_into_reader(program: Program, step: Step) -> None:
    """A convolution applies scalars and per-channel constants as it reads, before any padding."""
    source = owned_input(program, step) if "pre" in step.attrs.chains else None
    if source is None or not source.is_a(Map) or source.constant:
        return
    if all(fused.by_channel() for fused in source.post):
        inputs = [source.inputs[0], *step.inputs[1:]]
        step.become(step, inputs=inputs, pre=source.post, nodes=step.nodes + source.nodes)
