"""Gluon's private fields by name. Code outside host/ reaches them only through here."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mxnet as mx
from mxnet.gluon.block import _flatten, _regroup

from ...signature.arguments import leaves
from .. import runtime

ATTACHMENTS = "_subgraph_ext_attachments"
CELL_STATE = ("_counter", "_init_counter", "_prev_output")  # no inference result depends on it
SET_BY_CALLS = {
    "_cached_graph", "_cached_op", "_cached_op_args", "_in_format", "_out_format", "_flags",
    "_active", "_backend", "_backend_opts", "_first_forward", "_called_infer_shape_already",
    "_modified", "_scope", ATTACHMENTS, *CELL_STATE,
}  # fmt: skip

is_hybridized = operator.attrgetter("_active")
has_operator_hook = operator.attrgetter("_callback")
chosen_backend = operator.attrgetter("_backend")  # by hybridize(backend=...), until it is applied
cached_op = operator.attrgetter("_cached_op")  # None until the graph is built
graph_of = operator.attrgetter("_cached_graph")  # its inputs and its symbol; empty until traced
_arrays_of = operator.attrgetter("_data")


def symbol_of(block: Any) -> Any:
    return block._cached_graph[1]


def flags_of(block: Any) -> dict[str, Any]:
    return {key: value for key, value in block._flags if not key.endswith("_indices")}


def has_hooks(block: Any) -> bool:
    return bool(block._forward_hooks or block._forward_pre_hooks)


def is_tracing() -> bool:
    """2.0 traces by calling a block on real arrays."""
    return runtime.IS_V2 and mx._deferred_compute.is_deferred_compute()


def build_graph(block: Any, args: Sequence[Any]) -> None:
    """Anew. Recurrent cells keep their state, or a later call would find symbols there."""
    states = [
        (each, {key: vars(each)[key] for key in CELL_STATE if key in vars(each)})
        for each in family(block)
    ]
    forget_graph(block)
    try:
        block._build_cache(*args)
    finally:
        for each, state in states:
            vars(each).update(state)


def forget_graph(block: Any) -> None:
    block._clear_cached_op()


def forget_cached_op(block: Any) -> None:
    """The next call makes another, of the same graph."""
    block._cached_op = None


@contextlib.contextmanager
def as_hybridized(block: Any, **methods: Any) -> Iterator[None]:
    """For a while the block runs its graph, with `methods` in place of Gluon's."""
    active = block._active
    vars(block).update(methods, _active=True)
    try:
        yield
    finally:
        vars(block)["_active"] = active
        for name in methods:
            del vars(block)[name]


class HeldArrays:
    """Gluon replaces a Parameter's arrays on a cast or a new initialisation."""

    def __init__(self, params: Iterable[Any]) -> None:
        self._params = list(params)
        self._arrays = list(map(_arrays_of, self._params))

    def are_current(self) -> bool:
        return all(map(operator.is_, map(_arrays_of, self._params), self._arrays))


def attachments(block: Any) -> dict[Any, Any]:
    """For what others derive from a block's graph. It goes with the graph, and is never pickled."""
    return vars(block).setdefault(ATTACHMENTS, {})


def graph_params(block: Any) -> list[Any]:
    return [entry[-1] for entry in block._cached_op_args if not entry[0]]


def list_for_export(block: Any) -> None:
    """`export` writes only the Parameters that a first call has listed, and else none."""
    block._cached_op_args = [
        (False, name, param) if runtime.IS_V2 else (False, param)
        for name, param in block.collect_params().items()
    ]


def family(block: Any) -> list[Any]:
    members: list[Any] = []
    block.apply(members.append)
    return members


def flatten(args: Sequence[Any]) -> list[Any]:
    return [each for each in _flatten(args, "input")[0] if each is not None]


def are_arrays(args: Any) -> bool:
    return all(isinstance(each, mx.nd.NDArray) for each in leaves(args))


def flat_arrays(block: Any, args: Sequence[Any]) -> list[Any] | None:
    """The call's arrays; None if they are not nested as at first, which Gluon then judges."""
    if block._in_format == [0] * len(args) and all(
        isinstance(each, mx.nd.NDArray) for each in args
    ):
        return list(args)
    flat, nesting = _flatten(args, "input")
    return [each for each in flat if each is not None] if nesting == block._in_format else None


def regroup(block: Any, outputs: Any) -> Any:
    if block._out_format == 0 and type(outputs) is list:
        return outputs[0]
    return _regroup(runtime.as_list(outputs), block._out_format)


@contextlib.contextmanager
def left_alone(block: Any) -> Iterator[None]:
    before = dict(vars(block))
    try:
        yield
    finally:
        vars(block).clear()
        vars(block).update(before)


def adopt(param: Any, array: Any, devices: Iterable[Any] = ()) -> Any:
    """Makes a new Parameter hold `array` itself, a copy on each other device, and no gradient."""
    devices = list(dict.fromkeys([runtime.device_of(array), *devices]))
    array = runtime.to_ndarray(array)
    param.grad_req = "null"
    param._init_impl(mx.nd.zeros(1), devices)  # this copies what it is given
    param._data = [array, *map(array.copyto, devices[1:])]
    param._shape, param._dtype = array.shape, array.dtype
    return param


def new_param(name: str, array: Any, devices: Iterable[Any]) -> Any:
    param = adopt(mx.gluon.Parameter(name), array, devices)
    param._var_name = name
    return param
