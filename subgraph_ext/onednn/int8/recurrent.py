"""A stack of recurrent layers as loops round int8 dense layers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...ir import kinds
from ...ir.kinds import INFER, Concat, Kind, Map, Range, Slice, Split
from ...ir.steps import RELU, FusedOp, Shared, Step
from ..precision import frozen
from .rounding import Rounded, round_balanced

_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}
_SIGMOID, _TANH = FusedOp("sigmoid"), FusedOp("tanh")


class Sweep(NamedTuple):
    """One direction of one layer."""

    matrices: list[Rounded]  # from the input, from the state, and perhaps a projection
    biases: np.ndarray  # of the first two


class RecurrentStack:
    def __init__(self, name: str, parameters: np.ndarray, layer: Step, for_products: bool) -> None:
        self._kind, self._nodes = kind, _ = layer.attrs, layer.nodes
        self._directions = directions = 1 + kind.bidirectional
        rows, width = _GATES[kind.cell] * kind.units, kind.projection or kind.units
        count = kind.layers * directions
        later = [(rows, width), *[(width, kind.units)] * bool(kind.projection)]
        fixed = count * (2 * rows + sum(map(math.prod, later)))
        upper = (count - directions) * rows * directions * width
        features, rest = divmod(parameters.size - fixed - upper, directions * rows)
        if rest or features < 1:
            raise ValueError(f"'{layer.nodes[0]}' cannot have {parameters.size} parameters")
        self._biases = parameters[-2 * rows * count :]
        self._sweeps, end = [], 0
        for index, biases in enumerate(self._biases.reshape(count, 2, rows)):
            matrices = []
            for shape in (rows, features if index < directions else directions * width), *later:
                begin, end = end, end + math.prod(shape)
                values = parameters[begin:end].reshape(shape)
                matrices.append(round_balanced(name, values, for_products))
            self._sweeps.append(Sweep(matrices, biases))
        self.error = max(each.error for sweep in self._sweeps for each in sweep.matrices)
        self._known = Shared()

    def parameters(self) -> Step:
        """MXNet's vector again, for the float32 layer."""
        matrices = (each.as_floats() for sweep in self._sweeps for each in sweep.matrices)
        parts = [self._known.make(kinds.Reshape((INFER,)), [each]) for each in matrices]
        return self._known.make(Concat(0), [*parts, frozen("bias", self._biases)])

    def results(self, x: Step, firsts: list[Step]) -> list[Step]:
        """The last layer's outputs, and the last of each kind of state."""
        self._known = Shared()
        lasts = []
        for layer in range(self._kind.layers):
            outputs = []
            for direction in range(self._directions):
                index = layer * self._directions + direction
                own = Slice((Range(0, 1, index, index + 1),))
                states = [self._step(kinds.Squeeze((0,)), self._step(own, each)) for each in firsts]
                output, *last = self._sweep(index, x, states, backwards=direction > 0)
                outputs.append(output)
                lasts.append([self._step(kinds.ExpandDims(0), each) for each in last])
            x = self._step(Concat(2), *outputs) if outputs[1:] else outputs[0]
        return [x, *(self._step(Concat(0), *each) for each in zip(*lasts))]

    def _step(self, kind: Kind, *inputs: Step, post: tuple[FusedOp, ...] = ()) -> Step:
        step = self._known.make(kind, inputs, post)
        step.nodes = self._nodes
        return step

    def _results(self, kind: Kind, *inputs: Step) -> list[Step]:
        return self._known.results(self._step(kind, *inputs))

    def _map(self, x: Step, *chain: FusedOp) -> Step:
        return self._step(Map(), x, post=chain)

    def _dense(self, x: Step, matrix: Rounded, bias: Any, *post: FusedOp) -> Step:
        rows = len(matrix.scale)
        vectors = frozen("bias", np.broadcast_to(bias, rows)), frozen("scale", matrix.scale)
        if matrix.units:
            x = self._map(x, *matrix.by_units())
        return self._step(kinds.IntegerDense(rows), x, matrix.weight, *vectors, post=post)

    def _sweep(self, index: int, x: Step, states: list[Step], backwards: bool) -> list[Step]:
        def in_order(sequence: Step) -> Step:
            return self._step(Slice((Range(0, -1),)), sequence) if backwards else sequence

        sweep = self._sweeps[index]
        sums = self._dense(in_order(x), sweep.matrices[0], sweep.biases[0])
        begin = kinds.LoopBegin(1, len(states), 1, f"{self._nodes[0]} {index}")
        item, *present, sequence = self._results(begin, sums, *states, sums)
        following = self._cell(sweep, item, *present)
        end = kinds.LoopEnd(1, len(states))
        outputs, *last = self._results(end, sequence, *present, following[0], *following)
        return [in_order(outputs), *last]

    def _cell(
        self, sweep: Sweep, item: Step, state: Step, memory: Step | None = None
    ) -> list[Step]:
        def recurrent(*post: FusedOp) -> Step:
            return self._dense(state, sweep.matrices[1], sweep.biases[1], *post)

        def times(operand: Step | None) -> FusedOp:
            return FusedOp("mul", operand=operand)

        def plus(operand: Step) -> FusedOp:
            return FusedOp("add", operand=operand)

        cell = self._kind.cell
        if cell == "gru":
            given, own = (self._results(Split(-1, 3), each) for each in (item, recurrent()))
            new = self._map(given[0], plus(own[0]), _SIGMOID, times(own[2]), plus(given[2]), _TANH)
            change = self._map(state, FusedOp("sub", operand=new))
            return [self._map(given[1], plus(own[1]), _SIGMOID, times(change), plus(new))]
        if cell != "lstm":
            return [recurrent(plus(item), RELU if cell == "rnn_relu" else _TANH)]
        admit, keep, new, show = self._results(Split(-1, 4), recurrent(plus(item)))
        admitted = self._map(admit, _SIGMOID, times(self._map(new, _TANH)))
        memory = self._map(keep, _SIGMOID, times(memory), plus(admitted))
        output = self._map(show, _SIGMOID, times(self._map(memory, _TANH)))
        if self._kind.projection:
            output = self._dense(output, sweep.matrices[2], 0.0)
        return [output, memory]
