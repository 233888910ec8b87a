"""A model run by MXNet node by node: with seeded samplers, in float64, or under a watcher."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mxnet as mx
import numpy as np

from ..api.model import Model
from ..graph import Graph, Node
from ..host import eager, runtime, samplers
from ..host.deciding import SUPPRESSES
from ..host.samplers import sampler_in
from ..partition.rewrite import make_names_unique

Operator = Callable[[list[Any]], list[Any]]  # of NDArrays
Watcher = Callable[[Node, Operator, list[Any]], list[Any]]  # runs a node in its operator's place

_LOOPS = ("_foreach", "_while_loop", "_cond")
_CASTS = ("Cast", "amp_cast")


def draws_samples(model: Model) -> bool:
    return any(map(sampler_in, runtime.to_graph(model.symbol).nodes))


def may_vary(model: Model) -> bool:
    """Whether only `evaluate` gives the same answer each time."""
    return samplers.may_vary(runtime.to_graph(model.symbol))


def separable_graph(model: Model) -> Graph:
    """One whose parts mean the same alone: names are unique, and no zeros leave their size open."""
    graph = model.graph()
    make_names_unique(graph)
    for node in graph.nodes:
        if not node.inputs and not node.is_variable and node.shape and "shape" in node.attrs:
            node.attrs["shape"] = str(node.shape)
    return graph


def model_of(graph: Graph, params: Mapping[str, Any], samples: Mapping[str, Any]) -> Model:
    """With those of the arrays that the graph reads."""
    used = {node.name for node in graph.variables}
    params, samples = ({x: some[x] for x in some if x in used} for some in (params, samples))
    return Model(runtime.to_symbol(graph), params, list(samples), samples)


def _unwatched(node: Node, operator: Operator, inputs: list[Any]) -> list[Any]:
    return operator(inputs)


def evaluate(
    model: Model, float64: bool = False, watcher: Watcher = _unwatched
) -> list[np.ndarray]:
    """The outputs. A sampler is seeded by its name, so it draws alike in any graph that has it.

    Under `float64`, an operator that MXNet has only for float32 runs in that.
    """
    graph = separable_graph(model)

    def make(node: Node, outputs: int) -> eager.Operator:
        operator = (_wide_operator if float64 else _operator)(node, outputs)
        return lambda *inputs: watcher(node, operator, list(inputs))

    with own_random_stream(graph):
        outputs = eager.stepwise(graph, make)(model.arrays)
    return [each.astype("d") if float64 and each.dtype == "f" else each for each in outputs]


@contextmanager
def own_random_stream(graph: Graph) -> Iterator[None]:
    """MXNet cannot save its generator's state. The caller's stream goes on from a seed drawn from
    it, so a seeded program stays repeatable, and any other stays random."""
    if not any(map(sampler_in, graph.nodes)):
        yield
        return
    resume = int(mx.nd.random.randint(0, 2**31 - 1, (1,), ctx=mx.cpu()).asscalar())
    try:
        yield
    finally:
        mx.random.seed(resume)


def _operator(node: Node, outputs: int, **changed: str) -> Operator:
    alone = node.alone()
    alone.attrs.update(changed)
    call, sampler = eager.for_reference(alone, outputs), sampler_in(node)

    def run(inputs: list[Any]) -> list[Any]:
        if sampler:
            mx.random.seed(zlib.crc32(sampler.name.encode()) >> 1)
        return call(*inputs)

    return run


def _widened(array: Any) -> Any:
    return array.as_nd_ndarray().astype("float64") if array.dtype == np.float32 else array


def _instance_norm(x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, epsilon: float) -> Any:
    rows = x.astype(np.float64).reshape(*x.shape[:2], -1)
    centred = rows - rows.mean(2, keepdims=True)
    rows = centred / np.sqrt(centred.var(2, keepdims=True) + epsilon)
    return mx.nd.array((rows * gamma[:, None] + beta[:, None]).reshape(x.shape), dtype="float64")


def _wide_operator(node: Node, outputs: int) -> Operator:
    def in_float32(inputs: list[Any]) -> list[Any]:
        narrow = [
            each.astype("float32") if each.dtype == np.float64 and ref.dtype != "float64" else each
            for each, ref in zip(inputs, node.inputs)
        ]
        return _operator(node, outputs)(narrow)

    def run(inputs: list[Any]) -> list[Any]:
        if node.attr("act_type") == "gelu":  # MXNet computes it in float32, whatever it is given
            x = inputs[0].as_nd_ndarray().astype("float64")
            return [x * (1 + mx.nd.erf(x / 2**0.5)) / 2]
        if node.op == "InstanceNorm":  # MXNet has it only in float32, where long sums drift
            data, gamma, beta = (each.asnumpy() for each in inputs)
            return [_instance_norm(data, gamma, beta, node.attr("eps", 1e-3))]
        rounds = node.op in _CASTS and node.attr("dtype") == "float32"
        operator = _operator(node, outputs, **({"dtype": "float64"} if rounds else {}))
        try:
            return operator(list(map(_widened, inputs)))
        except mx.MXNetError:
            return in_float32(inputs)

    return run if _has_float64(node) else in_float32


def _has_float64(node: Node) -> bool:
    if node.op == "Deconvolution":  # these are wrong in 1.9 outside oneDNN, so in float64
        is_dilated = np.any(np.greater(node.attr("dilate", 1), 1))
        return not (is_dilated or np.any(node.attr("target_shape", 0)))
    # One other decision would move, and so hide, every later row.
    if SUPPRESSES.fullmatch(node.op):
        return False
    # Fused and quantized operators assume their types, and a sampler would draw other numbers.
    is_fused = node.holds_subgraph and node.op not in _LOOPS
    return not (is_fused or "quantize" in node.op or sampler_in(node))
