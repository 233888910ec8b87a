"""Branches and loops whose shapes agree only by the samples' chance, as with a batch of one.

MXNet runs them at any size, and a region could not.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import mxnet as mx

from ...graph import Graph, Node
from ...partition.static_forms import has_dynamic_flow, static_form
from .. import inference, runtime

_MOST_IN_ALL_SUBSETS = 5


def hazards(graph: Graph) -> dict[Node, str]:
    flows = [node for node in graph.nodes if has_dynamic_flow([node]) and node.shape is not None]
    if not flows:
        return {}
    every_path, *paths = (runtime.to_symbol(static_form(graph, at)[0]) for at in (None, 0, 1))
    given = {node.name: node.shape for node in graph.variables}
    for other in _other_shapes(graph):
        shapes = {**given, **other}
        if not _fits(every_path, shapes) and any(_fits(each, shapes) for each in paths):
            return dict.fromkeys(flows, f"with {other}, a branch or a round would change a shape")
    return {}


def _fits(symbol: Any, shapes: Mapping[str, Any]) -> bool:
    try:
        inference.infer_shapes(symbol, shapes)
    except mx.MXNetError:
        return False
    return True


def _other_shapes(graph: Graph) -> Iterator[dict[str, tuple[int, ...]]]:
    """Of some inputs. Axes of equal size may have to change together."""
    inputs = {node.name: node.shape for node in graph.variables if node.shape and not node.is_param}
    axes = defaultdict(list)
    for name, shape in inputs.items():
        for axis, size in enumerate(shape):
            axes[size].append((name, axis))
    for size, equal in axes.items():
        most = len(equal)
        counts = range(1, most + 1) if most <= _MOST_IN_ALL_SUBSETS else (1, most - 1, most)
        groups = (group for count in counts for group in itertools.combinations(equal, count))
        for group, other in itertools.product(groups, (size + 1, size * 16)):
            yield {
                name: tuple(
                    other if (name, at) in group else n for at, n in enumerate(inputs[name])
                )
                for name, _ in group
            }
