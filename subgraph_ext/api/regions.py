"""The regions of an optimized model, read back from its graph."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..backend import FROZEN, Backend, Executable, owner_name, owner_of
from ..graph import Graph, Node
from ..host import runtime
from ..host.direct import PythonRegion
from ..native import PYTHON_OPERATOR
from ..options import resolve
from ..partition.regions import left, members, walk
from ..partition.rewrite import LOAD_OPTIONS, options_text

__all__ = ["left", "members", "walk"]

backend_of = owner_name


def frozen_params(region: Node) -> list[str]:
    return [node.attrs[FROZEN] for node in region.subgraphs[0].nodes if FROZEN in node.attrs]


def compiled_by(graph: Graph, backend: Backend | None) -> list[Node]:
    """A backend's regions, less those that MXNet's own operators run."""
    return [
        node
        for node in walk(graph)
        if backend and backend_of(node) == backend.name and node.op != "_CachedOp"
    ]


def reconfigure(graph: Graph, backend: Backend, given: Mapping[str, Any]) -> list[str]:
    """Gives options to the regions that are compiled already, and names those that come too late."""
    resolved = resolve(backend.name, backend.options, given)
    options = {name: resolved[name] for name in given}
    too_late: set[str] = set()
    for node in compiled_by(graph, backend):
        too_late.update(backend.reconfigure_region(node, options))
        if LOAD_OPTIONS in node.attrs:
            saved = json.loads(node.attrs[LOAD_OPTIONS])
            node.attrs[LOAD_OPTIONS] = options_text({**saved, **options})
        if options.get("select") == "measure":
            too_late.add("select")
        if options.get("freeze") is False and frozen_params(node):
            too_late.add("freeze")
        if options.get("calibration") is not None:
            too_late.add("calibration")
    return [
        name if name == "calibration" else f"{name}={options[name]}" for name in sorted(too_late)
    ]


def stated_tolerance(graph: Graph) -> float | None:
    """The largest that a backend states for any of the regions."""
    stated = (backend.tolerance(node) for node in walk(graph) if (backend := owner_of(node)))
    return max((float(each) for each in stated if each is not None), default=None)


def open_region(node: Node, params: Mapping[str, Any]) -> Executable | None:
    """The node as its backend runs it without MXNet, if it can."""
    backend = owner_of(node)
    if backend is None:
        return None
    names = (ref.node.name for ref in node.inputs if ref.node.is_variable)
    views = {name: runtime.view(params[name]) for name in names if name in params}
    region = backend.open_region(node, views)
    if region is None and node.op == PYTHON_OPERATOR:
        return PythonRegion(node, views, [each.name for each in members(node)])
    return region
