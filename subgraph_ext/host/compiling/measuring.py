"""Timing against MXNet: whole graphs, and under select="measure" any backend's regions."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ...backend import Region
from ...graph import Graph, Node, Ref
from .. import inference, runtime
from ..calling.caller import Caller
from ..executors import bind_for_inference
from ..runtime import STATIC, finished

_ROUNDS, _CALLS, _ENOUGH_SECONDS = 3, 3, 2


def in_turn(runs: Sequence[Callable[[], Any]]) -> list[float]:
    """The median seconds of each. A turn begins with a call that is not counted."""
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(_ROUNDS):
        for run, own in zip(runs, samples):
            run()
            for _ in range(_CALLS):
                start = time.perf_counter()
                run()
                own.append(time.perf_counter() - start)
        if sum(map(sum, samples)) > _ENOUGH_SECONDS:
            break
    return list(map(statistics.median, samples))


def wait_for(outputs: Any) -> None:
    """The conversion back to plain layout counts, for MXNet as for a region."""
    for output in runtime.as_list(finished(outputs)):
        if output.stype == "default":
            runtime.data_address(output)


def stock_runner(
    symbol: Any,
    weights: Mapping[str, Any],
    inputs: Mapping[str, Any],
    flags: Mapping[str, Any],
    as_executor: bool,
) -> Callable[[], None]:
    """Runs a graph as MXNet would alone, where 1.9's executors fuse."""
    arrays, order = {**weights, **inputs}, symbol.list_inputs()
    if as_executor:
        executor = bind_for_inference(symbol, arrays, mx.cpu(), fuses=True)
        return lambda: wait_for(executor.forward())
    places = {
        "data_indices": [at for at, name in enumerate(order) if name in inputs],
        "param_indices": [at for at, name in enumerate(order) if name in weights],
    }
    op, values = (
        runtime.cached_op(symbol, {**flags, **places}.items()),
        list(map(arrays.get, order)),
    )
    return lambda: wait_for(op(*values))


def why_it_loses(graph: Graph, region: Region, node: Node) -> str | None:
    """None if `node` is faster than the region's own nodes, on made-up inputs."""
    if unknown := [ref.node.name for ref in region.inputs if ref.shape is None]:
        if all(each.shape is not None for each in graph.variables):
            return f"its region cannot be measured: the shape of '{unknown[0]}' depends on values"
        raise ValueError(
            f"select=measure needs sample inputs, and the shape of '{unknown[0]}' is unknown"
        )
    random = np.random.default_rng(0)
    values = {}
    for ref in dict.fromkeys([*region.inputs, *node.inputs]):
        if ref.node.is_variable and ref.node.name in graph.params:
            values[ref] = graph.params[ref.node.name]
        else:
            values[ref] = np.asarray(random.random(ref.shape) / 8, ref.dtype or "float32")
    names = {**{ref: ref.node.name for ref in node.inputs}, **region.names}
    alone = node.alone()
    for own, ref in zip(alone.inputs, node.inputs):
        own.node.name = names[ref]
    arrays = {names[ref]: value for ref, value in values.items()}
    weights = {names[ref] for ref in values if ref.node.is_param or ref not in region.inputs}
    device = mx.gpu() if graph.device == "gpu" else mx.cpu()
    try:
        theirs = _runner(region.graph(), arrays, weights, device)
    except mx.MXNetError as error:
        return f"its region cannot be measured on made-up inputs: {inference.last_line(error)}"
    outputs = (Ref(alone, index) for index in range(len(region.outputs)))
    here, there = in_turn([_runner(Graph(outputs), arrays, weights, device), theirs])
    if here < there:
        return None
    return f"its region measured {here * 1e6:.0f} us, and {there * 1e6:.0f} us in MXNet"


def _runner(
    graph: Graph, values: Mapping[str, np.ndarray], weights: set[str], device: Any
) -> Callable[[], None]:
    """It has arrays of its own, since MXNet changes the layout of the weights that it reads."""
    symbol = runtime.to_symbol(graph)
    arrays = {
        name: mx.nd.array(values[name], device, dtype=values[name].dtype)
        for name in symbol.list_inputs()
    }
    held = {name: array for name, array in arrays.items() if name in weights}

    def started(flags: Mapping[str, Any]) -> Callable[[], None]:
        caller = Caller(symbol, held, flags)

        def run() -> None:
            with mx.autograd.pause():
                wait_for(caller(*arrays.values()))

        run()
        return run

    try:
        return started(STATIC)
    except mx.MXNetError:  # some operators fail under those flags
        return started({})
