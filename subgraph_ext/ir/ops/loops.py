"""Loops and branches. A body's steps stand in the plan itself, between a beginning and an end.

All that is not constant enters through the beginning, so no pass can move it into the body.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...backend import Refusal
from ...graph import Graph, Ref
from ...graph.control_flow import body_inputs, loop_variables
from ..kinds import BranchBegin, BranchEnd, LoopBegin, LoopEnd, LoopTest
from ..lowering import FLOAT32_OR_INTEGER, Lowering, operator
from ..steps import Step


def _lowered(op: Lowering, body: Graph, inputs: Sequence[Step]) -> list[Step]:
    """The body's outputs, from a step for each of its variables."""
    values = dict(zip(map(Ref, body.variables), inputs))
    for node in (node for node in body.nodes if not node.is_variable):
        try:
            outputs = op.lower_inner(node, [values[ref] for ref in node.inputs])
        except Refusal as refusal:
            raise Refusal(f"its body's node '{node.name}' is left: {refusal.reason}") from None
        values.update({Ref(node, index): step for index, step in enumerate(outputs)})
    return [values[ref] for ref in body.outputs]


def _varying(steps: Sequence[Step]) -> list[Step]:
    return [each for each in dict.fromkeys(steps) if not each.constant]


def _entered(steps: Sequence[Step], outer: Sequence[Step], inner: Sequence[Step]) -> list[Step]:
    passed = dict(zip(outer, inner))
    return [passed.get(each, each) for each in steps]


def _require_shapes(op: Lowering) -> None:
    if op.node.shape is None:
        raise Refusal("no samples show that its results keep their shapes")


def scan(
    op: Lowering,
    sequences: Sequence[Step],
    states: Sequence[Step],
    others: Sequence[Step],
    body: Callable[..., list[Step]],
) -> list[Step]:
    """`body` takes the items, the states and the others, and gives outputs and the next states."""
    changing, passed = len(sequences) + len(states), [sequences[0], *_varying(others)]
    begin = LoopBegin(len(sequences), len(states), len(passed), op.node.name)
    entering = op.results(begin, *sequences, *states, *passed)
    results = body(*entering[:changing], *_entered(others, passed, entering[changing:]))
    end = LoopEnd(len(results) - len(states), len(states))
    return op.results(end, entering[changing], *entering[len(sequences) : changing], *results)


@operator("_foreach", heavy=True, dtypes=FLOAT32_OR_INTEGER)
def foreach(op: Lowering) -> list[Step]:
    """Where every node of its body is taken. Else MXNet runs the loop, and the body has regions of
    its own, whose weights are not frozen."""
    op.ignore("num_outputs", "num_out_data", "remain_locs")
    sequences, states = (len(op.integers(f"in_{key}_locs", ())) for key in ("data", "state"))
    if not sequences:
        raise Refusal("it has no sequence")

    def body(*inputs: Step) -> list[Step]:
        return _lowered(op, op.node.subgraphs[0], body_inputs(op.node, inputs)[0])

    end = sequences + states
    return scan(op, op.inputs[:sequences], op.inputs[sequences:end], op.inputs[end:], body)


@operator("_while_loop", heavy=True, dtypes=FLOAT32_OR_INTEGER)
def while_loop(op: Lowering) -> list[Step]:
    """As `_foreach`, if the loop variables keep their shapes, at the samples' sizes and at others.
    Outputs have `max_iterations` rows; those of rounds not run are zeros, where MXNet leaves them
    unwritten."""
    _require_shapes(op)
    op.ignore("num_outputs", "cond_input_locs", "func_input_locs", "func_var_locs")
    places, rounds = loop_variables(op.node), op.integer("max_iterations")
    if not places or rounds < 1:
        raise Refusal("it has no loop variable, or no round")
    others, count = _varying([x for at, x in enumerate(op.inputs) if at not in places]), len(places)
    begin = LoopBegin(0, count, len(others), op.node.name, rounds)
    entering = op.results(begin, *(op.inputs[at] for at in places), *others)

    def lowered(body: int, states: Sequence[Step]) -> list[Step]:
        inputs = _entered(op.inputs, others, entering[count:])
        for at, state in zip(places, states):
            inputs[at] = state
        return _lowered(op, op.node.subgraphs[body], body_inputs(op.node, inputs)[body])

    present = entering[:count]
    tested = op.results(LoopTest(count), *present, *lowered(0, present))
    end = LoopEnd(op.integer("num_out_data"), count, rounds)
    return op.results(end, tested[0], *present, *lowered(1, tested))


@operator("_cond", heavy=True, dtypes=FLOAT32_OR_INTEGER)
def cond(op: Lowering) -> list[Step]:
    """As `_foreach`, if both branches give the same shapes, at the samples' sizes and at others.
    Only one runs."""
    _require_shapes(op)
    op.ignore("cond_input_locs", "then_input_locs", "else_input_locs")
    test, *branches = zip(op.node.subgraphs, body_inputs(op.node, op.inputs))
    (condition,) = _lowered(op, *test)
    results: list[Step] = []
    for is_second, (body, given) in zip((False, True), branches):
        others = _varying(given)
        begin = BranchBegin(len(others), op.node.name, otherwise=is_second)
        entered, *inner = op.results(begin, condition, *others)
        own = _lowered(op, body, _entered(given, others, inner))
        end = BranchEnd(op.integer("num_outputs"), completes=is_second)
        results = op.results(end, *results, entered, *own)
    return results
