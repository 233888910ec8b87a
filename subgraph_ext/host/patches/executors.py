"""Executors and CachedOps."""

from __future__ import annotations

from typing import Any

from .. import runtime
from ..executors import bindable
from ..python_operators import operators
from . import hooks, writes


def bind(original: Any, symbol: Any, /, *args: Any, **kwargs: Any) -> Any:
    """1.9 cannot bind a region that reads a tensor of unknown rank."""
    return hooks.bind(original, bindable(symbol), *args, **kwargs)


def create(original: Any, executor: Any, *args: Any, **kwargs: Any) -> None:
    """It keeps its Python operators loaded. On 2.0 its CachedOp does."""
    if runtime.IS_V2:
        return hooks.create_executor(original, executor, *args, **kwargs)
    original(executor, *args, **kwargs)
    executor.handle.loaded = operators.slots_for(executor._symbol.list_inputs())


def create_cached_op(original: Any, op: Any, sym: Any, *args: Any, **kwargs: Any) -> None:
    """It keeps its Python operators loaded, as MXNet drops an operator's state after each call."""
    original(op, sym, *args, **kwargs)
    op.handle.loaded = operators.slots_for(sym.list_inputs())  # the class has no free slot


def forward(original: Any, executor: Any, /, is_train: bool = False, **kwargs: Any) -> Any:
    """A training pass writes aux states."""
    if is_train:
        writes.train_executor(executor)
    return hooks.forward(original, executor, is_train, **kwargs)


def backward(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    """On 1.9 it writes aux states and gradients."""
    if not runtime.IS_V2:
        writes.differentiate_executor(executor)
    return hooks.backward(original, executor, *args, **kwargs)
