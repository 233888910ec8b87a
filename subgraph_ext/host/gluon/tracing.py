"""A block's graph, which must compute what calling the block computes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import mxnet as mx
from mxnet.gluon import HybridBlock, SymbolBlock
from mxnet.gluon.block import _regroup

from ...signature.arguments import mapped
from .. import blocks, inference, patching, runtime
from ..blocks import Runnable, Traced
from ..compiling import fidelity
from . import comparing, entries, internals, sizes


def trace(block: Any, samples: Sequence[Any]) -> Traced:
    """All that a call does. Deferred initialisation is finished; nothing else changes."""
    state = present_state(block, samples)
    if entries.is_stock_recurrent(block) and not state:
        traced = entries.trace_recurrent(block, samples, _built)
    elif entry := entries.own_entry(block):
        traced = _through_entry(block, samples, entry)
    else:
        traced = _own_graph(block, samples)
    runnable = traced.runnable
    is_graph = (block._active or isinstance(block, SymbolBlock)) and not entries.own_entry(block)
    if internals.has_hooks(block) or not is_graph:
        comparing.require_same(block, samples, runnable, runnable.run)
    return traced


def trace_in_place(block: Any, samples: Sequence[Any], args: Sequence[Any], afresh: bool) -> Traced:
    """The graph that is to run inside the block's own __call__, which makes `args` of `samples`."""
    traced = _own_graph(block, args, afresh)

    def hybridized(given: Sequence[Any]) -> Any:
        def graph(*reached: Any) -> Any:
            return _regroup(traced.runnable.run(reached), traced.nesting[1])

        with internals.as_hybridized(block, _call_cached_op=graph):
            return block(*given)

    if not block._active:
        comparing.require_same(block, samples, traced.runnable, hybridized)
    return traced


def present_state(block: Any, args: Sequence[Any] | None = None) -> blocks.State | None:
    """Gluon traces again after hybridize(). An optimization stays if the graph is the same."""
    state = blocks.state_of(block)
    if state and state.may_be_stale and (args := _placeholders(state.arguments) or args):
        state.may_be_stale = False
        present = set(map(id, block.collect_params().values()))
        if not (
            present.issuperset(map(id, state.source.params.values()))
            and _fingerprint_at(block, args) == state.source.fingerprint
        ):
            block._clear_cached_op()
            return None
    return state


class _Parent(HybridBlock):
    """Gluon traces a child through its __call__."""

    def __init__(self, block: Any) -> None:
        super().__init__(**({} if runtime.IS_V2 else {"prefix": ""}))
        self.block = block

    if runtime.IS_V2:

        def forward(self, *args: Any) -> Any:
            return self.block(*args)
    else:

        def hybrid_forward(self, _: Any, *args: Any) -> Any:
            return self.block(*args)


def _through_entry(block: Any, samples: Sequence[Any], entry: str) -> Traced:
    try:
        traced = _own_graph(_Parent(block), samples)
    except Exception as error:
        raise ValueError(
            f"{type(block).__name__} has a {entry} of its own, which cannot be traced "
            f"({type(error).__name__}: {inference.last_line(error)}). Optimize the block in place "
            f"with optimize_for, which keeps its {entry}, or optimize its children"
        ) from error
    state = blocks.state_of(block)
    if state and traced.runnable.fingerprint == state.source.fingerprint:  # it adds nothing
        return Traced(state.current, traced.nesting)
    return traced


def _own_graph(block: Any, args: Sequence[Any], afresh: bool = False) -> Traced:
    if state := blocks.state_of(block):
        return Traced(state.current, (block._in_format, block._out_format))
    if isinstance(block, SymbolBlock):
        return _built(block, args, afresh=False)
    # A hybridized block runs the graph that it has, and any other runs its Python.
    is_cached = block._active and block._cached_graph and not afresh
    if not runtime.IS_V2:
        return _built(block, args, afresh=not is_cached)
    if not block._called_infer_shape_already:  # as its __call__ does
        block.infer_shape(*args)
    for param in block._reg_params.values():
        param._finish_deferred_init()
    with _watching(block):
        traced = _built(block, args)
    if sizes.watch.saw_size and _mark_fixed_sizes(block, args, traced.runnable):
        return traced
    return _built(block, args, afresh=False) if is_cached else traced


def _built(block: Any, args: Sequence[Any], afresh: bool = True) -> Traced:
    with internals.left_alone(block):
        vars(block).update(_backend=None, _flags=list(block._flags))
        if afresh:
            vars(block).update(_cached_graph=(), _cached_op_args=[])
        patching.original(HybridBlock, "_build_cache")(block, *args)
        return Traced(blocks.as_built(block), (block._in_format, block._out_format))


def _fingerprint_at(block: Any, args: Sequence[Any]) -> bytes | None:
    """None if the block cannot be traced so."""
    with internals.left_alone(block), contextlib.suppress(Exception):
        vars(block)["_cached_graph"] = ()
        return fidelity.fingerprint(block._get_graph(*args)[1])
    return None


def _watching(block: Any) -> contextlib.AbstractContextManager[None]:
    params = block.collect_params().values()
    return sizes.watching([each for param in params for each in param._data or ()])


def _mark_fixed_sizes(block: Any, args: Sequence[Any], runnable: Runnable) -> bool:
    """Python often reads a size that leaves no mark, so the graphs at other sizes decide."""

    def is_same(shapes: list[sizes.Shape]) -> bool | None:
        rest = iter(shapes)
        resized = mapped(lambda each: sizes.placeholder(next(rest), each.dtype, type(each)), args)
        with _watching(block):
            fingerprint = _fingerprint_at(block, resized)
        return None if fingerprint is None else fingerprint == runnable.fingerprint

    shapes = [each.shape for each in internals.flatten(args)]
    if fixed := sizes.fixed_axes(shapes, is_same):
        sizes.mark(runnable.symbol, [each.name for each in runnable.inputs], shapes, fixed)
    return bool(fixed)


def described(args: Sequence[Any]) -> Any:
    """Enough of a call's arguments to trace the block again; None if they are symbols."""

    def describe(array: Any) -> dict[str, Any]:
        kind = mx.np.ndarray if isinstance(array, mx.np.ndarray) else mx.nd.NDArray
        return {"shape": array.shape, "dtype": array.dtype, "kind": kind}

    return mapped(describe, args) if internals.are_arrays(args) else None


def _placeholders(arguments: Any) -> Any:
    return mapped(lambda each: sizes.placeholder(**each), arguments)
