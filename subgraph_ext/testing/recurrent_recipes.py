"""Recipes for recurrent layers and loops."""

from __future__ import annotations

from typing import Any

import mxnet as mx

from .builder import Builder
from .recipes import CHANNELS, Shape, recipe_for

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
sym = mx.sym


def parameters(b: Builder, features: int, **attrs: Any) -> Any:
    """Matrices and biases, joined as Gluon joins them."""
    units, directions = attrs["state_size"], 1 + attrs.get("bidirectional", False)
    width, rows = attrs.get("projection_size", units), GATES[attrs["mode"]] * units
    shapes: list[Shape] = []
    for layer in range(attrs["num_layers"]):
        own = [(rows, directions * width if layer else features), (rows, width)]
        shapes += [*own, *[(width, units)] * ("projection_size" in attrs)] * directions
    # Small enough that rounding errors die away along a sequence.
    parts = [sym.reshape(b.weight(shape) * 0.5, -1) for shape in shapes]
    parts += [b.weight((rows,), "bias") for _ in range(2 * directions * attrs["num_layers"])]
    return sym._internal._rnn_param_concat(*parts, dim=0)


def state_shapes(batch: int, **attrs: Any) -> list[Shape]:
    count, units = (
        attrs["num_layers"] * (1 + attrs.get("bidirectional", False)),
        attrs["state_size"],
    )
    widths = [attrs.get("projection_size", units), *[units] * (attrs["mode"] == "lstm")]
    return [(count, batch, width) for width in widths]


@recipe_for(3)
def recurrent(b: Builder, x: Any, shape: Shape) -> Any:
    attrs = {
        "mode": b.pick(*GATES, "lstm"),
        "state_size": b.pick(*CHANNELS),
        "num_layers": b.between(1, 3),
        "bidirectional": b.pick(False, True),
    }
    if b.between(0, 1):
        x, shape = sym.swapaxes(x, 0, 1), (shape[1], shape[0], shape[2])
    # MXNet 2.0 crashes on a projection of one step.
    if attrs["mode"] == "lstm" and shape[0] > 1 and b.between(0, 2):
        attrs["projection_size"] = b.between(1, attrs["state_size"])
    states = [b.pick(b.input, sym.zeros)(each) for each in state_shapes(shape[1], **attrs)]
    results = sym.RNN(x, parameters(b, shape[2], **attrs), *states, state_outputs=True, **attrs)
    return results[b.pick(0, b.between(0, len(states)))]


@recipe_for(3, 4, 5)
def loop(b: Builder, x: Any, shape: Shape) -> Any:
    if b.between(0, 1):
        x, shape = sym.swapaxes(x, 0, 1), (shape[1], shape[0], *shape[2:])
    width = shape[-1]
    weight, outer = b.weight((width, width)), b.pick(b.input, b.weight)(shape[1:])

    def body(item: Any, states: Any) -> Any:
        mixed = sym.FullyConnected(states[0], weight, num_hidden=width, no_bias=True, flatten=False)
        new = sym.sigmoid(mixed + item + outer)
        return new * states[1], b.pick([new, states[0]], [states[1], new], [new, states[1] + item])

    outputs, states = sym.contrib.foreach(body, x, [b.input(shape[1:]), sym.ones(shape[1:])])
    return sym.identity(b.pick(outputs, outputs, *states))
