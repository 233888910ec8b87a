"""Whether compiling will pay.

Work is counted from graphs and shapes, never timed, so a seeded script takes the same decisions in
every run. Its unit is about a microsecond of two recent cores.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import mxnet as mx

from ..graph.serial import collector_paused
from ..host import bridge, inference, runtime
from .summary import Coverage

# What MXNet spends on each, and the share of that which a region saves.
_OPERATOR, _ELEMENT, _PRODUCT = (12, 0.8), (7e-4, 0.7), (2e-5, 0.3)
_SLOW_ELEMENT = 6  # times as much, for the operators that are not its fast ones
_FAST = re.compile("conv|fully|dot|batchnorm|relu|pool|add|plus|sub|mul|reshape|flatten|dropout")
_REDUCING = re.compile("sum|mean|max|min|norm|topk|sort|nms")  # they read more than they write
_HEAVY = re.compile("conv|fully|dot|matmul|rnn|foreach")
_NEW_CONVOLUTION = 500  # MXNet generates its code for each new shape
# What we spend.
_REGION_CALL = 35
_COMPILE, _COMPILE_NODE = 4000, 70
_BIND, _BIND_NODE = 800, 15
_BUILD, _BUILD_NODE = 80, 5  # a program for new shapes
_PACK_WEIGHT = 3e-3

# Ordinary models compile at once, on an allowance that their savings then fill again.
ORDINARY_NODES = 2500
_ALLOWANCE = 2 * ORDINARY_NODES * (_COMPILE_NODE + _BIND_NODE)
_LEAST_CHARGE = _ALLOWANCE / 24
_FREE_BINDINGS = 8  # of one graph, as for each worker thread or batch size
_TOLERATED_LOSS, _TOLERATED_PACKINGS = 20_000, 4
_RETRY_FACTOR = 20  # so that trying again costs a twentieth of the work
_MOST_SIGNATURES = 4096


class Work(NamedTuple):
    """Of one call."""

    in_mxnet: float
    saving: float  # if one region takes the whole graph, and leaving out the region's own call


class Allowance:
    left: float = _ALLOWANCE


class GraphCosts:
    """Shared by all that run one graph."""

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self.compiling = _COMPILE + _COMPILE_NODE * nodes
        self.credit = 0.0  # what the calls that MXNet ran would have saved
        self.free_bindings = _FREE_BINDINGS
        self.repeated: dict[bytes, Work] = {}  # of a call whose inputs' signature came before
        self._by_size: dict[int, tuple[int, _Counts]] = {}

    def first_call(
        self, symbol: Any, signature: bytes, arrays: Mapping[str, Any], is_call: bool
    ) -> Work:
        """An ordinary graph is counted once for each doubling of its inputs' size, a larger one
        only once."""
        size = 1 + sum(math.prod(each.shape or ()) for each in bridge.specs(signature))
        octave = size.bit_length() if self.nodes <= ORDINARY_NODES else 0
        if octave not in self._by_size:
            self._by_size[octave] = size, _count(symbol, arrays)
        counted_size, counts = self._by_size[octave]
        scale = size / counted_size
        parts = [
            (counts.operators, *_OPERATOR),
            (counts.elements * scale, *_ELEMENT),
            (counts.products * scale, *_PRODUCT),
        ]
        in_mxnet = sum(count * cost for count, cost, _ in parts)
        saving = sum(count * cost * share for count, cost, share in parts)
        if is_call:
            if len(self.repeated) == _MOST_SIGNATURES:
                self.repeated.clear()
            self.repeated[signature] = Work(in_mxnet, saving)
        first = _NEW_CONVOLUTION * counts.convolutions
        return Work(in_mxnet + first, saving + first - _BUILD - _BUILD_NODE * self.nodes)


class Account:
    """The gains and losses of one graph on one set of weights."""

    def __init__(self, graph: GraphCosts, weights: Iterable[Any]) -> None:
        self._graph = graph
        self._weigh(weights)
        self.is_paid = False
        self.earlier_calls = 0  # that MXNet ran before the account was opened
        self.balance = 0.0  # what the backend may still lose
        self.debt = 0.0  # the work that MXNet is to do before the backend is tried again
        self._credit = self._work = 0.0
        self._share, self._regions = 1.0, 1

    def _weigh(self, weights: Iterable[Any]) -> None:
        self._packing = _PACK_WEIGHT * sum(each.size for each in weights if each is not None)
        self.binding = _BIND + _BIND_NODE * self._graph.nodes + self._packing
        self._most_balance = _TOLERATED_LOSS + _TOLERATED_PACKINGS * self._packing

    def _saving(self, work: Work) -> float:
        return work.saving * self._share - _REGION_CALL * self._regions

    def pays(self, work: Work, is_compiled: bool) -> bool:
        """Whether the work so far, with this call's, outweighs the cost, or the allowance helps."""
        graph, saving = self._graph, self._saving(work) * (1 + self.earlier_calls)
        compiling = 0 if is_compiled else max(0, graph.compiling - graph.credit)
        lacking = compiling + self.binding - self._credit - saving
        if self.is_paid or lacking <= 0:
            self.is_paid = True
        elif graph.nodes <= ORDINARY_NODES and graph.free_bindings:
            charge = max(lacking - self._packing, _LEAST_CHARGE)  # large weights are ordinary
            if charge <= Allowance.left:
                Allowance.left -= charge
                graph.free_bindings -= 1
                self.is_paid = True
        return self.is_paid

    def start(self, coverage: Coverage, weights: Iterable[Any]) -> None:
        """Regions take over."""
        self._weigh(weights)
        self._share, self._regions = coverage.taken / (coverage.nodes or 1), coverage.regions
        self.balance, self._work = self._most_balance, 0

    def ran_in_mxnet(self, work: Work) -> None:
        if self.debt > 0:
            self.debt -= work.in_mxnet
        elif (saving := self._saving(work)) > 0:
            self._credit += saving
            self._graph.credit += saving

    def ran_compiled(self, work: Work, counts_overhead: bool) -> None:
        self._work += work.in_mxnet
        saving = self._saving(work) if counts_overhead else work.saving
        self.balance = min(self.balance + saving, self._most_balance)
        Allowance.left = min(Allowance.left + max(0, saving), _ALLOWANCE)

    def back_off(self, compiles_again: bool = False) -> None:
        """MXNet runs the model until it has done many times the work that was lost."""
        if compiles_again:
            self.debt = _RETRY_FACTOR * (self._graph.compiling + self.binding) - self._work
        else:
            self.debt = _RETRY_FACTOR * self._most_balance


