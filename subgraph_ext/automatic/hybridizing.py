"""Blocks that nobody hybridized have no graph. They are reported or, under SUBGRAPH_EXT_HYBRIDIZE,
hybridized for the length of each inference call."""

from __future__ import annotations

import functools
import pickle
import random
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from .. import settings
from ..host import blocks, bridge, inference, runtime
from ..host.compiling import measuring
from ..host.gluon import internals
from ..host.gluon.comparing import first_difference
from . import costs, report, request
from .compilations import History, history_of
from .hybridized import AS_WRITTEN, is_training
from .report import TRAINING, record_of_block
from .snapshots import Snapshot
from .summary import NOT_HYBRIDIZED

_CALLS_BEFORE_WARNING = 8  # a script may call a block a few times to initialise it
_MOST_SIGNATURES = 4096
# Looking at this many settings takes as long as calling one operator from Python.
_LEAST_ITEMS, _ITEMS_PER_NODE = 10_000, 500
# Costs in calls, of which a block may spend so many ahead. Each call earns one back.
_TRACE_COST, _PROOF_COST, _MOST_CREDIT = 300, 5, 1500
_UNSETTLED = "its settings or its inputs' shapes change too often for hybridizing to pay"
_WARM_SHARE = 0.7  # of a first call's time, which we also slow down by following its code
_FIRST_CALL = "a graph this large takes over only when the block is called again"


class _Thread(threading.local):
    is_inside = False  # a block that is accounted for already
    traces = False


_thread = _Thread()


class _Unfit(Exception):
    """Why a block does not allow hybridizing."""


class _Status:
    """Of one outermost block. It must not refer to the block."""

    def __init__(self, block: Any) -> None:
        self.has_weights = bool(block.collect_params().keys())
        self.lock = threading.Lock()  # a CachedOp serves one thread at a time
        self.refusal = ""
        self.has_settled = self.was_called = False
        self.credit = _MOST_CREDIT
        self.proven: set[Hashable] = set()  # signatures
        self.containers: Any = None  # the results' lists and tuples


_statuses: weakref.WeakKeyDictionary[Any, _Status] = weakref.WeakKeyDictionary()


def call_block(original: Any, block: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _thread.is_inside or kwargs:
        return original(block, *args, **kwargs)
    # Another thread may have hybridized it for the length of its own call.
    status = _statuses.get(block) if _statuses else None
    is_hybridized = internals.is_hybridized(block) and not (status and status.lock.locked())
    if is_hybridized or not _computes(block, args) or not (asked := request.current()):
        return original(block, *args)
    status = status or _statuses.setdefault(block, _Status(block))
    if not status.has_weights:
        return original(block, *args)
    _thread.is_inside = True
    try:
        if is_training() or not settings.is_on(settings.HYBRIDIZE):
            results = original(block, *args)
            _count(block, TRAINING if is_training() else NOT_HYBRIDIZED)
            return results
        if not status.refusal:
            with status.lock:
                run = functools.partial(original, block, *args)
                return _call_hybridized(block, status, asked, args, run)
    finally:
        _thread.is_inside = False
    results = original(block, *args)  # its children may allow it
    _count(block, status.refusal)
    return results


def asnumpy(original: Any, array: Any) -> Any:
    """The graph would hold these values, or the branch that they chose, for good."""
    if _thread.traces:
        raise RuntimeError("it reads an array's values in Python")
    report.note_wait()
    return original(array)


def _computes(block: Any, args: Sequence[Any]) -> bool:
    if isinstance(block, mx.gluon.SymbolBlock) or internals.is_tracing():
        return False
    return any(isinstance(each, mx.nd.NDArray) for each in _leaves(args))


def _leaves(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return [leaf for each in value for leaf in _leaves(each)]
    return [] if value is None else [value]


def _are_arrays(value: Any) -> bool:
    return all(isinstance(each, mx.nd.NDArray) for each in _leaves(value))


def _containers(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_containers, value))
    return value is not None


def _repacked(value: Any, containers: Any) -> Any:
    """A hybridized block returns lists where its code returned tuples."""
    if type(containers) in (list, tuple):
        return type(containers)(map(_repacked, value, containers))
    return value


def _count(block: Any, why: str) -> None:
    record = record_of_block(block)
    record.ran_in_mxnet(why)
    is_due = why == NOT_HYBRIDIZED and record.fallbacks[why] == _CALLS_BEFORE_WARNING
    if is_due and not report.is_wanted():
        report.log.warning(
            "%s does nothing for %s: %s. Call its hybridize(), or set %s=1",
            *(settings.BACKEND, record.model, why, settings.HYBRIDIZE),
        )


def _call_hybridized(
    block: Any, status: _Status, asked: request.Request, args: Sequence[Any], run: Callable[[], Any]
) -> Any:
    snapshot = internals.attachments(block).get(Snapshot)
    is_stale = snapshot is None or internals.cached_op(block) is None or snapshot.change()
    if is_stale or len(status.proven) == _MOST_SIGNATURES:
        status.proven.clear()
        snapshot = None
    status.credit = min(status.credit + 1, _MOST_CREDIT)
    if _kind_of(args) in status.proven:
        return _repacked(_as_graph(block, run), status.containers)
    if status.credit < 0 and asked.is_optional:
        _count(block, _UNSETTLED)
        return run()
    status.credit -= _PROOF_COST if snapshot else _TRACE_COST
    return _call_both_ways(block, status, asked, args, run, snapshot)


def _call_both_ways(
    block: Any,
    status: _Status,
    asked: request.Request,
    args: Sequence[Any],
    run: Callable[[], Any],
    snapshot: Snapshot | None,
) -> Any:
    """As written, and then as a graph, which must agree. Without a snapshot it is traced anew."""
    start = time.perf_counter()
    is_traced, snapshot = snapshot is not None, snapshot or Snapshot(block)
    generators = _random_state()
    with request.suspended(), snapshot.following_code():  # some children may be hybridized
        written = run()
    if report.is_wanted() and _are_arrays(written):
        runtime.finished(_leaves(written))
    seconds, record = time.perf_counter() - start, record_of_block(block)
    try:
        with record.compiling():
            if (changed := snapshot.change()) and not status.has_settled:
                status.has_settled = True  # some blocks finish setting up in their first call
                internals.forget_graph(block)
                record.ran_in_mxnet(f"that call set '{changed}'")
                return written
            _require_pure(block, snapshot, changed, generators, [args, written])
            history = _history(block, args, snapshot, is_traced)
        is_first, status.was_called = not status.was_called, True
        status.containers = _containers(written)
        timings = internals.attachments(block).setdefault(AS_WRITTEN, {})
        signature = bridge.signature_of(_leaves(args))
        if is_first and asked.is_optional and history.costs.nodes > costs.ORDINARY_NODES:
            if history.draws and _has_types_of(block, args, written):
                status.proven.add(_kind_of(args))  # a sampler's values could not be compared anyway
            timings[signature] = seconds * _WARM_SHARE
            record.ran_in_mxnet(_FIRST_CALL)
            return written
        record.compile_seconds += seconds  # the graph now does it again
        if asked.is_checked and record.speed_up is None:
            with request.suspended(), report.overhead():
                runs = [lambda: measuring.wait_for(_leaves(run()))]
                (timings[signature],) = measuring.in_turn(runs)
        results = _proven_results(block, args, run, written, history.draws)
    except _Unfit as unfit:
        status.refusal = f"it cannot be hybridized: {unfit}"
        internals.forget_graph(block)
        record.ran_in_mxnet(status.refusal)
        return written
    status.proven.add(_kind_of(args))
    return _repacked(results, status.containers)


def _kind_of(args: Sequence[Any]) -> Hashable:
    """What one proof holds for. 2.0 traces real arrays, so Python may have gone by their sizes."""
    if not _are_arrays(args):
        return None
    signature = bridge.signature_of(_leaves(args))
    return repr(_containers(args)), signature if runtime.IS_V2 else bridge.kind(signature)


def _history(block: Any, args: Sequence[Any], snapshot: Snapshot, is_traced: bool) -> History:
    if not is_traced:
        _trace(block, args, snapshot)
    elif internals.flat_arrays(block, args) is None:
        raise _Unfit("its arguments are nested in more than one way")
    history = history_of(internals.symbol_of(block))
    if snapshot.size > _LEAST_ITEMS + _ITEMS_PER_NODE * history.costs.nodes:
        raise _Unfit("watching all the settings that it may read would take too long")
    return history


def _as_graph(block: Any, run: Callable[[], Any]) -> Any:
    with internals.as_hybridized(block):
        return run()


def _random_state() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state())


