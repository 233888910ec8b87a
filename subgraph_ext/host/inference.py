"""Shapes, dtypes and storage types, asked of MXNet."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ..graph import Graph, Node, Ref, Spec
from ..partition.static_forms import has_dynamic_flow, static_form
from . import runtime

_LEAST_NODES = 200
_NODES_PER_KIND = 8  # asking about one node alone costs as much as about these in a graph
_STORAGE_TYPES = {"1": "row_sparse", "2": "csr"}


def annotate(graph: Graph, given: Mapping[str, Spec]) -> None:
    """Fills in `specs` for each tensor in use, from those of the variables."""
    known = dict(given)
    for node in graph.variables:
        if node.name in graph.params:
            value = graph.params[node.name]
            node.is_param = True
            known[node.name] = Spec(value.shape, runtime.dtype_name(value.dtype), "default")
    known = {node.name: known[node.name] for node in graph.variables if node.name in known}
    used = [ref for node in graph.nodes for ref in node.inputs if ref.output]
    is_large = len(graph.nodes) >= _LEAST_NODES
    if has_dynamic_flow(graph.nodes):
        _annotate_through_flow(graph, known, used)
    elif not (is_large and _annotate_by_kind(graph, known, [*used, *graph.outputs])):
        _annotate_whole(graph, known, used)
    _mark_sparse(graph, known)


def _annotate_by_kind(graph: Graph, known: Mapping[str, Spec], used: Sequence[Ref]) -> bool:
    """A large graph repeats a few kinds of node, and MXNet is asked once about each. False if
    there are too many, or if a node's inputs do not settle its outputs."""
    outputs: dict[Node, set[int]] = {}
    for ref in used:
        outputs.setdefault(ref.node, {0}).add(ref.output)
    most_misses = _specs_of_kind.cache_info().misses + len(graph.nodes) // _NODES_PER_KIND
    is_numpy = mx.is_np_shape()
    for node in graph.nodes:
        if node.op == "null":
            shape, dtype, _ = known.get(node.name, Spec())
            is_whole = shape is not None and dtype and min(shape, default=is_numpy) > 0
            specs = {0: Spec(shape and tuple(shape), dtype, "default")} if is_whole else None
        elif node.subgraphs or node.op in ("Custom", "_CachedOp"):
            return False
        else:
            specs = _specs_of_kind(
                node.op,
                tuple([each for each in node.attrs.items() if each[0][:2] != "__"]),
                tuple([source.specs[output] for source, output in node.inputs]),
                frozenset(outputs.get(node, (0,))),
                is_numpy,
            )
        if specs is None or _specs_of_kind.cache_info().misses > most_misses:
            return False
        node.specs = dict(specs)
    return True


@functools.lru_cache(maxsize=4096)
def _specs_of_kind(
    op: str, attrs: Any, inputs: Sequence[Spec], outputs: frozenset[int], is_numpy: bool
) -> dict[int, Spec] | None:
    known = {f"input{at}": spec for at, spec in enumerate(inputs)}
    node = Node(op, "node", [Node("null", name) for name in known], dict(attrs))
    try:
        symbol = runtime.to_symbol(Graph(Ref(node, at) for at in outputs))
        shapes = infer_shapes(symbol, {name: spec.shape for name, spec in known.items()})
        dtypes = _infer_dtypes(symbol, known) or [None]
    except (mx.MXNetError, TypeError):
        return None
    if None in shapes or None in dtypes:
        return None
    return {at: Spec(shape, dtype, "default") for at, shape, dtype in zip(outputs, shapes, dtypes)}


def _annotate_through_flow(graph: Graph, known: Mapping[str, Spec], used: Sequence[Ref]) -> None:
    """By the static form, unless a branch or a round changes a shape."""
    refs = [*map(Ref, graph.nodes), *used, *graph.outputs]
    static, place = static_form(graph)
    static.outputs = list(map(place, refs))
    static.refresh()
    try:
        _annotate_whole(static, known, ())
    except (ValueError, TypeError):
        _annotate_whole(graph, known, used)
        return
    for node in graph.nodes:
        node.specs = {}
    for ref in refs:
        ref.node.specs[ref.output] = place(ref).spec


def _annotate_whole(graph: Graph, known: Mapping[str, Spec], used: Sequence[Ref]) -> None:
    refs = list(dict.fromkeys([*map(Ref, graph.nodes), *used, *graph.outputs]))
    symbol = runtime.to_symbol(graph, refs)
    try:
        shapes = infer_shapes(symbol, {name: spec.shape for name, spec in known.items()})
    except mx.MXNetError as error:
        _blame_shapes(graph, known, error)
        shapes = [None] * len(refs)
    try:
        dtypes = _infer_dtypes(symbol, known)
    except TypeError:
        # Some operators refuse an input of unknown dtype. MXNet's own default is float32.
        untyped = [node.name for node in graph.variables if not known.get(node.name, Spec()).dtype]
        dtypes = _infer_dtypes(symbol, {**known, **dict.fromkeys(untyped, Spec(dtype="float32"))})
    for node in graph.nodes:
        node.specs = {}
    for ref, shape, dtype in zip(refs, shapes, dtypes or [None] * len(refs)):
        ref.node.specs[ref.output] = Spec(shape, dtype, "default")


