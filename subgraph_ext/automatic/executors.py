"""Executors: each has a dispatcher, which those reshaped from it share while they share weights."""

from __future__ import annotations

import weakref
from typing import Any

from mxnet.executor import Executor

from ..host import executors, patching, runtime
from ..host.libraries import names
from . import report, request
from .compilations import History, history_of, warn
from .dispatcher import Dispatcher
from .hybridized import is_training

_ROUTE = "_subgraph_ext_route"
_DIFFERENTIATED = "backward followed one of its inference passes"
# 2.0's executors with gradients whose last outputs are ours, where MXNet would have recorded.
_unrecorded: weakref.WeakSet[Any] = weakref.WeakSet()


class _Route:
    """From an executor to its dispatcher. One that only trains never compiles."""

    def __init__(self, executor: Any, dispatcher: Dispatcher, closed: str = "") -> None:
        self.arrays, self.trains = executors.arrays_of(executor), executors.has_gradients(executor)
        self.dispatcher = dispatcher
        self.closed = closed  # why MXNet's own executor answers, for good
        self.ran_last = False
        self._obstacle = executors.oddity(executor, self.arrays)
        if self.trains and not dispatcher.history.is_repeatable:
            self._obstacle = (
                "a backward pass would have to run its sampler or Custom operator again"
            )
        vars(executor)[_ROUTE] = self

    def is_open(self) -> bool:
        if self._obstacle and not self.closed:
            self.closed = self._obstacle
            warn(self.closed)
        return not self.closed

    def prepare(self) -> None:
        if self.is_open():
            self.dispatcher.prepare(self.arrays)
            if (compilation := self.dispatcher.compilation) and compilation.refusal:
                compilation.warn(compilation.refusal)
                self.closed = compilation.refusal

    def renewed(self, executor: Any) -> _Route:
        """For another executor of this graph, or for other arrays."""
        return _Route(executor, self.dispatcher.renewed(), self.closed)


def _new_route(executor: Any, symbol: Any, history: History, asked: request.Request) -> _Route:
    """It compiles at once, unless frozen weights have yet to get their values."""
    name = symbol.list_outputs()[0].removesuffix("_output")
    record = report.record_of(f"executor of {name}", history.key)
    with record.compiling():
        flags, arrays = executors.flags_of(executor), executors.arrays_of(executor)
        route = _Route(executor, Dispatcher(symbol, history, asked, record, flags, arrays))
    if executors.is_complete(executor) and not (route.trains or asked.options["freeze"]):
        route.prepare()
    return route


def _route_of(executor: Any) -> _Route | None:
    return vars(executor).get(_ROUTE)


def bind(original: Any, symbol: Any, /, *args: Any, **kwargs: Any) -> Any:
    """1.9 cannot partition for an extension that the environment names: it would go by the node
    names of an earlier model. Its own fusion, which can be wrong, stays on only after a refusal."""
    if (asked := request.current()) is None:
        return original(symbol, *args, **kwargs)

    def bound(fuses: bool) -> Any:
        return names.bound(lambda: original(symbol, *args, **kwargs), fuses)

    history = history_of(symbol)
    fuses = history.was_refused
    executor = bound(fuses)
    route = _new_route(executor, symbol, history, asked)
    if route.dispatcher.caller if fuses else route.closed:
        with report.overhead():
            executor = bound(not fuses)
        route.renewed(executor)
    return executor


def create_executor(original: Any, executor: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
    """2.0's."""
    original(executor, sym, *args, **kwargs)
    if asked := request.current():
        _new_route(executor, sym, history_of(sym), asked)


def reshape(
    original: Any,
    executor: Any,
    /,
    partial_shaping: bool = False,
    allow_up_sizing: bool = False,
    **shapes: Any,
) -> Any:
    if (route := _route_of(executor)) is None:
        return original(executor, partial_shaping, allow_up_sizing, **shapes)
    dispatcher, result = route.dispatcher, None
    if dispatcher.account.is_paid and not dispatcher.caller:
        route.prepare()  # a Module reshapes its first executor every time, and never calls it
    is_running = dispatcher.caller and not (route.closed or executors.is_monitored(executor))
    if is_running and not route.trains and len(executors.listed(executor)) == len(route.arrays):
        result = executors.reshaped(executor, shapes, allow_up_sizing)
    if result is None:
        result = original(executor, partial_shaping, allow_up_sizing, **shapes)
    new = route.renewed(result)
    resized = route.arrays if partial_shaping else shapes
    if is_running and executors.share(route.arrays, new.arrays, dispatcher.weights, resized):
        new.dispatcher = dispatcher
    return result


def forward(original: Any, executor: Any, /, is_train: bool = False, **kwargs: Any) -> Any:
    if (route := _route_of(executor)) is None:
        return original(executor, is_train, **kwargs)
    route.ran_last = False
    if is_train or is_training():
        why = report.TRAINING
    elif executors.is_monitored(executor):
        why = "it has a monitor"
    elif not route.is_open():
        why = route.closed
    elif not executors.assign(executor, kwargs):
        why = "its arguments are not as they were bound"
    else:
        return _dispatch(original, executor, route)
    route.dispatcher.record.ran_in_mxnet(why)
    return original(executor, is_train, **kwargs)


def _dispatch(original: Any, executor: Any, route: _Route) -> Any:
    if runtime.IS_V2 and not executors.holds(executor, route.arrays):
        route = route.renewed(executor)

    def deliver(outputs: Any) -> Any:
        route.ran_last = True
        if runtime.IS_V2 and route.trains:
            _unrecorded.add(executor)
        return executors.deliver(runtime.as_list(outputs), executor)

    out = () if runtime.IS_V2 else executor.outputs
    return route.dispatcher.call(route.arrays, lambda: original(executor, False), deliver, out=out)


def _repeat_in_mxnet(executor: Any) -> Any:
    """We kept no intermediate results. From now on we would only add to the time."""
    route = _route_of(executor)
    if route is None or not route.ran_last:
        return None
    route.closed, route.ran_last = _DIFFERENTIATED, False
    return patching.original(Executor, "forward")(executor, False)


def backward(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    _repeat_in_mxnet(executor)
    return original(executor, *args, **kwargs)


def backward_from_outputs(original: Any, heads: Any, *args: Any, **kwargs: Any) -> Any:
    """On 2.0 a program may go round the executor."""
    for executor in list(_unrecorded):
        given, ours = runtime.as_list(heads), executor.outputs
        if set(map(id, given)) & set(map(id, ours)) and (again := _repeat_in_mxnet(executor)):
            recorded = dict(zip(map(id, ours), again))
            given = [recorded.get(id(head), head) for head in given]
            heads = given if isinstance(heads, (list, tuple)) else given[0]
    return original(heads, *args, **kwargs)


def _compiled_symbol(executor: Any) -> Any:
    route = _route_of(executor)
    if route and not route.trains:
        route.prepare()
    if route is None or route.closed or not route.dispatcher.caller:
        return None
    compilation = route.dispatcher.compilation
    return compilation.result.symbol if compilation and compilation.result else None


def get_optimized_symbol(original: Any, executor: Any) -> Any:
    symbol = _compiled_symbol(executor)
    return original(executor) if symbol is None else symbol


def debug_str(original: Any, executor: Any) -> Any:
    """A Module reads the original's memory off the last lines."""
    symbol = _compiled_symbol(executor)
    ours = "" if symbol is None else f"At inference:\n{symbol.debug_str()}Else:\n"
    return ours + original(executor)
