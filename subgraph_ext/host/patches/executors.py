"""Executors and CachedOps."""

from __future__ import annotations

from typing import Any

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


def forward(original: Any, executor: Any, /, is_train: bool = False, **kwargs: Any) -> Any:
    """A training pass writes aux states, and our operators cannot see that it is one."""
    if is_train:
        _check_training(executor)
        writes.train_executor(executor)
    return hooks.forward(original, executor, is_train, **kwargs)


def _check_training(executor: Any) -> None:
    """As for a block: one with gradients may train a head on compiled features."""
    if _FIXED not in vars(executor):
        vars(executor)[_FIXED] = subgraphs.fixed_in_inference(executor._symbol)
    if name := vars(executor)[_FIXED]:
        message = f"'{name}' was compiled for inference, and cannot run in training mode"
        if not has_gradients(executor):
            raise RuntimeError(f"{message}. Pass is_train=False, or bind the original symbol")
        notices.warn(f"{message}; it computes as in inference")


def backward(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    """On 1.9 it writes aux states and gradients."""
    if not runtime.IS_V2:
        writes.differentiate_executor(executor)
    return hooks.backward(original, executor, *args, **kwargs)
