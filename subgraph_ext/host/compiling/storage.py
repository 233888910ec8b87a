"""Models that were trained with sparse arrays."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from ...graph import Graph, Node, Ref
from .. import runtime
from .variables import likely_params

STORAGE, DENSE, CSR = "__storage_type__", "0", "2"
_SMALL_TABLE = 1 << 28  # elements; a larger one that is mostly zeros stays sparse


def with_dense_tables(
    symbol: Any, arrays: Mapping[str, Any], inputs: Collection[str] | None
) -> tuple[Any, dict[str, Any]]:
    """For weights and samples in one dict: the symbol, and the tables that became dense."""
    tables = {
        name: array for name, array in arrays.items() if getattr(array, "stype", "") == "row_sparse"
    }
    if not tables:
        return symbol, {}
    graph = runtime.to_graph(symbol)
    params = (
        likely_params(graph, (), by_role_alone=False)
        if inputs is None
        else set(tables) - set(inputs)
    )
    tables = {name: array for name, array in tables.items() if name in params}
    if not settle_storage(graph, tables, {}):
        return symbol, {}
    dense = {name: array for name, array in tables.items() if array.stype == "default"}
    return runtime.to_symbol(graph, like=symbol), dense


def settle_storage(graph: Graph, params: dict[str, Any], samples: dict[str, Any]) -> bool:
    """Makes tables dense, whose rows are stored sparsely only for training. An input is sparse if
    its sample or its variable is. Edits all three, and says whether there was anything to do."""
    arrays = {**params, **samples}
    sparse = [
        node
        for node in graph.variables
        if node.name in arrays
        and (node.attr(STORAGE, 0) > 0 or arrays[node.name].stype != "default")
    ]
    for node in sparse:
        array = arrays[node.name]
        if node.name in params:
            node.attrs[STORAGE] = DENSE  # Gluon refuses a variable that says otherwise
            if array.stype == "row_sparse" and _may_be_dense(graph, node, array):
                params[node.name] = runtime.to_ndarray(array.tostype("default"))
        elif array.ndim == 2 and (array.stype == "csr" or node.attrs.get(STORAGE) == CSR):
            node.attrs[STORAGE] = CSR
            samples[node.name] = array.as_nd_ndarray().tostype("csr")
    if sparse:
        _respell_for_dense_tables(graph)
    return bool(sparse)


def _may_be_dense(graph: Graph, table: Node, array: Any) -> bool:
    is_small = math.prod(array.shape) <= max(_SMALL_TABLE, 4 * array.data.size)
    return is_small and all(reader.op != "_sparse_retain" for reader in graph.readers(table))


def _respell_for_dense_tables(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op == "_square_sum":
            node.op, node.inputs = "sum", [Ref(Node("square", f"{node.name}_square", node.inputs))]
        elif node.op == "_contrib_SparseEmbedding":
            node.op = "Embedding"
            node.attrs.pop("deterministic", None)
    graph.refresh()
