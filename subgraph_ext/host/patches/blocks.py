"""Optimizing a Gluon block, and calling it."""

from __future__ import annotations

import functools
import threading
from typing import Any

import mxnet as mx
from mxnet.gluon import SymbolBlock

from ...partition.rewrite import names_artifact
from .. import blocks, notices, runtime, subgraphs
from ..gluon import entries, internals, sizes, tracing
from ..libraries import names
from ..patching import arguments
from ..weights import frozen
from . import hooks, writes

_FLAGS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size")


def optimize_for(original: Any, block: Any, *args: Any, **kwargs: Any) -> None:
    """1.9 carries options over to the next call and drops the block's flags, both hosts go round
    a block's own __call__, and a failure leaves a block half changed."""
    family = internals.family(block)
    before = [dict(vars(each)) for each in family]
    state = blocks.state_of(block)
    try:
        if kwargs.get("clear"):
            blocks.uninstall(block)
        block._backend_opts = {}
        if kwargs.get("backend") and names.is_ours(kwargs["backend"]):
            _optimize_for_ours(original, block, args, kwargs)
        else:
            original(block, *args, **kwargs)
    except BaseException:
        blocks.uninstall(block)
        for each, attributes in zip(family, before):
            vars(each).update(attributes)
        if state is not None:
            blocks.install(block, state)
        raise


def _optimize_for_ours(original: Any, block: Any, samples: Any, kwargs: dict[str, Any]) -> None:
    kwargs = {**{key: value for key, value in block._flags if key in _FLAGS}, **kwargs}
    state, args = tracing.present_state(block), entries.graph_arguments(block, samples)
    if state or isinstance(block, SymbolBlock) or not internals.are_arrays(args):
        return original(block, *args, **kwargs)
    traced, (in_format, out_format) = tracing.trace_in_place(
        block, samples, args, afresh=bool(kwargs.get("clear"))
    )

    def get_graph(*_: Any) -> Any:
        graph = traced.inputs, traced.symbol
        vars(block).update(_cached_graph=graph, _in_format=in_format, _out_format=out_format)
        return graph

    vars(block)["_get_graph"] = get_graph
    if not block._active:
        block._cached_op_args = []  # 1.9 would look for its Parameters there
    try:
        original(block, *args, **kwargs)
    finally:
        del vars(block)["_get_graph"]


def hybridize(original: Any, block: Any, *args: Any, **kwargs: Any) -> None:
    """The host would silently undo the optimization; now hybridize(False) or a change does."""
    call = arguments(original, block, *args, **kwargs)
    backend = call.get("backend")
    if backend:
        names.python_backends(backend)
    state = blocks.uninstall(block)
    original(block, *args, **kwargs)
    if state is not None and call["active"] and not (backend and call["clear"]):
        state.may_be_stale |= call.get("clear", True) and not isinstance(block, SymbolBlock)
        blocks.install(block, state)


def clear_graph(original: Any, block: Any) -> None:
    """A cast or a new child drops the graph, and so must thaw the weights."""
    vars(block).pop(internals.ATTACHMENTS, None)
    state = blocks.uninstall(block)
    original(block)
    if state is not None and state.backend:
        notices.warn(
            f"this change to the block undoes its optimization for '{state.backend}'; call "
            "optimize_for again afterwards"
        )


