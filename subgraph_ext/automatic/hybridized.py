"""Hybridized blocks: a dispatcher for each kind of input."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx

from ..host import blocks, bridge, runtime
from ..host.calling.invoking import Invoker
from ..host.gluon import internals
from . import report, request
from .compilations import history_of
from .dispatcher import Dispatcher
from .report import TRAINING, record_of_block

# Among the attachments of a block that we hybridized: by signature, the seconds of its own code.
AS_WRITTEN = "seconds as written"


class _Route:
    """From a block's arguments to dispatchers, while the block has the same graph and arrays."""

    def __init__(self, block: Any, asked: request.Request) -> None:
        self.request, self.record = asked, record_of_block(block)
        with self.record.compiling():
            self._graph = blocks.as_built(block)
            self._history = history_of(self._graph.symbol)
        self._op = internals.cached_op(block)
        self._held = internals.HeldArrays(self._graph.params.values())
        self._places = {name: at for name, at in self._graph.order if at is not None}
        self.kinds: dict[bytes, tuple[Dispatcher, Invoker]] = {}  # of the inputs

    def is_current(self, block: Any) -> bool:
        return (
            self._op is internals.cached_op(block)
            and request.still_holds(self.request)
            and self._held.are_current()
        )

    def add_kind(self, block: Any, arrays: list[Any], kind: bytes) -> bool:
        """False unless all arrays are on one device. Gluon's own errors explain that best."""
        try:
            weights = {name: param.data() for name, param in self._graph.params.items()}
        except RuntimeError:
            return False
        read = [*weights.values(), *(arrays[at] for at in self._places.values())]
        if len(set(map(runtime.device_of, read))) > 1:
            return False
        flags, inputs = internals.flags_of(block), list(self._places)
        symbol, order = self._graph.symbol, self._graph.order
        dispatcher = Dispatcher(
            symbol, self._history, self.request, self.record, flags, weights, inputs
        )
        dispatcher.seconds_as_written = internals.attachments(block).get(AS_WRITTEN, {})
        dispatcher.account.earlier_calls = len(dispatcher.seconds_as_written)
        places = [place for place, (_, at) in enumerate(order) if at is not None]
        self.kinds[kind] = (
            dispatcher,
            Invoker([weights.get(name) for name, _ in order], places, symbol),
        )
        return True

    def call(self, block: Any, arrays: list[Any], signature: bytes, in_gluon: Any = None) -> Any:
        """Without `in_gluon`, MXNet's calls go straight to the block's CachedOp."""
        dispatcher, invoker = self.kinds[bridge.kind(signature)]
        named = {name: arrays[at] for name, at in self._places.items()}
        regroup = functools.partial(internals.regroup, block)

        def in_cached_op() -> Any:
            inputs = [arrays[at] for _, at in self._graph.order if at is not None]
            return regroup(invoker.invoke(self._op, invoker.gather(inputs), inputs))

        try:
            return dispatcher.call(named, in_gluon or in_cached_op, regroup, signature)
        except mx.MXNetError:
            # After an error, a CachedOp hides the cause until a call succeeds, and those are ours.
            if not internals.chosen_backend(block):
                internals.forget_cached_op(block)
            raise


def call_graph(original: Any, block: Any, *args: Any) -> Any:
    attachments = internals.attachments(block)
    route = attachments.get(_Route)
    trains = is_training()
    route = route if route and (trains or route.is_current(block)) else None
    asked = route.request if route else request.current(draws=AS_WRITTEN in attachments)
    if asked is None:
        return original(block, *args)
    if trains:
        why = TRAINING
    elif internals.has_operator_hook(block):
        why = "it has an operator hook"
    elif (arrays := internals.flat_arrays(block, args)) is None:
        why = "its arguments are nested anew"
    else:
        route = attachments[_Route] = route or _Route(block, asked)
        kind = bridge.kind(signature := bridge.signature_of(arrays))
        if kind in route.kinds or route.add_kind(block, arrays, kind):
            return route.call(block, arrays, signature, functools.partial(original, block, *args))
        why = "its arrays are not on one device"
    results = original(block, *args)
    (route.record if route else record_of_block(block)).ran_in_mxnet(why)
    return results


def forward_block(original: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
    """1.9 looks its arguments over for longer than a small model runs. Arrays like some that have
    passed before skip that, which also pays for our own time where MXNet answers."""
    route: Any = internals.is_hybridized(block) and internals.attachments(block).get(_Route)
    if (
        route
        and not (kwargs or is_training() or internals.has_operator_hook(block))
        and route.is_current(block)
        and (arrays := internals.flat_arrays(block, args))
        and all(isinstance(each, mx.nd.NDArray) for each in arrays)
        and bridge.kind(signature := bridge.signature_of(arrays)) in route.kinds
    ):
        return route.call(block, arrays, signature)
    return original(block, *args, **kwargs)


def is_training() -> bool:
    return mx.autograd.is_training() or mx.autograd.is_recording()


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
            record.describe(report.coverage_of(runtime.to_graph(state.current.symbol), {}))
        record.ran_compiled()
