"""Loops, branches and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...ir import kinds
from ...ir.steps import Step
from ..chains import sigmoid
from ..tensors import Size, Tensor
from ..writer import Writer, form

# ONNX's operator, and which of MXNet's gates it takes in turn.
_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_relu": ("RNN", (0,)),
    "rnn_tanh": ("RNN", (0,)),
}


def _truth(condition: Tensor) -> Tensor:
    return condition.reshape().cast("bool")


def _first_of(step: Step) -> Step:
    """The step that its first input is a result of."""
    source = step.inputs[0]
    return source.inputs[0] if source.is_a(kinds.Result) else source


@form(kinds.LoopBegin)
def loop_begin(g: Writer, kind: kinds.LoopBegin, *inputs: Tensor) -> list[Tensor]:
    """ONNX's Loop tests before it begins and after each round, so `loop_test` opens that."""
    if kind.rounds:
        return list(inputs)
    changing = kind.sequences + kind.states
    sequences, states = inputs[: kind.sequences], inputs[kind.sequences : changing]
    body = g.begin_scan(states, sequences)
    g.notes[body] = states, sequences
    return [*body.inputs[kind.states :], *body.inputs[: kind.states], *inputs[changing:]]


@form(kinds.LoopTest)
def loop_test(g: Writer, kind: kinds.LoopTest, *inputs: Tensor) -> list[Tensor]:
    *states, condition = inputs
    body = g.begin([("int64", ()), ("bool", ()), *(x.type for x in states)])
    g.notes[body] = states, _truth(condition)
    return body.inputs[2:]


def _padded(g: Writer, x: Tensor, rows: int) -> Tensor:
    y = g.Concat(x, g.full([rows - x.size(0), *x.sizes[1:]], 0, x.dtype), axis=0)
    y.shape = (rows, *x.dims[1:])
    return y


def _end_while(g: Writer, rounds: int, states: Sequence[Tensor], outputs: Sequence[Tensor]) -> Any:
    (first, begins), test = g.notes[g.open_bodies[-1]], _first_of(g.step)
    begin = _first_of(test)
    passed = g.values[begin] if begin.attrs.values else []
    goes_on = _truth(g.write_again(test.inputs[-1], begin, [*states, *passed[len(states) :]]))
    if not outputs:
        return g.end_loop(rounds, begins, first, [goes_on, *states])
    # Only a round shows the outputs' shapes, so one runs in any case, and may then be undone.
    results = g.end_loop(rounds, g.constant(True), first, [goes_on & begins, *states, *outputs])
    stacks = [_padded(g, x, rounds) for x in results[len(states) :]]
    zeros = [g.full(x.sizes, 0, x.dtype) for x in stacks]
    bodies = []
    for values in ([*results[: len(states)], *stacks], [*first, *zeros]):
        g.begin()
        bodies.append(g.end(values))
    return g.branch(begins, *bodies)


@form(kinds.LoopEnd)
def loop_end(g: Writer, kind: kinds.LoopEnd, sequence: Tensor, *inputs: Tensor) -> list[Tensor]:
    outputs, states = inputs[kind.states :][: kind.outputs], inputs[kind.states + kind.outputs :]
    if kind.rounds:
        results = _end_while(g, kind.rounds, states, outputs)
    else:
        first, sequences = g.notes[g.open_bodies[-1]]
        results = g.end_scan(first, sequences, [*states, *outputs])
    return [*results[kind.states :], *results[: kind.states]]


@form(kinds.BranchBegin)
def branch_begin(
    g: Writer, kind: kinds.BranchBegin, condition: Tensor, *values: Tensor
) -> list[Tensor]:
    body = g.begin()
    return [condition, *(g.copy(x, body) for x in values)]


@form(kinds.BranchEnd)
def branch_end(g: Writer, kind: kinds.BranchEnd, *inputs: Tensor) -> list[Tensor]:
    body = g.end(inputs[-kind.outputs :])
    if kind.completes:
        return g.branch(_truth(inputs[kind.outputs]), g.notes[inputs[0]], body)
    g.notes[body.outputs[0]] = body
    return body.outputs


