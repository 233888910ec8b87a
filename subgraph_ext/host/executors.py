"""Executors on either host, for whoever answers in their place: their arrays, binding, reshaping."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.executor import Executor

from ..backend import owner_name
from ..graph import Graph, Node, Ref, dumps
from . import bridge, patching, runtime
from .libraries import names

Shape = tuple[int, ...]
_LAYOUTS, _MOST_LAYOUTS = "_subgraph_ext_layouts", 1024
# The operators of 1.9 whose output shapes depend on their inputs' values.
_DYNAMIC = {
    "_while_loop", "_cond", "_contrib_boolean_mask",
    "_npi_delete", "_npi_unique", "_npi_bincount", "_npx_nonzero",
}  # fmt: skip


def listed(executor: Any) -> list[Any]:
    """The array of each variable. On 2.0, None where the first call is to bring it."""
    if runtime.IS_V2:
        return executor._args
    return [*executor.arg_arrays, *(executor.aux_arrays or ())]


def arrays_of(executor: Any) -> dict[str, Any]:
    if runtime.IS_V2:
        return dict(zip(executor._input_names, executor._args))
    if executor._arg_dict is not None and executor._aux_dict is not None:
        return {**executor._arg_dict, **executor._aux_dict}
    order = executor._symbol.list_arguments() + executor._symbol.list_auxiliary_states()
    return dict(zip(order, listed(executor)))


def holds(executor: Any, arrays: Mapping[str, Any]) -> bool:
    return all(map(operator.is_, listed(executor), arrays.values()))


def is_complete(executor: Any) -> bool:
    return not runtime.IS_V2 or all(array is not None for array in executor._args)


def oddity(executor: Any, arrays: Mapping[str, Any]) -> str:
    """What keeps a graph over `arrays`, on one device, from doing what the executor does."""
    every = listed(executor)
    if len(every) > len(arrays) and not set(map(id, every)) <= set(map(id, arrays.values())):
        return "two variables of one name hold different arrays"
    return "it is bound with group2ctx" if getattr(executor, "_group2ctx", None) else ""


def has_gradients(executor: Any) -> bool:
    if runtime.IS_V2:
        return executor._args_grad is not None
    return any(array is not None for array in executor.grad_arrays or ())


def is_monitored(executor: Any) -> bool:
    return (executor._cached_op if runtime.IS_V2 else executor)._monitor_callback is not None


def flags_of(executor: Any) -> Mapping[str, Any]:
    """Those under which a CachedOp does what it does."""
    return {"static_alloc": executor.static_alloc} if runtime.IS_V2 else runtime.STATIC


def share(
    old: Mapping[str, Any], new: Mapping[str, Any], weights: Iterable[str], resized: Collection[str]
) -> bool:
    """Whether a reshape, of only the arrays in `resized`, kept the weights and every rank."""
    return all(new[name].ndim == old[name].ndim for name in resized if name in new) and all(
        new[name] is old[name]
        or (
            bridge.identity(new[name].handle) == bridge.identity(old[name].handle)
            and (name not in resized or new[name].shape == old[name].shape)
        )
        for name in weights
    )


def assign(executor: Any, values: Mapping[str, Any]) -> bool:
    """Copies forward's keyword arguments in; False leaves odd ones for MXNet to deal with."""
    if not is_complete(executor):
        return False
    arrays = executor.arg_dict if values else {}
    for name, value in values.items():
        if not isinstance(value, (mx.nd.NDArray, np.ndarray)) or (
            name not in arrays or arrays[name].shape != value.shape
        ):
            return False
    for name, value in values.items():
        arrays[name][:] = mx.nd.array(value, dtype=value.dtype) if runtime.IS_V2 else value
    return True


@functools.cache
def _cast() -> int | None:
    """Its Python wrapper would take longer than a small model."""
    return runtime.operator_handle("Cast").value


def deliver(outputs: list[Any], executor: Any) -> list[Any]:
    """On 1.9, callers may hold the executor's outputs already."""
    if not runtime.IS_V2 and all(map(operator.is_, outputs, executor.outputs)):
        return executor.outputs
    try:
        fits = not runtime.IS_V2 and all(
            a.shape == b.shape for a, b in zip(outputs, executor.outputs)
        )
    except mx.MXNetError:  # a dynamic shape is unknown before the first pass
        fits = False
    if not fits:
        executor.outputs = outputs
        return outputs
    for source, target in zip(outputs, executor.outputs):
        if source is target:
            continue
        if target.stype != "default":
            source.copyto(target)
        else:
            # Not copyto, which refuses a view of memory that once held an MKLDNN layout.
            dtype = runtime.dtype_name(target.dtype)
            mx.nd._internal._imperative_invoke(
                _cast(), [source], ["dtype"], [dtype], target, False, False
            )
    return executor.outputs


