"""Each function of MXNet's that we wrap, with its one wrapper."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from typing import Any

import mxnet as mx
from mxnet.base import _LIB
from mxnet.contrib import quantization
from mxnet.executor import Executor
from mxnet.gluon import Block, HybridBlock, Parameter, SymbolBlock, Trainer
from mxnet.ndarray import CachedOp, NDArray
from mxnet.symbol import Symbol

from .. import patching, runtime
from ..gluon import sizes
from ..patching import ALWAYS, FROZEN, TRACING, Patch, Wrapper
from . import blocks, executors, hooks, saving, symbols, tracing, writes

# A key-value store's calls, and which argument holds their outputs.
_PULLED = {"PullWithSparse": 3, "PullRowSparse": 3, "PushPull": 6, "Broadcast": 6}
# Functions that only a package above this one needs to wrap, by the name of the hook.
_WRAPPED_BY_HOOKS = {
    "call_block": ([HybridBlock], "__call__"),
    "forward_block": ([] if runtime.IS_V2 else [HybridBlock, SymbolBlock], "forward"),
    "asnumpy": ([NDArray], "asnumpy"),
    "get_optimized_symbol": ([Executor], "get_optimized_symbol"),
    "reshape": ([] if runtime.IS_V2 else [Executor], "reshape"),
    "debug_str": ([] if runtime.IS_V2 else [Executor], "debug_str"),
}


def _rows() -> Iterator[tuple[Any, ...]]:
    """The owner, its functions, their wrapper, and when that is needed if not always."""
    yield Symbol, "optimize_for", symbols.optimize_for
    yield Symbol, "get_backend_symbol", symbols.get_backend_symbol
    yield Symbol, "save", symbols.save

    yield Executor, "__init__", executors.create
    yield Executor, "forward", executors.forward
    yield Executor, "backward", executors.backward
    yield CachedOp, "__init__", executors.create_cached_op
    yield CachedOp, "__call__", executors.call_cached_op

    yield HybridBlock, "optimize_for", blocks.optimize_for
    yield HybridBlock, "hybridize", blocks.hybridize
    yield HybridBlock, "_build_cache", blocks.build_cache
    yield HybridBlock, "_call_cached_op", blocks.call_graph
    yield HybridBlock, "_clear_cached_op", blocks.clear_graph
    yield SymbolBlock, "_clear_cached_op", blocks.clear_graph
    yield SymbolBlock, "__init__", blocks.create_symbol_block
    yield Block, "load", blocks.replace_parameters
    yield NDArray, "backward", blocks.backward
    yield mx.autograd, "backward grad", blocks.backward

    yield HybridBlock, "__getstate__", saving.get_state
    yield HybridBlock, "__setstate__", saving.set_state
    yield HybridBlock, "export", saving.export
    yield Block, "save", saving.save
    yield Parameter, "_reduce", saving.reduce
    yield quantization, "_quantize_symbol", saving.quantize_symbol

    yield _LIB, "MXAutogradSetIsTraining", writes.set_training
    yield _LIB, "MXAutogradBackwardEx", writes.run_pass
    yield _LIB, "MXNDArrayToDLPack", writes.lend
    yield Parameter, "set_data cast", writes.change, FROZEN
    yield Parameter, "initialize", writes.initialize, FROZEN
    yield Parameter, "_init_impl", writes.move, FROZEN
    yield Trainer, "step update", writes.train, FROZEN
    yield NDArray, "__setstate__", writes.restore, FROZEN
    yield mx.ndarray.register, "_imperative_invoke", writes.invoke, FROZEN
    yield _LIB, "MXNDArraySyncCopyFromCPU MXNDArraySyncCopyFromNDArray", writes.copy_in, FROZEN
    yield _LIB, "MXNDArrayWaitToWrite", writes.copy_in, FROZEN
    yield _LIB, "MXAutogradMarkVariables", writes.mark_variables, FROZEN
    for call, at in _PULLED.items():
        yield _LIB, f"MXKVStore{call} MXKVStore{call}Ex", functools.partial(writes.pull, at), FROZEN

    yield from _rows_of_v2() if runtime.IS_V2 else _rows_of_v1()


def _rows_of_v1() -> Iterator[tuple[Any, ...]]:
    yield Symbol, "bind simple_bind", executors.bind
    for module in (mx.model, mx.callback):
        yield module, "save_checkpoint", symbols.save_checkpoint
    yield quantization, "quantize_net_v2", saving.quantize_net
    yield _LIB, "MXAutogradBackward MXExecutorForward MXExecutorBackwardEx", writes.run_pass
    yield _LIB, "MXNDArrayFromDLPackEx", writes.borrow


def _rows_of_v2() -> Iterator[tuple[Any, ...]]:
    function = importlib.import_module("mxnet._ffi.function")._FunctionBase
    yield function, "__call__", tracing.call_function, FROZEN, TRACING
    yield mx._deferred_compute, "set_deferred_compute", tracing.set_tracing
    for kind in (NDArray, mx.np.ndarray):
        yield kind, "shape", sizes.read_shape, TRACING
    yield _LIB, "MXNDArraySyncCopyToCPU", sizes.read_values, TRACING
    yield Block, "share_parameters", blocks.replace_parameters
    yield quantization, "quantize_net", saving.quantize_net
    yield _LIB, "MXNDArrayFromDLPack", writes.borrow


def install() -> None:
    patching.declare(
        Patch(owner, name, wrapper, tuple(needs) or (ALWAYS,))
        for owner, names, wrapper, *needs in _rows()
        for name in names.split()
    )
    patching.enable(ALWAYS)


def install_hooks(**functions: Wrapper) -> None:
    """By the names in hooks.py and in `_WRAPPED_BY_HOOKS`. The latter go in only once."""
    for hook, function in functions.items():
        if hasattr(hooks, hook):
            setattr(hooks, hook, function)
        elif not patching.is_enabled(hook):
            owners, name = _WRAPPED_BY_HOOKS[hook]
            patching.declare(Patch(owner, name, function, (hook,)) for owner in owners)
            patching.enable(hook)