def _require_pure(
    block: Any, snapshot: Snapshot, changed: str | None, generators: Any, values: Any
) -> None:
    if blind_spot := snapshot.blind_spot():
        raise _Unfit(f"{blind_spot} may change unseen")
    if changed:
        raise _Unfit(f"a call changes '{changed}'")
    if generators != _random_state():
        raise _Unfit("it draws random numbers in Python")
    if any(map(internals.has_hooks, internals.family(block))):
        raise _Unfit("it has forward hooks")
    if not _are_arrays(values):
        raise _Unfit("it takes or returns something other than arrays")


def _trace(block: Any, args: Sequence[Any], snapshot: Snapshot) -> None:
    _thread.traces = True
    try:
        with runtime.device_of(_leaves(args)[0]), request.suspended():
            internals.build_graph(block, args)
    except Exception as error:
        raise _Unfit(f"{type(error).__name__}: {inference.last_line(error)}") from None
    finally:
        _thread.traces = False
    internals.attachments(block)[Snapshot] = snapshot
    record_of_block(block).note("it was hybridized for its inference calls")


def _graph_and_arrays(block: Any, args: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
    graph, arrays = blocks.as_built(block), _leaves(args)
    with runtime.device_of(arrays[0]):
        return graph.symbol, graph.arrays(arrays)


def _has_types_of(block: Any, args: Sequence[Any], written: Any) -> bool:
    """Whether the graph's results would have these shapes and dtypes."""
    symbol, arrays = _graph_and_arrays(block, args)
    try:
        shapes = inference.infer_shapes(symbol, {name: each.shape for name, each in arrays.items()})
        _, dtypes = inference.infer_dtypes(symbol, {name: a.dtype for name, a in arrays.items()})
    except mx.MXNetError:
        return False
    expected = [(each.shape, each.dtype) for each in _leaves(written)]
    return all(dtypes) and list(zip(shapes, dtypes)) == expected  # to NumPy, None is float64


def _proven_results(
    block: Any, args: Sequence[Any], run: Callable[[], Any], written: Any, draws: bool
) -> Any:
    """The graph's results, if they are those of the code."""
    expected = [each.asnumpy() for each in _leaves(written)]
    try:
        results = _as_graph(block, run)
        if _agree(_leaves(results), expected, draws):
            return results
        # The backend may have been asked to round more.
        if _agree(runtime.run_unfused(*_graph_and_arrays(block, args)), expected, draws):
            return results
    except Exception as error:
        raise _Unfit(f"{type(error).__name__}: {inference.last_line(error)}") from None
    raise _Unfit("its graph gives other results than its code")


def _agree(results: Sequence[Any], expected: Sequence[np.ndarray], only_in_shape: bool) -> bool:
    actual = [each.asnumpy() for each in results]
    if only_in_shape:
        return [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected]
    return first_difference(actual, expected) is None