def infer_shapes(symbol: Any, shapes: Mapping[str, Any]) -> list[tuple[int, ...] | None]:
    """The shape of each output, or None."""
    unknown = -1 if mx.is_np_shape() else 0
    found = symbol.infer_shape_partial(
        **{name: shape for name, shape in shapes.items() if shape is not None}
    )[1]
    return [
        None if shape is None or unknown in shape or (not shape and unknown == 0) else tuple(shape)
        for shape in found
    ]


def infer_dtypes(symbol: Any, dtypes: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Those of the arguments and of the outputs, each perhaps None. Both lists may be empty."""
    given = {
        name: dtype
        for name, dtype in dtypes.items()
        if dtype is not None and str(dtype) != "bfloat16" and not np.dtype(dtype).names
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments, outputs, _ = symbol.infer_type_partial(**given)
    return arguments or [], outputs or []


def _infer_dtypes(symbol: Any, known: Mapping[str, Spec]) -> list[str | None]:
    try:
        found = infer_dtypes(symbol, {name: spec.dtype for name, spec in known.items()})[1]
    except mx.MXNetError as error:
        kinds = {spec.dtype: name for name, spec in reversed(list(known.items())) if spec.dtype}
        listed = ", ".join(f"'{name}' is {dtype}" for dtype, name in kinds.items())
        raise TypeError(f"the model's dtypes do not agree ({listed}): {last_line(error)}") from None
    return [None if dtype is None else runtime.dtype_name(dtype) for dtype in found]


def last_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[-1].removeprefix("MXNetError: ").strip()


def variable_shapes(graph: Graph, shapes: Mapping[str, Any]) -> dict[str, tuple[int, ...] | None]:
    """The shape of every variable, as far as the given ones decide it."""
    variables = graph.variables
    found = infer_shapes(runtime.to_symbol(graph, [*map(Ref, variables), *graph.outputs]), shapes)
    return {node.name: shape for node, shape in zip(variables, found)}


def _blame_shapes(graph: Graph, known: Mapping[str, Spec], error: Exception) -> None:
    """Names the weight or the inputs at fault. With no input given, a stale hint may be."""
    inputs = {
        name: spec.shape for name, spec in known.items() if name not in graph.params and spec.shape
    }
    if not inputs:
        return
    try:
        wanted = variable_shapes(graph, inputs)
    except mx.MXNetError:
        wanted = {}
    for name, shape in wanted.items():
        if name in graph.params and shape not in (None, graph.params[name].shape):
            raise ValueError(
                f"the weight '{name}' has shape {graph.params[name].shape}, and with inputs "
                f"{inputs} the model needs {shape}"
            ) from None
    raise ValueError(f"the inputs {inputs} do not fit the model: {last_line(error)}") from None


def _mark_sparse(graph: Graph, known: Mapping[str, Spec]) -> None:
    sparse: set[Node] = set()
    for node in graph.nodes:
        if node.is_variable:
            hinted = _STORAGE_TYPES.get(node.attrs.get("__storage_type__", ""), "default")
            stypes: list[str | None] = [known.get(node.name, Spec()).stype or hinted]
        elif (
            node.op == "cast_storage"
            or "forward_stype" in node.attrs
            or (sparse and any(ref.stype != "default" for ref in node.inputs))
        ):
            stypes = _try_storage(node)
        else:
            continue
        for output, stype in zip(list(node.specs), stypes):
            if stype != "default":
                node.specs[output] = node.specs[output]._replace(stype=stype)
                sparse.add(node)


def _try_storage(node: Node) -> list[str | None]:
    """MXNet has no call that infers storage types, so the node runs once on zeros."""
    specs = [ref.spec for ref in node.inputs]
    takes_any_matrix = node.op == "dot" or all(each.stype == "csr" for each in specs)
    if takes_any_matrix and any(each.shape is None for each in specs):
        specs = [Spec((2, 2), each.dtype or "float32", each.stype) for each in specs]
    if not specs or any(None in each for each in specs):
        return [None] * len(node.specs)
    alone = node.alone()
    zeros = {
        own.node.name: mx.nd.zeros(spec.shape, dtype=spec.dtype, stype=spec.stype)
        for own, spec in zip(alone.inputs, specs)
    }
    symbol = runtime.to_symbol(Graph(Ref(alone, output) for output in node.specs))
    try:
        return [output.stype for output in runtime.finished(runtime.run_unfused(symbol, zeros))]
    except mx.MXNetError:
        return [None] * len(node.specs)
