"""Lowers alike nodes once. Unrolled and bucketed graphs repeat a few nodes thousands of times."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Optional

from ..backend import Refusal
from ..graph import Node, Spec
from .kinds import Input
from .lowering import lower_node, with_constant_shapes
from .quantized import is_quantized
from .steps import Program, Shared, Step

_INPUT = Input()
Outline = tuple[Optional[int], Optional[str], Optional[str]]  # a tensor's rank, dtype and storage


class Template:
    """The steps of a node, on stand-ins for its inputs. They are never changed."""

    def __init__(self, inputs: list[Step], outputs: list[Step]) -> None:
        self._inputs, self.outputs = inputs, outputs
        self._steps = [step for step in Program(outputs).steps if not step.is_a(Input)]

    def apply(self, node: Node, inputs: Sequence[Step], known: Shared) -> list[Step]:
        """The outputs of a copy of the steps, on real inputs."""
        real: dict[Any, Any] = dict(zip(self._inputs, inputs))
        for model in self._steps:
            reads, post = tuple(map(real.get, model.inputs)), model.post
            for fused in post:
                if fused.operand:
                    post = tuple([each.reading(real.get(each.operand)) for each in post])
                    break
            key = (model.attrs.key, reads, post)
            if (step := known.steps.get(key)) is None:
                step = known.steps[key] = Step(model.attrs, list(reads), (), post=post)
                step.constant, step.rank, step.dtype = model.constant, model.rank, model.dtype
            if model.nodes:
                step.nodes += (node.name,)
            real[model] = step
        return with_constant_shapes(node, [real[step] for step in self.outputs])


def template_of(node: Node, inputs: Sequence[Step]) -> Template | None:
    """None for a node that is refused or draws, or whose steps depend on its body, its neighbours or a size."""
    if node.subgraphs or is_quantized(node):
        return None
    facts = [
        (_outline(source.specs.get(output)), step.constant, step.rank, step.dtype)
        for (source, output), step in zip(node.inputs, inputs)
    ]
    outputs = tuple(zip(node.specs, map(_outline, node.specs.values())))
    return _template(node.op, tuple(node.attrs.items()), outputs, *facts)


@functools.lru_cache(4096)
def _outline(spec: Spec | None) -> Outline:
    shape, dtype, stype = spec or Spec()
    return None if shape is None else len(shape), dtype, stype


class _HiddenSize:
    """Stops a function that looks at a size, since its steps would not suit the other nodes."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


def _spec(rank: int | None, dtype: str | None, stype: str | None) -> Spec:
    shape: Any = None if rank is None else (_HiddenSize(),) * rank
    return Spec(shape, dtype, stype)


@functools.lru_cache(4096)
def _template(op: str, attrs: Any, outputs: Any, *facts: Any) -> Template | None:
    node, inputs = Node(op, "node", [Node("null", "input") for _ in facts]), []
    node.attrs, node.specs = dict(attrs), {index: _spec(*outline) for index, outline in outputs}
    for ref, (outline, constant, rank, dtype) in zip(node.inputs, facts):
        ref.node.specs = {0: _spec(*outline)}
        inputs.append(Step(_INPUT, constant=constant, rank=rank, dtype=dtype))
    try:
        results = lower_node(node, inputs, known := Shared())
    except (Refusal, TypeError):
        return None
    draws = any(step.attrs.varies for step in known.steps.values())
    return None if draws else Template(inputs, results)
