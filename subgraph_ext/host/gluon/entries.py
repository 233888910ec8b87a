"""A block's own __call__, and on 1.9 its own forward, which Gluon leaves out of its graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from mxnet.gluon import HybridBlock, SymbolBlock
from mxnet.gluon.block import _flatten
from mxnet.gluon.rnn.rnn_layer import _RNNLayer

from ...graph import Node, Ref
from ...signature.arguments import mapped
from .. import blocks, runtime
from . import internals
from .building import NestedSymbolBlock

_ENTRIES = ("__call__",) if runtime.IS_V2 else ("__call__", "forward")
_KINDS = (NestedSymbolBlock, SymbolBlock, HybridBlock)


def own_entry(block: Any, kinds: Sequence[type] = _KINDS) -> str | None:
    """The first method in which it differs from the first of `kinds` that it is."""
    kind = next(each for each in kinds if isinstance(block, each))
    for name in _ENTRIES:
        if inspect.unwrap(getattr(type(block), name)) is not inspect.unwrap(getattr(kind, name)):
            return name
    return "forward" if "forward" in _ENTRIES and "forward" in vars(block) else None


def is_stock_recurrent(block: Any) -> bool:
    return isinstance(block, _RNNLayer) and not own_entry(block, [_RNNLayer])


class _Reached(BaseException):
    """Carries the arguments with which a block came to call its graph."""


def graph_arguments(block: Any, samples: Sequence[Any]) -> Sequence[Any]:
    """Recurrent layers, for one, add their initial states on the way."""
    if not (entry := own_entry(block)) or not internals.are_arrays(samples):
        return samples

    def stop(*reached: Any) -> None:
        raise _Reached(*reached)

    try:
        with internals.as_hybridized(block, _call_cached_op=stop):
            block(*mapped(lambda each: each.copy(), samples))
    except _Reached as reached:
        return reached.args
    except Exception:  # they may be the graph's own arguments already
        return samples
    raise ValueError(
        f"{type(block).__name__} has a {entry} of its own, which never runs the block's graph. "
        "Use subgraph_ext.optimize, which traces it too, or optimize its children"
    )


def trace_recurrent(layer: Any, samples: Sequence[Any], trace: Callable[..., Any]) -> blocks.Traced:
    """A recurrent layer's __call__ adds the states that its graph needs. The result takes the
    samples as they are given: with states, a bare one, or none."""
    data, given, rest = samples[0], samples[1] if len(samples) > 1 else None, samples[2:]
    batch_axis = layer._layout.find("N")
    if given is None:
        if data.ndim != 3:
            raise ValueError(f"a recurrent layer takes three dimensions, not {data.shape}")
        states = layer.begin_state(data.shape[batch_axis], dtype=data.dtype)
    else:
        states = runtime.as_list(given)
    if runtime.IS_V2 and layer.rnn_param._deferred_init:
        layer.infer_shape(data)
        layer.rnn_param._finish_deferred_init()
    layer.skip_states = given is None  # as each call sets it
    traced = trace(layer, [data, states, *rest])
    runnable = traced.runnable
    if given is None:
        runnable = _with_zero_states(runnable, states, batch_axis)
    return blocks.Traced(runnable, (_flatten(samples, "input")[1], traced.nesting[1]))


def _with_zero_states(
    runnable: blocks.Runnable, states: Sequence[Any], batch_axis: int
) -> blocks.Runnable:
    """They follow the data's batch size, which MXNet 2's own tracing would fix."""
    data, *others = runnable.inputs
    graph = runtime.to_graph(runnable.symbol)
    variables = {node.name: node for node in graph.variables}
    axes = {"lhs_axes": (1,), "rhs_axes": (batch_axis,)}
    zeros = {}
    for index, (variable, state) in enumerate(zip(others, states)):
        layers, _, units = state.shape
        attrs = {"shape": (layers, 1, units), "dtype": runtime.dtype_name(state.dtype)}
        row = Node("_zeros", f"begin_state{index}_row", attrs=attrs)
        like = Ref(variables[data.name])
        zeros[variables[variable.name]] = Node(
            "broadcast_like", f"begin_state{index}", [row, like], axes
        )
    graph.replace(zeros)
    symbol = runtime.to_symbol(graph, like=runnable.symbol)
    return blocks.Runnable([data, *others[len(states) :]], symbol, runnable.params)
