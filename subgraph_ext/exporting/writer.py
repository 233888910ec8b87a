"""Writes steps as ONNX nodes, by a table with a function for each kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..backend import Refusal
from ..ir.kinds import Frozen, Kind, Result
from ..ir.steps import FusedOp, Program, Step
from .builder import Builder
from .chains import Chains
from .protos import Contents
from .tensors import Tensor

FORMS: dict[type[Kind], Callable[..., Any]] = {}


def form(*kinds: type[Kind]) -> Callable[[Any], Any]:
    """Registers a function of the writer, the kind and the inputs. It gives the result or a list of
    several, or raises a Refusal. The writer applies the chains `pre` and `post`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FORMS.update(dict.fromkeys(kinds, function))
        return function

    return register


class StepRefused(Refusal):
    def __init__(self, reason: str, step: Step) -> None:
        super().__init__(reason)
        self.step = step


class Writer(Builder):
    step: Step  # the one that is being written
    program: Program

    def __init__(self, reserved: Iterable[str] = (), keeps_ranks: bool = False) -> None:
        """With `keeps_ranks`, a step whose rank would follow from sizes keeps that of the samples."""
        super().__init__(reserved)
        self.keeps_ranks = keeps_ranks
        self.values: dict[Step, Any] = {}
        self.sample_shapes: dict[Step, tuple[int, ...] | None] = {}
        self.notes: dict[Any, Any] = {}  # what one step's form leaves for another's
        self.quantized_layers: set[str] = set()  # the nodes that MXNet runs on integers
        self.unrounded_layers: list[str] = []  # quantized ones that were written in float32
        self._chains = Chains(self)
        self._named: set[Tensor] = set()

    def write(self, program: Program) -> list[Tensor]:
        """The outputs. The inputs must be in `values`."""
        self.program = program
        for step in program.steps:
            if step not in self.values:
                self.step, self.label = step, step.nodes[0] if step.nodes else self.label
                try:
                    self.values[step] = self._written(step)
                except Refusal as refusal:
                    raise StepRefused(refusal.reason, step) from None
        return [self.values[step] for step in program.outputs]

    def write_again(self, step: Step, source: Step, results: list[Tensor]) -> Tensor:
        """What a step gives where one that it follows from has other results."""
        present, steps = (self.program, self.step, self.label), Program([source, step]).steps
        for later in steps[steps.index(source) :]:
            if not later.constant:
                del self.values[later]
        self.values[source] = results if len(results) > 1 else results[0]
        (result,) = self.write(Program([step]))
        self.program, self.step, self.label = present
        return result

    def _written(self, step: Step) -> Any:
        if step.is_a(Frozen):
            return self.constant(step.data)
        inputs = [each and self.values[each] for each in step.inputs]
        if step.is_a(Result):
            return inputs[0][step.attrs.index] if isinstance(inputs[0], list) else inputs[0]
        if step.pre:
            inputs[0] = self.chain(inputs[0], step.pre)
        y = FORMS[type(step.attrs)](self, step.attrs, *inputs)
        return self.chain(y[0] if isinstance(y, list) and len(y) == 1 else y, step.post)

    def chain(self, x: Tensor, chain: Sequence[FusedOp]) -> Tensor:
        for fused in chain:
            x = self._chains.apply(x, fused, self.values[fused.operand] if fused.operand else None)
        return x

    def name(self, x: Tensor, name: str) -> bool:
        """Gives a tensor one of the reserved names, unless it has one."""
        if x in self._named or not (x.producer or x.value is not None):
            return False
        x.name = name
        self._named.add(x)
        return True

    def contents(self, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor]) -> Contents:
        """An output may be an input of the same name, but is else a node's result of its own."""
        named = []
        for name, x in outputs.items():
            if x not in inputs or x.name != name:
                x = x if x.producer and self.name(x, name) else self.copy(x)
                self.name(x, name)
            named.append(x)
        return Contents(self.operations, inputs, named)
