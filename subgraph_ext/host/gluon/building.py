"""A symbol and its params as a Gluon block."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import mxnet as mx
from mxnet.gluon.block import _regroup

from .. import runtime
from . import internals


class NestedSymbolBlock(mx.gluon.SymbolBlock):
    """Takes lists and None as a HybridBlock does. A SymbolBlock wants an array first."""

    def forward(self, *args: Any) -> Any:
        flat = internals.flatten(args)
        if flat and isinstance(flat[0], mx.nd.NDArray):
            with runtime.device_of(flat[0]):
                return self._call_cached_op(*args)
        inputs, symbol = self._cached_graph
        if len(flat) != len(inputs):
            raise ValueError(f"the block takes {len(inputs)} inputs, and {len(flat)} were given")
        symbol = copy.copy(symbol)
        symbol._compose(**{variable.name: each for variable, each in zip(inputs, flat)})
        return _regroup(list(symbol), self._out_format)


def as_block(
    symbol: Any,
    params: Mapping[str, Any],
    inputs: Sequence[str],
    nesting: tuple[Any, Any] | None,
    flags: Mapping[str, Any],
) -> Any:
    """The block holds the arrays themselves. Either half of `nesting` may be None, for flat."""
    arguments, results = nesting or (None, None)
    like = mx.sym.var("x").as_np_ndarray() if mx.npx.is_np_array() else None
    variables = [runtime.with_class_of(mx.sym.var(name), like) for name in inputs]
    kind = NestedSymbolBlock if arguments and any(arguments) else mx.gluon.SymbolBlock
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot decide type")  # the arrays decide, below
        block = kind(runtime.with_class_of(symbol, like), variables)
    for name, param in block.collect_params().items():
        internals.adopt(param, params[name])
    internals.list_for_export(block)
    block._flags = list(flags.items())
    if arguments is not None:
        block._in_format = arguments
    if results is not None:
        block._out_format = results
    elif (count := len(symbol.list_outputs())) > 1:
        block._out_format = [0] * count
    return block
