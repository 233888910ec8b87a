"""How MXNet's loops and branches hand their inputs to their bodies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from .graph import Node

_INPUT_LISTS = {
    "_while_loop": ("cond_input_locs", "func_input_locs"),
    "_cond": ("cond_input_locs", "then_input_locs", "else_input_locs"),
}
DYNAMIC = tuple(_INPUT_LISTS)  # MXNet infers no shapes through these

T = TypeVar("T")


def body_inputs(node: Node, inputs: Sequence[T]) -> list[list[T]]:
    """For each body, the item of `inputs`, which are the node's, that each variable stands for."""
    kind = node.op.removeprefix("_npx")
    if kind != "_foreach":
        return [[inputs[at] for at in node.attr(key)] for key in _INPUT_LISTS.get(kind, ())]
    places = (at for key in ("in_data", "in_state", "remain") for at in node.attr(f"{key}_locs"))
    given = dict(zip(places, inputs))
    return [[given[at] for at in sorted(given)]]


def loop_variables(node: Node) -> list[int]:
    """Which of a `_while_loop`'s inputs those are at first."""
    return [node.attr("func_input_locs")[at] for at in node.attr("func_var_locs", ())]
