"""Tells a near-tie in an operator that decides from an error.

The optimized model is asked what it gives each such operator. MXNet then runs the original, and takes
each decision from those values. What is left of a mismatch is no near-tie's doing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mxnet as mx
import numpy as np

from ..accuracy import deviation
from ..api.model import Model
from ..graph import Node, Ref
from ..host import runtime
from ..host.deciding import ON_PLACES, SUPPRESSES, decides
from . import reference

_HUGE = 1e3

Tensors = dict[tuple[int, int], np.ndarray]  # by a decider's number, and its input's


def _deciding_inputs(node: Node) -> list[tuple[int, Ref]]:
    inputs = list(enumerate(node.inputs))
    return inputs[1:2] if ON_PLACES.fullmatch(node.op) else inputs


def scale_of(values: np.ndarray, node: Node) -> np.ndarray:
    """What each element's error is measured against. A mask of -1e9 must not make every score a
    tie, so huge values count only for themselves; nor may a box's corners, so columns go singly."""
    size = np.nan_to_num(np.abs(np.atleast_1d(values).astype(np.float64)), posinf=0)
    by_column = node.op == "_contrib_box_nms"
    axes = tuple(range(size.ndim - by_column))
    return np.maximum(size, np.where(size < _HUGE, size, 0).max(axes, keepdims=True, initial=0))


def _differ(first: np.ndarray, second: np.ndarray, node: Node, tolerance: float) -> bool:
    is_discrete = np.array_equal(second, np.floor(second.astype(np.float64)))
    # The rows of -1 that pad a suppression's result are no measure for small boxes.
    kept = np.where(second == -1, 0, second) if SUPPRESSES.fullmatch(node.op) else second
    error = deviation(first, second, scale_of(kept, node)).max(initial=0)
    return error > (0 if is_discrete else tolerance)


def probe(model: Model, run_optimized: Callable[[Model], list[np.ndarray]]) -> Tensors:
    """The computed inputs of each deciding node, as the backend computes them."""
    graph = reference.separable_graph(model)
    wanted: dict[tuple[int, int], Ref] = {
        (number, index): ref
        for number, node in enumerate(filter(decides, graph.nodes))
        for index, ref in _deciding_inputs(node)
        if not ref.node.is_variable
    }
    if not wanted:
        return {}
    refs = list(dict.fromkeys([*graph.outputs, *wanted.values()]))
    values = dict(zip(refs, run_optimized(replace(model, symbol=runtime.to_symbol(graph, refs)))))
    return {key: values[ref] for key, ref in wanted.items()}


class Steered:
    """MXNet's run of a model, deciding as it would on the `probed` values."""

    def __init__(self, model: Model, probed: Tensors, tolerance: float, float64: bool) -> None:
        self._probed, self._tolerance, self._deciders = probed, tolerance, 0
        self.inputs: Tensors = {}  # what MXNet itself computed in their place
        self.changed: dict[int, Node] = {}  # the deciders to which that made a difference
        self.outputs = reference.evaluate(model, float64, self._run)

    def _run(self, node: Node, operator: reference.Operator, inputs: list[Any]) -> list[Any]:
        results = operator(inputs)
        if not decides(node):
            return results
        number, self._deciders = self._deciders, self._deciders + 1
        probed = list(inputs)
        for index, own in enumerate(inputs):
            if (value := self._probed.get((number, index))) is not None:
                self.inputs[number, index] = own.asnumpy()
                if value.shape != own.shape:
                    return results
                probed[index] = mx.nd.array(value, dtype=own.dtype)
        if all(a is b for a, b in zip(probed, inputs)):
            return results
        for index, other in enumerate(operator(probed)):
            if _differ(other.asnumpy(), results[index].asnumpy(), node, self._tolerance):
                results[index], self.changed[number] = other, node
        return results