def replace_parameters(original: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
    """The block would go on running its graph with the Parameters that were replaced."""
    for each in internals.family(block):
        if (state := blocks.state_of(each)) and state.backend:
            each._clear_cached_op()
        else:
            blocks.uninstall(each)
    return original(block, *args, **kwargs)


def build_cache(original: Any, block: Any, *args: Any, **kwargs: Any) -> None:
    """Only Gluon knows which variables are inputs. It also ignores replaced parameters, fails on
    new aux states, gives new parameters a gradient, and on 2.0 cannot optimize twice."""
    state = tracing.present_state(block, args)
    backend, options = block._backend, block._backend_opts
    if not kwargs.get("update_graph", True):  # 2.0's pass for dynamic shapes
        if state is None:
            return original(block, *args, **kwargs)
        block._backend, block._backend_opts = None, {}
        return
    is_new, arguments_before = state is None, state and state.arguments
    if state is None:
        ours = bool(backend) and names.is_ours(backend)
        block._backend = None if ours else backend
        try:
            original(block, *args, **kwargs)
        finally:
            block._backend = backend
        if not ours:
            _warn_of_bypassed_children(block)
            if backend or not _needs_state(block._cached_graph[1]):
                return
        built = blocks.as_built(block)
        state = blocks.State(built, built, "")
    if backend:
        try:
            current, refusal = state.current.optimized(backend, internals.flatten(args), options)
        except BaseException:
            block._cached_op = None  # or the next call would silently run without the backend
            raise
        block._backend, block._backend_opts = None, {}
        if not refusal:
            state = blocks.State(state.source, current, backend)
        else:
            notices.warn(refusal)
            if is_new and not _needs_state(state.current.symbol):
                return
    state.arguments = arguments_before or tracing.described(args)
    blocks.install(block, state)


def _needs_state(symbol: Any) -> bool:
    return any(subgraphs.contents(symbol)) or (runtime.IS_V2 and sizes.is_marked(symbol))


def _warn_of_bypassed_children(block: Any) -> None:
    """A hybridized parent traces its children's layers, and not their optimized graphs."""
    for child in internals.family(block):
        state = blocks.state_of(child)
        if state and state.backend and child is not block and not isinstance(child, SymbolBlock):
            return notices.warn(
                f"a {type(child).__name__} was optimized for '{state.backend}', but its hybridized "
                "parent runs and exports the original layers; call optimize_for on the parent"
            )


def call_graph(original: Any, block: Any, *args: Any) -> Any:
    """Our operators cannot see training mode."""
    state = tracing.present_state(block, args)
    if block._cached_op is None or (block._backend and state):
        block._build_cache(*args)
        state = blocks.state_of(block)
    training = mx.autograd.is_training()
    if training:
        writes.train_block(block)
    if state is None and block._backend in (None, "", "static_shape"):
        return hooks.call_graph(original, block, *args)
    training = training or mx.autograd.is_recording()
    if hooks.call_chosen:
        hooks.call_chosen(block, state, training)
    if state is None:
        return original(block, *args)
    arrays = internals.flat_arrays(block, args)
    if training and arrays is not None:
        results = _call_in_training(block, state, arrays)
        if results is not None:
            return results
    frozen.refuse_outside_writes(state.frozen)
    op = vars(block)["_cached_op"] = state.op(block)
    if block._callback or arrays is None:
        return original(block, *args)
    return state.current.call(block, op, arrays)


class _Recording(threading.local):
    passed_region = False


_recording = _Recording()


def _call_in_training(block: Any, state: blocks.State, arrays: list[Any]) -> Any:
    """None where the compiled graph is to answer, as it would in inference."""
    graph = state.source if state.current.has_regions and not state.frozen else state.current
    if not graph.has_regions:
        graph = graph.for_training()
        return graph.call(block, graph.op(block._flags), arrays)
    way_out = frozen.WAY_OUT if state.frozen else "Train the original model instead"
    if mx.autograd.is_recording():
        # A head that trains on this block needs the features that it will get in inference.
        _recording.passed_region = True
        example = (
            f" '{state.frozen[0].name}' and its other weights are frozen." if state.frozen else ""
        )
        notices.warn(
            "this block was compiled for inference: in training mode it still computes as in "
            f"inference, and has no gradients.{example} {way_out}"
        )
        return None
    # Training mode without gradients is asked for only for the sake of its other answers.
    if name := state.source.fixed_in_inference:
        raise RuntimeError(
            f"this block was compiled for inference, so '{name}' cannot run in training mode. Call "
            "it under autograd.predict_mode(), or use optimize_for on the original block"
        )
    if states := state.frozen_states:
        notices.warn(f"training mode does not update '{states[0]}', which is frozen. {way_out}")
    return state.run_in_training_mode(block, arrays) if state.backend else None


def backward(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Through a compiled region the host fails later, or only says that nothing needs gradients."""
    if runtime.IS_V2:
        original = functools.partial(hooks.backward_from_outputs, original)
    passed_region, _recording.passed_region = _recording.passed_region, False
    if not passed_region:
        return original(*args, **kwargs)
    try:
        result = original(*args, **kwargs)
        mx.nd.waitall()
    except mx.MXNetError as error:
        if not any(words in str(error) for words in ("require gradients", "Cannot differentiate")):
            raise
        message = "cannot run backward through a region that subgraph_ext compiled for inference"
        raise mx.MXNetError(f"{message}. {frozen.WAY_OUT}") from error
    return result


def create_symbol_block(original: Any, block: Any, *args: Any, **kwargs: Any) -> None:
    """A frozen parameter would get a gradient buffer as large as all the weights. 1.9 would also
    save it without the prefix that all names share, which can be the whole name."""
    original(block, *args, **kwargs)
    params = block.collect_params()
    if frozen := list(filter(names_artifact, params)):
        block._reg_params = dict(params.items())
    for name in frozen:
        params[name].grad_req = "null"
