"""The whole way: passes, then colour, group, review, compile and rewrite for each strategy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..backend import Backend, Compiled, Options, Refusal, Region, Strategy, strategies_of
from ..graph import Graph, Node, Spec
from ..graph.control_flow import DYNAMIC
from ..graph.graph import as_ref
from . import rewrite
from .bodies import Body, bodies_in
from .colours import colour
from .grouping import group
from .order import keep_order, release_order
from .regions import make_regions

Review = Callable[[Region], bool]


def accept_reviewed(graph: Graph, regions: list[Region], review: Review) -> list[Region]:
    return [region for region in regions if review(region)]


@dataclass
class Pipeline:
    """One run of a backend. MXNet's services are handed in as functions."""

    backend: Backend
    options: Options
    annotate: Callable[[Graph, Mapping[str, Spec]], None]
    output_names: Callable[[Graph], Sequence[str]]
    check_wiring: Callable[[Graph], None]
    hazards: Callable[[Graph], Mapping[Node, str]]
    select: Callable[[Graph, list[Region], Review], list[Region]] = accept_reviewed
    calibrate: Callable[[Graph, list[Region]], None] | None = None
    # Why a region's new node is not worth having; None if it is.
    measure: Callable[[Graph, Region, Node], str | None] | None = None
    reasons: dict[Node, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    regions_made: int = 0

    def run(self, graph: Graph, specs: Mapping[str, Spec]) -> Graph:
        order = release_order(graph)
        graph = self._pass("before", graph, specs)
        self._partition(graph, specs, in_body=False)
        graph = self._pass("after", graph, specs)
        keep_order(graph, order)
        return graph

    def _pass(self, hook: str, graph: Graph, specs: Mapping[str, Spec]) -> Graph:
        if getattr(type(self.backend), hook) is getattr(Backend, hook):
            return graph
        self.annotate(graph, specs)
        inputs = {node.name for node in graph.variables}
        result = getattr(self.backend, hook)(graph, self.options)
        if result is None:
            result = graph
        if not isinstance(result, Graph):
            raise TypeError(f"the pass '{hook}' returned {result!r}, not a Graph or None")
        result.params = {**graph.params, **result.params}
        result.attrs, result.device = graph.attrs, graph.device
        try:
            _normalise(result, inputs)
            self.check_wiring(result)
        except ValueError as error:
            raise ValueError(f"the pass '{hook}' left a faulty graph: {error}") from None
        return result

    def _partition(self, graph: Graph, specs: Mapping[str, Spec], in_body: bool) -> None:
        # A body's inputs are fixed by its operator, so nothing there is frozen.
        options = {**self.options, "freeze": False} if in_body else self.options
        strategies = strategies_of(self.backend)
        self.backend.prepare(graph, options)
        loops: list[Body] = []
        for index, strategy in enumerate(strategies):
            self.annotate(graph, specs)
            for body in bodies_in(graph) if index == 0 else ():
                if self._offers_whole(body.node):
                    self._annotate_body(body)
                    loops.append(body)
                else:
                    self._enter(body)
            owner = self.backend.name + (f"/{index}" if len(strategies) > 1 else "")
            self._apply(graph, strategy, options, owner, in_body)
        left = set(graph.nodes)
        for body in loops:
            if body.node in left:
                self._enter(body)

    def _offers_whole(self, node: Node) -> bool:
        is_loop = node.op == "_foreach" or (node.op in DYNAMIC and node.shape is not None)
        return self.backend.takes_loops if is_loop else node.op in self.backend.takes_fused

    def _annotate_body(self, body: Body) -> None:
        with body.opened():
            self.annotate(body.graph, body.specs)
            for inner in bodies_in(body.graph):
                self._annotate_body(inner)

    def _enter(self, body: Body) -> None:
        with body.opened():
            order = release_order(body.graph)
            self._partition(body.graph, body.specs, in_body=True)
            keep_order(body.graph, order)

    def _barred(self, graph: Graph, naming: rewrite.Naming) -> dict[Node, str]:
        barred = {
            node: "it holds a subgraph"
            for node in graph.nodes
            if node.holds_subgraph and not self._offers_whole(node)
        }
        barred.update(self.hazards(graph))
        for node in graph.nodes:
            if rewrite.names_output(node):
                barred[node] = "it only names a region's output"
            if node.after:
                barred.update(dict.fromkeys([node, *node.after], "it has a control dependency"))
        for node, name in naming.beyond_reach().items():
            barred.setdefault(node, f"only MXNet's node can name the output '{name}'")
        return barred

    def _apply(
        self, graph: Graph, strategy: Strategy, options: Options, owner: str, in_body: bool
    ) -> None:
        names = rewrite.make_names_unique(graph)
        compiles = type(strategy).compile is not Strategy.compile
        naming = rewrite.Naming(graph, () if in_body else self.output_names(graph), compiles)
        colouring = colour(graph, strategy, options, self._barred(graph, naming))
        self.reasons.update(colouring.reasons)
        # Without samples, a small part that adds integers must not be compiled for floats.
        joins = strategy.joins_whole_graph and all(
            node.shape is not None for node in graph.variables
        )
        groups = group(graph, colouring.colours, joins)
        regions = make_regions(graph, groups, options["freeze"], naming.first_outputs)
        if self.calibrate and not in_body:
            self.calibrate(graph, regions)

        def refuse(region: Region, reason: str) -> None:
            self.reasons.update(dict.fromkeys(region.nodes, reason))

        def review(region: Region) -> bool:
            verdict = _verdict(strategy.review, region, options)
            if isinstance(verdict, Mapping):
                region.attrs.update({str(key): str(value) for key, value in verdict.items()})
            elif isinstance(verdict, Refusal) or verdict is False:
                refuse(
                    region, getattr(verdict, "reason", "the backend's review rejected its region")
                )
                return False
            elif verdict is not True:
                raise TypeError(f"review returned {verdict!r}, not a bool, a Refusal or a dict")
            return True

        for region in regions:
            if not region.inputs:
                refuse(region, "its region has no input, and MXNet cannot run such a subgraph")
        replacements = []
        for region in self.select(graph, [region for region in regions if region.inputs], review):
            compiled = _verdict(strategy.compile, region, options)
            if isinstance(compiled, Refusal):
                refuse(region, compiled.reason)
            elif compiled is None and naming.donor in region.nodes:
                refuse(region, "its region is not compiled, and so cannot name the model's outputs")
            elif compiled is not None and not isinstance(compiled, Compiled):
                raise TypeError(f"compile returned {compiled!r}, not a Compiled, a Refusal or None")
            elif in_body and compiled and compiled.operator and len(compiled.artifact):
                refuse(region, "its region has an artifact, which a loop's body cannot hold")
            else:
                node = rewrite.region_node(graph, region, compiled, owner, names, in_body)
                self.warnings += compiled.warnings if compiled else ()
                del compiled  # the node has a copy of its artifact
                rewrite.note_for_load(node, region, strategy, options)
                if reason := self.measure and self.measure(graph, region, node):
                    refuse(region, reason)
                    for ref in set(node.inputs).difference(region.inputs):
                        del graph.params[ref.node.name]
                else:
                    replacements.append((region, node))
        self.regions_made += len(replacements)
        rewrite.replace_regions(graph, replacements, naming)


def _normalise(graph: Graph, inputs: Collection[str]) -> None:
    """Edits in place may use what the constructors take: nodes for Refs, and values for strings."""
    if not graph.outputs:
        raise ValueError("it has no output")
    graph.outputs = [as_ref(output) for output in graph.outputs]
    stack, seen = list(graph.outputs), set()
    while stack:
        if (node := stack.pop().node) not in seen:
            seen.add(node)
            node.inputs = [as_ref(source) for source in node.inputs]
            node.attrs = {key: str(value) for key, value in node.attrs.items()}
            stack += node.inputs
    graph.refresh()
    for node in graph.variables:
        if node.name not in inputs and node.name not in graph.params:
            raise ValueError(f"it added '{node.name}' without a value in graph.params")
        if not isinstance(graph.params.get(node.name, np.empty(0)), (np.ndarray, np.generic)):
            raise ValueError(f"the value of '{node.name}' is not a NumPy array")


def _verdict(hook: Callable[[Region, Options], object], region: Region, options: Options) -> object:
    try:
        verdict = hook(region, options)
    except Refusal as refusal:
        return Refusal(refusal.reason)  # without the frames, which hold the weights
    return bool(verdict) if isinstance(verdict, np.bool_) else verdict
