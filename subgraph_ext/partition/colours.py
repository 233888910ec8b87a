"""A strategy's `supported_ops`, selector and patterns, as one colour for each node."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from ..backend import UNSUPPORTED, Options, Refusal, Selector, Strategy
from ..graph import Graph, Node


@dataclass
class Colouring:
    colours: dict[Node, int] = field(default_factory=dict)  # supported nodes only
    reasons: dict[Node, str] = field(default_factory=dict)

    def add_groups(self, groups: Iterable[Collection[Node]]) -> None:
        """Gives each group a colour of its own."""
        first = max([-1, *self.colours.values()]) + 1
        for colour, group in enumerate(groups, first):
            self.colours.update(dict.fromkeys(group, colour))


def colour(
    graph: Graph, strategy: Strategy, options: Options, barred: dict[Node, str]
) -> Colouring:
    """Patterns choose first, then the selector; `supported_ops` colours what they leave."""
    result = Colouring(reasons=dict(barred))
    claimed: set[Node] = set()

    def is_free(node: Node) -> bool:
        return not (node.is_variable or node in barred or node in claimed)

    def claim(groups: Iterable[list[Node]]) -> Iterator[list[Node]]:
        for group in groups:
            if all(map(is_free, group)):
                claimed.update(group)
                yield group

    verdicts = strategy.supported_ops(graph, options)
    if verdicts is not None:
        verdicts = list(verdicts)
        if len(verdicts) != len(graph.nodes):
            raise ValueError(
                f"supported_ops gave {len(verdicts)} colours for {len(graph.nodes)} nodes"
            )
        for node, verdict in zip(graph.nodes, verdicts):
            if isinstance(verdict, Refusal):
                verdict.__traceback__ = None  # a cycle that would keep the caller's arrays alive
            if is_free(node) or (isinstance(verdict, Refusal) and not node.holds_subgraph):
                _record(result, node, verdict)
    for pattern in strategy.patterns:
        result.add_groups(claim(pattern.matches(graph)))
    selector = strategy.selector(graph, options)
    if selector is not None:
        result.add_groups(claim(_selections(graph, selector, is_free)))
    return result


def _record(result: Colouring, node: Node, verdict: object) -> None:
    if isinstance(verdict, Refusal):
        result.reasons[node] = verdict.reason
    elif isinstance(verdict, bool) or not isinstance(verdict, numbers.Integral):
        raise TypeError(
            f"supported_ops gave {verdict!r} for '{node.name}', not an integer or a Refusal"
        )
    elif int(verdict) < UNSUPPORTED:
        raise ValueError(f"supported_ops gave {verdict} for '{node.name}'; colours start at -2")
    elif verdict != UNSUPPORTED:
        result.colours[node] = int(verdict)


def _selections(
    graph: Graph, selector: Selector, is_free: Callable[[Node], bool]
) -> Iterator[list[Node]]:
    position = {node: index for index, node in enumerate(graph.nodes)}
    for seed in filter(is_free, graph.nodes):
        selector.reset()
        if not selector.select(seed):
            continue
        queue, chosen = [seed], {seed}
        for node in queue:
            neighbours: list[tuple[Node, Callable[[Node, Node], bool]]]
            neighbours = [(ref.node, selector.select_input) for ref in node.inputs]
            neighbours += [(reader, selector.select_output) for reader in graph.readers(node)]
            for other, wants in neighbours:
                if other not in chosen and is_free(other) and wants(node, other):
                    chosen.add(other)
                    queue.append(other)
        kept = list(selector.filter(sorted(chosen, key=position.__getitem__)))
        if not chosen.issuperset(kept):
            raise ValueError("a selector's filter returned a node that was not a candidate")
        yield kept