# Binding on 1.9


def bindable(symbol: Any) -> Any:
    """1.9's executors corrupt the heap where a library's operator has an input of unknown rank.

    Inside a _CachedOp, the operator is made only once its inputs are there.
    """
    text = runtime.to_json(symbol)
    if '"backend": ' not in text or not any(f'"op": "{op}"' in text for op in _DYNAMIC):
        return symbol
    graph = runtime.to_graph(symbol)
    dynamic: set[Node] = set()
    for node in graph.nodes:
        if node.op in _DYNAMIC or any(ref.node in dynamic for ref in node.inputs):
            dynamic.add(node)
            if owner_name(node) and node.op != "_CachedOp":
                alone = node.alone()
                inner = Graph(Ref(alone, at) for at in range(len(node.subgraphs[0].outputs)))
                node.op, node.subgraphs = "_CachedOp", [inner]
                node.attrs = {"inline_limit": "0", "subgraph": dumps(inner)}
    return runtime.to_symbol(graph, like=symbol)


def bind_for_inference(
    symbol: Any, arrays: Mapping[str, Any], device: Any, fuses: bool = False
) -> Any:
    """A 1.9 executor for inference. MXNet's own fusion can be wrong."""
    symbol, original = bindable(symbol), patching.original(mx.sym.Symbol, "bind")
    return names.bound(
        lambda: original(symbol, device, arrays, grad_req="null", aux_states=arrays), fuses
    )


# Reshaping on 1.9. Binding the original graph again would take as long as our whole forward pass.


class _Layout(NamedTuple):
    arguments: dict[str, Shape]  # those that change
    outputs: list[Shape]


class _Deferred(Executor):
    """It has its arrays, and is bound when something first needs its handle."""

    def __init__(self, parent: Any, layout: _Layout) -> None:
        for name in ("_symbol", "_ctx", "_grad_req", "_group2ctx"):
            setattr(self, name, getattr(parent, name))
        self._optimized_symbol = self._grad_dict = self._output_dict = None
        self._monitor_callback = self._monitor_all = self._real = None
        self._arg_dict, self._aux_dict = dict(parent.arg_dict), dict(parent.aux_dict)
        for name, shape in layout.arguments.items():
            self._arg_dict[name] = _resized(self._arg_dict[name], shape)
        self.arg_arrays, self.aux_arrays = [*self._arg_dict.values()], [*self._aux_dict.values()]
        self.grad_arrays = [None] * len(self.arg_arrays)
        self.outputs = list(map(_resized, parent.outputs, layout.outputs))
        self._bound_to = {**self._arg_dict, **self._aux_dict}

    @property
    def handle(self) -> Any:
        if self._real is None:
            self._real = bind_for_inference(self._symbol, self._bound_to, self._ctx)
        return self._real.handle

    def _get_outputs(self) -> list[Any]:
        return deliver(super()._get_outputs(), self)

    def __del__(self) -> None:
        """The real executor frees the handle."""


def _resized(array: Any, shape: Shape) -> Any:
    """A view where the array is large enough, as in MXNet."""
    size = math.prod(shape)
    if size > array.size:
        return mx.nd.empty(shape, array.context, array.dtype)
    return array.reshape(-1)[:size].reshape(shape)


def _layout(executor: Any, shapes: Mapping[str, Shape], may_grow: bool) -> _Layout | None:
    """None for anything but plain new sizes of the named arguments."""
    if mx.is_np_shape() or not shapes.keys() <= executor.arg_dict.keys():
        return None
    try:
        arguments, outputs, states = executor._symbol.infer_shape_partial(**shapes)
    except mx.MXNetError:
        return None
    if not all(shape and all(shape) for shape in (*arguments, *outputs, *states)):
        return None
    arrays = {**executor.arg_dict, **executor.aux_dict}
    changed = {
        name: shape
        for (name, array), shape in zip(arrays.items(), [*arguments, *states])
        if shape != array.shape
    }
    is_plain = all(
        name in shapes and (may_grow or math.prod(shape) <= arrays[name].size)
        for name, shape in changed.items()
    ) and all(each.stype == "default" for each in (*arrays.values(), *executor.outputs))
    return _Layout(changed, outputs) if is_plain else None


def reshaped(executor: Any, shapes: Mapping[str, Any], may_grow: bool) -> Any:
    """None where MXNet itself must do it, or say why it cannot."""
    shapes = {name: shape for name, shape in shapes.items() if isinstance(shape, tuple)}
    layouts, key = vars(executor).setdefault(_LAYOUTS, {}), (may_grow, *shapes.items())
    if key not in layouts:
        if len(layouts) == _MOST_LAYOUTS:
            layouts.clear()
        layouts[key] = _layout(executor, shapes, may_grow)
    return layouts[key] and _Deferred(executor, layouts[key])
