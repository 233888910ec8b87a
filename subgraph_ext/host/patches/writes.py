"""Every way in which MXNet writes to an array.

The tracker hears of those that raise no version, and a write to a frozen weight is refused. Arrays
are known by their memory, which covers views and aliases whenever they were made.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import mxnet as mx

from .. import blocks, runtime
from ..gluon import internals
from ..patching import arguments
from ..weights import changes, frozen

# 2.0's functions take `out` last, except these, whose last argument may be an array that they read.
READ_THEIR_LAST = {
    "_ADT", "_Map", "invoke", "vstack", "hstack", "dstack", "column_stack", "atleast_1d",
    "atleast_2d", "atleast_3d", "kron", "ediff1d", "copy", "diag_indices_from", "nonzero",
    "share_memory", "where", "polyval", "inv", "det", "slogdet", "solve", "eig", "eigvals", "svd",
    "qr",
}  # fmt: skip


def refuse(arrays: Any) -> None:
    given = runtime.as_list(arrays)
    frozen.refuse_writes(each.handle for each in given if isinstance(each, mx.nd.NDArray))


# Training


def set_training(original: Any, training: Any, previous: Any) -> int:
    """A forward pass in training mode may write aux states."""
    status = original(training, previous)
    if training.value or previous._obj.value:
        changes.note_pass()
    return status


def run_pass(original: Any, *args: Any) -> int:
    """Executors and static CachedOps write aux states without telling the engine."""
    changes.note_pass()
    return original(*args)


def train_executor(executor: Any) -> None:
    states = [each for each in executor.aux_arrays or () if each is not None]
    if not runtime.IS_V2 and any(frozen.holds(each.handle) for each in states):
        refuse([executor.aux_dict[name] for name in _edited_states(executor._symbol, True)])
    changes.note_states(states)


def differentiate_executor(executor: Any) -> None:
    refuse(executor.grad_arrays)
    changes.note_states(executor.aux_arrays or ())


def train_block(block: Any) -> None:
    """A child, a parent or a block that shares Parameters would update frozen statistics."""
    if frozen.exist() and (sealed := list(filter(frozen.seal_of, internals.graph_params(block)))):
        edited = _edited_states(block._cached_graph[1], training=True)
        for param in sealed:
            if param.var().name in edited:
                frozen.refuse_change(param, "train")
    if ("static_alloc", True) in block._flags:
        state = blocks.state_of(block)
        for param in state.source.params.values() if state else internals.graph_params(block):
            if param.grad_req == "null":  # as aux states are
                changes.note_states(param._data)


def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """A Trainer is refused before anything is updated."""
    for param in trainer._params:
        if param.grad_req != "null":
            frozen.refuse_change(param, "train")
    return original(trainer, *args, **kwargs)


def mark_variables(original: Any, count: Any, variables: Any, requests: Any, gradients: Any) -> int:
    """Gradient buffers."""
    frozen.refuse_writes(gradients[: getattr(count, "value", count)])
    return original(count, variables, requests, gradients)


def pull(position: int, original: Any, *args: Any) -> int:
    """A key-value store's outputs."""
    frozen.refuse_writes(args[position])
    return original(*args)


# Memory with a second owner


def lend(original: Any, handle: Any, *args: Any) -> int:
    """The borrower may write at any time."""
    status = original(handle, *args)
    changes.note_shared(handle)
    frozen.note_shared(handle)
    return status


def borrow(original: Any, tensor: Any, is_numpys: Any, result: Any) -> int:
    """So may the lender. MXNet makes a NumPy array read-only, but not its base or other views."""
    status = original(tensor, is_numpys, result)
    if status == 0:
        owner = ctypes.cast(tensor._obj.manager_ctx, ctypes.py_object).value if is_numpys else None
        changes.note_shared(result._obj, owner)
    return status


# Parameters


def change(original: Any, param: Any, *args: Any, **kwargs: Any) -> Any:
    """Loading comes through set_data."""
    frozen.refuse_change(param, "change")
    return original(param, *args, **kwargs)


def initialize(original: Any, param: Any, *args: Any, **kwargs: Any) -> Any:
    """Only force_reinit touches a Parameter that has a value."""
    if frozen.seal_of(param) and arguments(original, param, *args, **kwargs)["force_reinit"]:
        frozen.refuse_change(param, "initialize")
    return original(param, *args, **kwargs)


def move(original: Any, param: Any, *args: Any, **kwargs: Any) -> None:
    """A move to other devices keeps the values, in new arrays."""
    original(param, *args, **kwargs)
    if seal := frozen.seal_of(param):
        seal.cover()


# Arrays and operators


def copy_in(original: Any, handle: Any, *args: Any) -> int:
    """Assignments from NumPy, and DLPack for writing."""
    frozen.refuse_writes([handle])
    return original(handle, *args)


def restore(original: Any, array: Any, state: Any) -> None:
    """Unpickling into an array would give it other memory."""
    if array.handle is not None:
        refuse(array)
    original(array, state)


def call_function(function: Any, args: Sequence[Any]) -> None:
    """2.0's mx.np and mx.npx, whose arguments have no names."""
    name = getattr(function, "__name__", "")
    if name == "batch_norm":
        if mx.autograd.is_training() and not args[8]:  # use_global_stats
            refuse(args[3:5])
    elif args and name not in READ_THEIR_LAST:
        written = args[-2 if name == "einsum" else -1]
        if isinstance(written, mx.nd.NDArray):
            refuse(written)


def invoke(
    original: Any, op: int, inputs: Any, keys: Any, values: Any, out: Any, *more: Any
) -> Any:
    """`out=`, through which assignments and optimizers write, and inputs that an operator edits."""
    if out is not None:
        refuse(out)
    if any(frozen.holds(each.handle) for each in inputs):
        attrs = tuple(zip(keys, map(str, values)))
        edited = _edited_inputs(op, attrs, len(inputs), mx.autograd.is_training())
        refuse([inputs[at] for at in edited])
    return original(op, inputs, keys, values, out, *more)


@functools.lru_cache(maxsize=256)
def _edited_inputs(
    op: int, attrs: tuple[tuple[str, str], ...], count: int, training: bool
) -> list[int]:
    """In a symbol, each input that an operator may edit is an aux state."""
    try:
        symbol = runtime.bare_operator(ctypes.c_void_p(op), attrs)
        if len(symbol) == 0:  # it can do nothing else, and cannot be composed
            return list(range(count))
        symbol._compose(*(mx.sym.var(str(at)) for at in range(count)), name="node")
    except mx.MXNetError:
        return []  # the call itself says what is wrong
    return [int(name) for name in _edited_states(symbol, training) if name.isdigit()]


def _edited_states(symbol: Any, training: bool) -> set[str]:
    graph, states = runtime.to_graph(symbol), set(symbol.list_auxiliary_states())
    return {
        node.name
        for node in graph.variables
        if node.name in states
        and any(
            "BatchNorm" not in reader.op or (training and not reader.attr("use_global_stats"))
            for reader in graph.readers(node)
        )
    }
