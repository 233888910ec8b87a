"""Options that are given to a model whose regions are compiled already."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ...backend import Backend
from ...graph import Graph
from ...options import resolve
from ...partition.regions import compiled_by, frozen_params
from ...partition.rewrite import LOAD_OPTIONS, options_text
from .. import notices, runtime, subgraphs
from ..libraries import names


def reconfigured(symbol: Any, name: str, options: Mapping[str, Any]) -> Graph | None:
    """The graph with the options applied, if it has regions. Warns of those that come too late.

    `optimize_for` wants only the warning, as it leaves earlier regions as they are.
    """
    if not (options and subgraphs.contents(symbol).regions):
        return None
    graph = runtime.to_graph(symbol)
    for each, own in names.options_of_each(name, options):
        backend = names.python_backend(each)
        if backend and (too_late := _reconfigure(graph, backend, own)):
            notices.warn(
                f"{' and '.join(too_late)} cannot apply to the regions that '{backend.name}' "
                "has compiled already; optimize the original model instead"
            )
    return graph


def _reconfigure(graph: Graph, backend: Backend, given: Mapping[str, Any]) -> list[str]:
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
