"""Calls an optimized graph in the quickest way that works for it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mxnet as mx
from mxnet.base import _LIB

from ...backend import owner_name
from ...graph import Graph, Spec
from ...graph.serial import collector_paused
from ...signature.arguments import require_traced
from .. import bridge, inference, runtime
from ..executors import bind_for_inference
from ..runtime import STATIC, finished
from . import forms
from .invoking import Invoker

_MOST_SIGNATURES, _MOST_FORMS = 4096, 64
_MOST_STATIC, _MOST_STATIC_BYTES, _CALLS_BEFORE_STATIC = 64, 128 << 20, 4
# A static CachedOp lets the readers of these run before they have finished.
_NESTING = ("_CachedOp", "_foreach", "_while_loop", "_cond")


class _ExecutorOp:
    """Stands in for a CachedOp on 1.9 where that would differ, or cannot build a gradient."""

    def __init__(self, symbol: Any) -> None:
        self._symbol = symbol
        self._values: Sequence[Any] = ()

    def __call__(self, *values: Any) -> list[Any]:
        if len(values) != len(self._values) or not all(map(operator.is_, values, self._values)):
            arrays = dict(zip(self._symbol.list_inputs(), values))
            self._executor = bind_for_inference(self._symbol, arrays, runtime.device_of(values[0]))
            self._values = values
        return [output.copy() for output in self._executor.forward()]


class _Form:
    """The graph for one kind of input. MXNet is shown it only when its engine is needed."""

    def __init__(self, graph: Graph, may_be_static: bool) -> None:
        self.graph, self.lone = graph, forms.lone_region(graph)
        self.may_be_static = may_be_static and not self.lone
        self.is_short = not any(node.subgraphs for node in graph.nodes)
        self.symbol: Any = None
        self.op: Any = None  # for any sizes


@dataclass
class _Sizes:
    """What is known of the calls whose inputs have one signature."""

    form: _Form
    specs: Mapping[str, Spec]
    calls: int = 0  # that reached MXNet's engine
    static_op: Any = None


class Caller:
    """Stands in for a CachedOp over a Graph or a symbol, whose `weights` stay the same arrays.

    A graph that is one quick region runs in the calling thread, and any other in a CachedOp. A
    static one runs MXNet's own operators with less overhead, but plans again whenever shapes change.
    So each shape that keeps coming back gets one of its own, and a dynamic one has the rest.
    """

    def __init__(
        self,
        source: Any,
        weights: Mapping[str, Any],
        flags: Mapping[str, Any],
        states: Collection[str] = (),
        stays_cached: bool = False,
        as_executor: bool = False,
        like: Any = None,
    ) -> None:
        is_graph = isinstance(source, Graph)
        self._like = like if is_graph else source
        with collector_paused():
            self._bound = forms.Bound(source if is_graph else runtime.to_graph(source), weights)
        for each in self._bound.bindings.values() if stays_cached else ():
            each.stay_cached()
        self._tracker = self._bound.track(states)
        nodes = self._bound.graph.nodes
        names = [node.name for node in nodes if node.is_variable]
        self._values = [weights.get(name) for name in names]
        self._places = [at for at, name in enumerate(names) if name not in weights]
        self.input_names = [names[at] for at in self._places]
        self._invoker = Invoker(self._values, self._places, self._like)

        # Only a dynamic CachedOp makes a Custom operator anew for each call, and programs can tell.
        forbids_static = any(node.op.replace("_npx", "") in _NESTING for node in nodes)
        is_delicate = forbids_static or any(node.op == "Custom" for node in nodes)
        is_compiled = any(owner_name(node) and node.op != "_CachedOp" for node in nodes)
        self._needs_executor = as_executor and is_delicate
        self._may_be_static = is_compiled and not is_delicate
        self._flags = {
            **flags,  # they hold for a graph that may be trained
            **dict.fromkeys(STATIC if forbids_static or self._may_be_static else (), False),
            "data_indices": self._places,
            "param_indices": [at for at, name in enumerate(names) if name in weights],
        }
        self._forms: dict[Hashable, _Form] = {}
        self._is_monitored = False
        self._forget_signatures()

    def _forget_signatures(self) -> None:
        self._known: dict[bytes, _Sizes] = {}
        self._static_count, self._static_bytes = 0, 0.0

    def __getattr__(self, name: str) -> Any:
        """The rest of a CachedOp."""
        if name not in ("_register_op_hook", "_monitor_callback", "get_optimized_symbol", "handle"):
            raise AttributeError(name)
        if name == "_register_op_hook":
            self._is_monitored = True
            self._forget_signatures()
        return getattr(self._general_op(self._full), name)

    def __call__(self, *values: Any) -> Any:
        return self.call([values[at] for at in self._places])

    def call(self, inputs: Sequence[Any], out: Sequence[Any] = ()) -> list[Any]:
        """`inputs` are the arrays of `input_names`. An output may be written to its array in `out`,
        and is then that array."""
        signature = bridge.signature(bridge.handles(inputs), len(inputs))
        sizes = self._known.get(signature) or self._admit(signature)
        handles = self._invoker.gather(inputs)
        if self._tracker:
            self._tracker.update_versions()
        if (lone := sizes.form.lone) and (outputs := self._invoker.run_here(lone, handles, out)):
            return outputs
        if not self._tracker:
            return self._in_engine(sizes, handles, inputs)
        # Writes raise versions only when their bulk ends, so ours must be a bulk apart.
        bulk = ctypes.c_int()
        _LIB.MXEngineSetBulkSize(0, ctypes.byref(bulk))
        try:
            return self._in_engine(sizes, handles, inputs)
        finally:
            if bulk.value:
                _LIB.MXEngineSetBulkSize(bulk, ctypes.byref(bulk))

    def refuses_at_once(self, inputs: Sequence[Any]) -> bool:
        """Whether a call raises for sizes that a region cannot take, as one in short form does.
        Any other region fails later, in the engine."""
        signature = bridge.signature(bridge.handles(inputs), len(inputs))
        return (self._known.get(signature) or self._admit(signature)).form.is_short

    def _admit(self, signature: bytes) -> _Sizes:
        specs = dict(zip(self.input_names, bridge.specs(signature)))
        for name, traced in self._bound.traced_shapes.items():
            require_traced(name, specs[name].shape or (), traced)
        kind = tuple(map(forms.kind_of, specs.values()))
        if len(self._known) == _MOST_SIGNATURES or len(self._forms) == _MOST_FORMS:
            self._forms.clear()
            self._forget_signatures()
        if (form := self._full if self._is_monitored else self._forms.get(kind)) is None:
            with collector_paused():
                short = self._bound.shortened(specs)
            form = self._full if short is None else _Form(short, self._may_be_static)
            if any(
                each.stype != "default" for each in {**self._bound.weight_specs, **specs}.values()
            ):
                form.lone, form.may_be_static = None, False
            self._forms[kind] = form
        return self._known.setdefault(signature, _Sizes(form, specs))

    @functools.cached_property
    def _full(self) -> _Form:
        return _Form(self._bound.graph, self._may_be_static)

    def _in_engine(self, sizes: _Sizes, handles: Any, inputs: Sequence[Any]) -> Any:
        op = sizes.static_op or self._general_op(sizes.form)
        sizes.calls += 1
        if sizes.calls == _CALLS_BEFORE_STATIC and (
            outputs := self._try_static(sizes, handles, inputs)
        ):
            return outputs
        if type(op) is _ExecutorOp:
            rest = iter(inputs)
            return op(*(next(rest) if each is None else each for each in self._values))
        return self._invoker.invoke(op, handles, inputs)

    def _general_op(self, form: _Form) -> Any:
        if form.op is None:
            form.symbol = runtime.to_symbol(form.graph, like=self._like)
            if not self._needs_executor:
                with contextlib.suppress(*() if runtime.IS_V2 else [mx.MXNetError]):
                    form.op = runtime.cached_op(form.symbol, self._flags.items())
            if form.op is None:
                form.op, form.may_be_static = _ExecutorOp(form.symbol), False
        return form.op

    def _try_static(self, sizes: _Sizes, handles: Any, inputs: Any) -> Any:
        form = sizes.form
        if self._is_monitored or not form.may_be_static or self._static_count == _MOST_STATIC:
            return None
        size = _held_bytes(form.symbol, {**self._bound.weight_specs, **sizes.specs})
        if self._static_bytes + size > _MOST_STATIC_BYTES:
            return None
        finished(inputs)  # an input's error is not the flags' fault
        try:
            op = runtime.cached_op(form.symbol, {**self._flags, **STATIC}.items())
            outputs = finished(self._invoker.invoke(op, handles, inputs))
        except mx.MXNetError:  # some of MXNet's operators fail under them
            form.may_be_static = False
            return None
        sizes.static_op = op
        self._static_count += 1
        self._static_bytes += size
        return outputs


def _held_bytes(symbol: Any, given: Mapping[str, Spec]) -> float:
    """At most what a static CachedOp keeps for the tensors between nodes."""
    internals = symbol.get_internals()
    try:
        shapes = inference.infer_shapes(internals, {name: given[name].shape for name in given})
    except mx.MXNetError:
        return math.inf
    return sum(
        math.inf if shape is None else 4 * math.prod(shape)
        for name, shape in zip(internals.list_outputs(), shapes)
        if name not in given
    )
