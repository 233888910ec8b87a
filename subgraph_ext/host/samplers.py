"""The operators that draw random numbers at inference."""

from __future__ import annotations

import re

from ..graph import Graph, Node

_SAMPLER = re.compile(
    "random|sample|shuffle|_npx_\\w*poisson|_npi_(bernoulli|choice|exponential|gamma|gumbel"
    "|laplace|logistic|multinomial|normal|pareto|powerd|rayleigh|uniform|weibull)"
)


def draws(node: Node) -> bool:
    is_sampler = bool(_SAMPLER.search(node.op)) and "_pdf_" not in node.op
    return is_sampler or node.attrs.get("mode") == "always"


def sampler_in(node: Node) -> Node | None:
    """The node itself if it draws, or the first such node that it holds."""
    inner = (sampler_in(each) for subgraph in node.subgraphs for each in subgraph.nodes)
    return node if draws(node) else next(filter(None, inner), None)


def may_vary(graph: Graph) -> bool:
    """Whether MXNet may answer otherwise each time. Two operators leave skipped rows unwritten."""
    skipping = ("_contrib_ROIAlign", "_while_loop")
    return any(sampler_in(node) or node.op in skipping for node in graph.nodes)


def drawing_order(graph: Graph) -> list[str]:
    """The nodes that take random numbers, which share one stream."""
    order = []
    for node in graph.nodes:
        order += [node.name] if draws(node) else []
        for inner in node.subgraphs:
            order += drawing_order(inner)
    return order