def _weights(kind: kinds.Recurrent, vector: Tensor) -> list[list[Tensor]]:
    """For each layer and direction: the matrices of the input, the state and any projection, and
    then the two biases. MXNet's vector has all the matrices first."""
    rows, width = len(_CELLS[kind.cell][1]) * kind.units, kind.projection or kind.units
    directions = 1 + kind.bidirectional

    def matrices(features: Any) -> list[tuple[Any, ...]]:
        return [(rows, features), (rows, width), *[(width, kind.units)] * bool(kind.projection)]

    def shapes(features: Size) -> list[list[tuple[Any, ...]]]:
        later = [matrices(directions * width)] * ((kind.layers - 1) * directions)
        return [
            *[matrices(features)] * directions,
            *later,
            *[[(rows,)] * 2] * (kind.layers * directions),
        ]

    # From the vector and not from the data, whose sizes are open, so that all this folds away.
    others = sum(math.prod(shape) for group in shapes(0) for shape in group)
    groups: list[list[Tensor]] = []
    end: Size = 0
    for group in shapes((vector.size(0) - others) // (directions * rows)):
        groups.append([])
        for shape in group:
            begin, end = end, end + math.prod(shape)
            groups[-1].append(vector.slice(0, begin, end).reshape(*shape))
    return [a + b for a, b in zip(groups, groups[len(groups) // 2 :])]


def _standard_layer(
    g: Writer, kind: kinds.Recurrent, x: Tensor, weights: list[list[Tensor]], states: list[Tensor]
) -> list[Tensor]:
    op, order = _CELLS[kind.cell]

    def stacked(*places: int) -> Tensor:
        def gates(own: list[Tensor]) -> Tensor:
            parts = (
                own[at].slice(0, n * kind.units, (n + 1) * kind.units)
                for at in places
                for n in order
            )
            return g.Concat(*parts, axis=0).unsqueeze(0)

        return g.Concat(*map(gates, weights), axis=0)

    y, *last = g.add(
        op,
        *(x, stacked(0), stacked(1), stacked(2, 3), None, *states),
        results=1 + len(states),
        hidden_size=kind.units,
        direction="bidirectional" if kind.bidirectional else None,
        activations=(kind.cell[4:].title(),) * len(weights) if op == "RNN" else None,
        linear_before_reset=1 if op == "GRU" else None,
    )
    if not kind.bidirectional:
        return [g.Squeeze(y, [1]), *last]
    y = y.transpose(0, 2, 1, 3)
    return [y.reshape(*y.sizes[:2], 2 * kind.units), *last]


def _projected_layer(
    g: Writer, kind: kinds.Recurrent, x: Tensor, weights: list[list[Tensor]], states: list[Tensor]
) -> list[Tensor]:
    """ONNX's LSTM has no projection."""
    results = []
    for direction, (of_input, of_state, projection, *biases) in enumerate(weights):
        way = -1 if direction else 1
        sums = (x @ of_input.transpose(1, 0) + (biases[0] + biases[1])).slice(0, None, None, way)
        first = [g.Gather(each, g.constant(direction, "int64")) for each in states]
        body = g.begin_scan(first, [sums])
        state, memory, item = body.inputs
        i, f, c, o = g.Split(g.Gemm(state, of_state, item, transB=1), axis=1, results=4)
        memory = sigmoid(g, f) * memory + sigmoid(g, i) * g.Tanh(c)
        state = g.Gemm(sigmoid(g, o) * g.Tanh(memory), projection, transB=1)
        *last, y = g.end_scan(first, [sums], [state, memory, state])
        results.append([y.slice(0, None, None, way), *(each.unsqueeze(0) for each in last)])
    return [g.Concat(*parts, axis=axis) for parts, axis in zip(zip(*results), (2, 0, 0))]


@form(kinds.Recurrent)
def recurrent(
    g: Writer, kind: kinds.Recurrent, x: Tensor, vector: Tensor, *states: Tensor
) -> list[Tensor]:
    weights, directions, last = _weights(kind, vector), 1 + kind.bidirectional, []
    layer = _projected_layer if kind.projection else _standard_layer
    for at in range(0, len(weights), directions):
        first = [each.slice(0, at, at + directions) for each in states[: kind.results() - 1]]
        x, *own = layer(g, kind, x, weights[at : at + directions], first)
        last.append(own)
    return [x, *(g.Concat(*parts, axis=0) for parts in zip(*last))]
