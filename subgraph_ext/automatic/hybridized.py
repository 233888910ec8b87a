"""Hybridized blocks: a dispatcher for each kind of input."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx

from ..host import blocks, bridge, runtime
from ..host.gluon import internals
from . import report, request
from .compilations import history_of
from .costs import Account, Shapes
from .dispatcher import Dispatcher
from .report import TRAINING, record_of_block

CALLS_AS_WRITTEN = "calls as written"  # among the attachments of a block that we hybridized
_KNOWN, _MOST_SIGNATURES = "routes and shapes by signature", 4096
_UNKNOWN: Any = None, None


class _Route:
    """From a block's arguments to a dispatcher, while the block has the same graph and arrays."""

    def __init__(self, block: Any, asked: request.Request) -> None:
        graph = blocks.as_built(block)
        weights = {name: param.data() for name, param in graph.params.items()}
        self._op = internals.cached_op(block)
        self._held = internals.HeldArrays(graph.params.values())
        self.places = [(name, at) for name, at in graph.order if at is not None]
        history, record = history_of(graph.symbol), record_of_block(block)
        account = Account(history.costs, list(weights.values()))
        account.earlier_calls = internals.attachments(block).pop(CALLS_AS_WRITTEN, 0)
        self.dispatcher = Dispatcher(
            graph.symbol,
            history,
            asked,
            record,
            account,
            weights,
            [name for name, _ in self.places],
            internals.flags_of(block),
        )

    def is_current(self, block: Any) -> bool:
        return self._op is internals.cached_op(block) and self._held.are_current()

    def is_running(self, block: Any) -> bool:
        dispatcher = self.dispatcher
        return (
            dispatcher.is_bound
            and request.still_holds(dispatcher.request)
            and self.is_current(block)
        )

    def call(self, block: Any, arrays: list[Any], shapes: Shapes, fallback: Any) -> Any:
        named = {name: arrays[at] for name, at in self.places}
        try:
            return self.dispatcher.call(
                named, fallback, functools.partial(internals.regroup, block), shapes
            )
        except mx.MXNetError:
            # After an error, a CachedOp hides the cause until a call succeeds, and those are ours.
            if not internals.chosen_backend(block):
                internals.forget_cached_op(block)
            raise


def call_graph(original: Any, block: Any, *args: Any) -> Any:
    if (asked := request.current()) is None:
        return original(block, *args)
    if _is_training():
        why = TRAINING
    elif internals.has_operator_hook(block):
        why = "it has an operator hook"
    elif (arrays := internals.flat_arrays(block, args)) is None:
        why = "its arguments are nested anew"
    else:
        signature = bridge.signature(bridge.handles(arrays), len(arrays))
        route, shapes = internals.attachments(block).get(_KNOWN, {}).get(signature, _UNKNOWN)
        if not (route and route.dispatcher.request is asked and route.is_current(block)):
            try:
                route, shapes = _find_route(block, asked, signature)
            except RuntimeError:  # a Parameter has no array here, which Gluon explains best
                return original(block, *args)
        return route.call(block, arrays, shapes, functools.partial(original, block, *args))
    record_of_block(block).ran_in_mxnet(why)
    return original(block, *args)


def forward_block(original: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
    """1.9 looks its arguments over for longer than a small model runs. Arrays like some that have
    passed before go straight to the backend."""
    known: Any = (
        internals.is_hybridized(block) and not kwargs and internals.attachments(block).get(_KNOWN)
    )
    arrays = (
        known
        and not (_is_training() or internals.has_operator_hook(block))
        and internals.flat_arrays(block, args)
    )
    if arrays and all(isinstance(each, mx.nd.NDArray) for each in arrays):
        route, shapes = known.get(bridge.signature(bridge.handles(arrays), len(arrays)), _UNKNOWN)
        if route and route.is_running(block):
            return route.call(block, arrays, shapes, lambda: _in_mxnet(original, block, args))
    return original(block, *args, **kwargs)


def _in_mxnet(forward: Any, block: Any, args: Any) -> Any:
    with request.suspended():
        return forward(block, *args)


def _is_training() -> bool:
    return mx.autograd.is_training() or mx.autograd.is_recording()


def _find_route(block: Any, asked: request.Request, signature: bytes) -> tuple[_Route, Shapes]:
    specs, routes = bridge.specs(signature), internals.attachments(block)
    kind = (asked, runtime.current_device(), *((len(s.shape or ()), *s[1:]) for s in specs))
    route = routes.get(kind)
    if route is None or not route.is_current(block):
        route = routes[kind] = _Route(block, asked)
        routes[_KNOWN] = {}
    if len(routes[_KNOWN]) == _MOST_SIGNATURES:
        routes[_KNOWN].clear()
    known = routes[_KNOWN][signature] = (
        route,
        tuple(specs[at].shape or () for _, at in route.places),
    )
    return known


def count_call(block: Any, state: blocks.State | None, is_training: bool) -> None:
    """Of a block for which the script chose a backend itself."""
    record = record_of_block(block)
    if state is None:
        record.ran_in_mxnet(f"the script chose the backend '{internals.chosen_backend(block)}'")
    elif is_training and not state.frozen:
        record.ran_in_mxnet(TRAINING)
    else:
        if not record.optimized:
            record.note("it was optimized already, so the variables did not touch it")
            record.describe(report.Coverage.of(runtime.to_graph(state.current.symbol), {}))
        record.ran_compiled(0)
