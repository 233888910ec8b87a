"""The regions of an optimized model, read back from its graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..backend import Executable, owner_of
from ..graph import Graph, Node
from ..host import runtime
from ..host.python_operators.direct import PythonRegion
from ..native import PYTHON_OPERATOR
from ..partition.regions import members, walk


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
