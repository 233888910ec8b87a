"""Executors and CachedOps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mxnet as mx

from .. import notices, runtime, subgraphs
from ..executors import bindable, has_gradients
from ..python_operators import operators
from . import hooks, writes

_FIXED = "_subgraph_ext_fixed_in_inference"


def bind(original: Any, symbol: Any, /, *args: Any, **kwargs: Any) -> Any:
    """1.9 cannot bind a region that reads a tensor of unknown rank."""
    return hooks.bind(original, bindable(symbol), *args, **kwargs)


def create(original: Any, executor: Any, *args: Any, **kwargs: Any) -> None:
    """It keeps its Python operators loaded. On 2.0 its CachedOp does, and it forgets its symbol."""
    if runtime.IS_V2:
        executor._symbol = args[0] if args else kwargs["sym"]
        return hooks.create_executor(original, executor, *args, **kwargs)
    original(executor, *args, **kwargs)
    executor.handle.loaded = operators.slots_for(executor._symbol.list_inputs())


def create_cached_op(original: Any, op: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
    """It keeps its Python operators loaded, as MXNet drops an operator's state after each call."""
    original(op, sym, *args, **kwargs)
    op.handle.loaded = operators.slots_for(sym.list_inputs())  # the class has no free slot
    op.handle.symbol = sym


def call_cached_op(original: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    """It may be in training mode too, and it writes to its `out=`."""
    if mx.autograd.is_training() and (symbol := getattr(op.handle, "symbol", None)) is not None:
        _check_training(op.handle, symbol, mx.autograd.is_recording, "Use autograd.predict_mode()")
    if (out := kwargs.get("out")) is not None:
        writes.refuse(out)
    return original(op, *args, **kwargs)


def forward(original: Any, executor: Any, /, is_train: bool = False, **kwargs: Any) -> Any:
    """A training pass writes aux states, and our operators cannot see that it is one."""
    if is_train:
        learns = functools.partial(has_gradients, executor)
        _check_training(executor, executor._symbol, learns, "Pass is_train=False")
        writes.train_executor(executor)
    return hooks.forward(original, executor, is_train, **kwargs)


def _check_training(owner: Any, symbol: Any, learns: Callable[[], bool], way_out: str) -> None:
    """As for a block: a caller that takes gradients may train a head on compiled features."""
    if _FIXED not in vars(owner):
        vars(owner)[_FIXED] = subgraphs.fixed_in_inference(symbol)
    if name := vars(owner)[_FIXED]:
        message = f"'{name}' was compiled for inference, and cannot run in training mode"
        if not learns():
            raise RuntimeError(f"{message}. {way_out}, or run the original symbol")
        notices.warn(f"{message}; it computes as in inference")


def backward(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    """On 1.9 it writes aux states and gradients."""
    if not runtime.IS_V2:
        writes.differentiate_executor(executor)
    return hooks.backward(original, executor, *args, **kwargs)