class _Counts(NamedTuple):
    operators: int
    elements: int  # that operators go through
    products: int
    convolutions: int


@collector_paused()
def _count(symbol: Any, arrays: Mapping[str, Any]) -> _Counts:
    """Roughly, and far more cheaply than a Graph with its shapes could be made."""
    nodes = json.loads(runtime.to_json(symbol), strict=False)["nodes"]
    given = {name: array.shape for name, array in arrays.items()}
    try:
        inner = symbol.get_internals()
        known = dict(zip(inner.list_outputs(), inference.infer_shapes(inner, given)))
    except mx.MXNetError:
        known = {}

    def shape_of(node: Any) -> tuple[int, ...]:
        name = node["name"]
        return (
            given.get(name) or known.get(name + "_output") or known.get(name + "_output0") or (1,)
        )

    operators = elements = products = convolutions = 0
    for node in nodes:
        if (op := node["op"].lower()) == "null":
            continue
        operators += 1
        result, attrs = shape_of(node), node.get("attrs", {})
        first, *others = [shape_of(nodes[edge[0]]) for edge in node["inputs"]] or [(1,)]
        weight = 1 if _FAST.search(op) or attrs.get("act_type") == "relu" else _SLOW_ELEMENT
        written = math.prod(result) * (int(attrs["num_outputs"]) if op == "slicechannel" else 1)
        read = math.prod(first) if _REDUCING.search(op) else 0
        elements += max(written, read) * weight
        if not _HEAVY.search(op):
            continue
        if op in ("rnn", "_foreach"):
            steps = first[0] * sum(len(body["nodes"]) for body in node.get("subgraphs", ()))
            operators += steps or 2 * first[0]
            products += math.prod(first[:-1]) * sum(map(math.prod, others))
        elif "conv" in op or "fully" in op:
            # However few the rows, each weight has to be fetched.
            filters = others[0] if others else (1,)
            products += (math.prod(result) // (filters[0] or 1) + 10) * math.prod(filters)
            convolutions += "conv" in op
        else:
            products += math.prod(result) * first[-1]
    return _Counts(operators, elements, products, convolutions)
