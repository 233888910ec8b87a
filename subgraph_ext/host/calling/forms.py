"""A graph whose regions are bound to their weights, in full and in short form.

In full form a region holds its plan and its subgraph, as in a saved file. MXNet walks that subgraph
once for each input on every call, and serialises it for each new shape. In short form it is an
ordinary operator that names its binding, and gives its own shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import mxnet as mx

from ... import native
from ...backend import Binding, owner_name, owner_of
from ...graph import Graph, Node, Ref, Spec
from ...graph.control_flow import DYNAMIC
from ...partition.regions import walk
from ...partition.rewrite import is_copy, names_artifact
from .. import bridge, inference, subgraphs
from ..gluon.sizes import TRACED_SHAPE
from ..python_operators import callbacks, operators
from ..samplers import sampler_in
from ..weights import changes


def kind_of(spec: Spec) -> Hashable:
    """What one short form serves. A plan broadcasts a size of 1 even where MXNet would refuse, so
    MXNet is asked about each new pattern of ones, and of zeros."""
    sizes = spec.shape and tuple(min(size, 2) for size in spec.shape)
    return sizes, spec.dtype, spec.stype


class Bound:
    """It keeps the weights alive, so its regions can trust their versions. It must outlive every
    CachedOp of its graphs, and leaves `source` as it is."""

    def __init__(self, source: Graph, weights: Mapping[str, Any]) -> None:
        self._source, self._weights = source, weights
        self.graph, self._places = subgraphs.inlined(source, lambda node: False)
        callbacks.drain_if_needed(walk(self.graph))
        found = ((node, _bind(node, weights)) for node in self.graph.nodes if owner_name(node))
        self.bindings: dict[Node, Binding] = {node: each for node, each in found if each}
        self.traced_shapes = {
            node.name: node.attr(TRACED_SHAPE)
            for node in source.variables
            if TRACED_SHAPE in node.attrs
        }

    @functools.cached_property
    def weight_specs(self) -> dict[str, Spec]:
        return dict(zip(self._weights, bridge.specs_of(list(self._weights.values()))))

    def track(self, states: Collection[str]) -> changes.Tracker | None:
        """A Tracker of the live weights, if there are any."""
        read = {name: self._weights[name] for each in self.bindings.values() for name in each.names}
        # Version 0 is never trusted.
        bridge.raise_versions([read.pop(name) for name in list(read) if names_artifact(name)])
        live = {
            name: array
            for name, array in read.items()
            if self.weight_specs[name].stype == "default"
        }
        return changes.Tracker(live, states) if live else None

    def shortened(self, inputs: Mapping[str, Spec]) -> Graph | None:
        """For inputs of this kind. None if no region can be shortened, or if MXNet refuses them."""
        # A sampler takes its seed from MXNet's engine, which the short form may bypass.
        short = {
            node: each.operator
            for node, each in self.bindings.items()
            if each.operator and not sampler_in(node)
        }
        if not short:
            return None
        if not all(_is_known(spec) for spec in inputs.values() if spec.stype == "default"):
            return None
        try:
            specs = self._compiled_specs(inputs) or self._inferred_specs(inputs)
        except (ValueError, TypeError):
            return None
        graph, places = subgraphs.inlined(self.graph, lambda node: False)
        unsure: set[Node] = set()  # MXNet corrupts its heap if it asks about an unknown rank
        for node in self.graph.nodes:
            if not _infers_forwards(node) or any(ref.node in unsure for ref in node.inputs):
                unsure.add(node)
            elif node in short:
                taken = [specs.get(ref, Spec()) for ref in node.inputs]
                count = len(node.subgraphs[0].outputs)
                given = [specs.get(Ref(node, at), Spec()) for at in range(count)]
                if all(map(_is_plain, [*taken, *given])):
                    _shorten(places[Ref(node)].node, short[node], taken, given)
        # Copies that only give the outputs their names would move every result once more.
        sources = [
            ref.node.inputs[0] if is_copy(ref.node) and _is_short(ref.node.inputs[0].node) else ref
            for ref in graph.outputs
        ]
        return Graph(sources) if len(set(sources)) == len(sources) else graph

    def _compiled_specs(self, inputs: Mapping[str, Spec]) -> dict[Ref, Spec] | None:
        """A graph that was compiled just now, for such inputs, still knows them."""
        variables = [node for node in self._source.variables if node.name in inputs]
        if any(kind_of(Ref(each).spec) != kind_of(inputs[each.name]) for each in variables):
            return None
        specs = {place: ref.spec for ref, place in self._places.items()}
        return specs if variables and all(None not in each for each in specs.values()) else None

    def _inferred_specs(self, inputs: Mapping[str, Spec]) -> dict[Ref, Spec]:
        flat, places = subgraphs.inlined(self.graph, lambda node: node in self.bindings)
        flat = Graph([*flat.outputs, *places.values()])
        inference.annotate(flat, {**self.weight_specs, **inputs})
        return {ref: place.spec for ref, place in places.items()}


class Lone(NamedTuple):
    """A region in short form that is the graph's only operator, as the library is told of it."""

    binding: bytes
    ranks: bytes
    reads: list[int] | None  # which of the graph's variables; None for all, in order
    outputs: list[int]  # which of its own each of the graph's is; ~N for variable N, passed through


def lone_region(graph: Graph) -> Lone | None:
    places = {Ref(node): at for at, node in enumerate(graph.variables)}
    operators = [node for node in graph.nodes if not node.is_variable]
    if len(operators) != 1 or not _is_short(node := operators[0]) or not node.inputs:
        return None
    ranks, reads = node.attrs["output_ranks"], [places[ref] for ref in node.inputs]
    outputs = [~places[ref] if ref in places else ref.output for ref in graph.outputs]
    if len(set(outputs)) < len(outputs) or not set(range(len(ranks))) <= set(outputs):
        return None
    is_all = reads == list(places.values())
    return Lone(node.attrs["binding"].encode(), ranks.encode(), None if is_all else reads, outputs)


def _bind(node: Node, weights: Mapping[str, Any]) -> Binding | None:
    if node.op == native.PYTHON_OPERATOR:
        return operators.BoundSlot(node, weights)
    backend = owner_of(node)
    return backend.bind(node, weights) if backend else None


def _is_known(spec: Spec) -> bool:
    return spec.shape is not None and all(spec.shape) and bool(spec.shape or mx.is_np_shape())


def _is_plain(spec: Spec) -> bool:
    return _is_known(spec) and spec.dtype in native.DTYPES and spec.stype == "default"


def _infers_forwards(node: Node) -> bool:
    """Zeros of unknown shape take it from their readers, and a Custom operator may too."""
    shape = node.attr("shape", (1,)) if not (node.inputs or node.is_variable) else (1,)
    least = min(shape if isinstance(shape, tuple) else [shape or 0], default=1)
    return node.op not in ("Custom", *DYNAMIC) and least > 0


def _shorten(node: Node, operator: str, taken: list[Spec], given: list[Spec]) -> None:
    def digits(numbers: Any) -> str:
        return "".join(chr(ord("0") + number) for number in numbers)

    node.op, node.subgraphs = operator, []
    node.attrs = {
        "binding": node.attrs["binding"],
        "input_dtypes": digits(native.DTYPES.index(str(each.dtype)) for each in taken),
        "output_dtypes": digits(native.DTYPES.index(str(each.dtype)) for each in given),
        "output_ranks": digits(len(each.shape or ()) for each in given),
    }


def _is_short(node: Node) -> bool:
    return "output_ranks" in node.attrs
