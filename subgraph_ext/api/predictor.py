"""One model, called from many threads."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ..backend import Executable
from ..host import notices, runtime
from ..host.calling import Caller
from ..partition.rewrite import is_copy
from . import regions
from .dtypes import converted, nearest_in_mxnet, variable_dtypes
from .model import as_model
from .optimize import DEFAULT_BACKEND
from .outputs import Choice


class Predictor:
    """Optimizes a model like `optimize`, into a function of NumPy arrays that is thread-safe.

    There is one copy of the weights. A model that is wholly one frozen region runs in the calling
    threads, side by side; for any other, calls take turns in MXNet.
    """

    def __init__(
        self,
        model: Any,
        *samples: Any,
        params: Any = None,
        inputs: Sequence[str] | None = None,
        outputs: Choice | None = None,
        backend: str = DEFAULT_BACKEND,
        **options: Any,
    ) -> None:
        source = as_model(model, samples, params, inputs, outputs)
        self._model = optimized = source.optimized(backend, options)[0]
        if optimized.refusal:
            notices.warn(optimized.refusal)
        self._is_nested = bool(optimized.nesting and any(optimized.nesting[0]))
        self._sampled = [
            optimized.samples[name].dtype for name in optimized.inputs if name in optimized.samples
        ]
        self._dtypes: dict[tuple[Any, ...], Sequence[Any]] = {}  # to run in, by those given
        self._ready: set[tuple[Any, ...]] = set()  # dtypes that need no conversion
        self._region: Executable | None = None
        graph = runtime.to_graph(optimized.symbol)
        results = [ref.node.inputs[0] if is_copy(ref.node) else ref for ref in graph.outputs]
        node = results[0].node
        if all(ref.node is node for ref in results) and (
            region := regions.open_region(node, optimized.params)
        ):
            sources = [ref.node for ref in region.inputs]
            if all(each.is_variable and each.name in optimized.inputs for each in sources):
                self._region, self._order = region, [each.name for each in sources]
                self._positions = [optimized.inputs.index(name) for name in self._order]
                self._outputs = [ref.output for ref in results]
                return
        self._op = Caller(optimized.symbol, optimized.params, optimized.flags)
        self._order = optimized.symbol.list_inputs()

    def __call__(self, *arrays: Any) -> np.ndarray | list[np.ndarray]:
        if self._are_ready(arrays):
            results = self._region([arrays[index] for index in self._positions])  # type: ignore[misc]
            outputs = [results[index] for index in self._outputs]
            return outputs[0] if len(outputs) == 1 else outputs
        names = self._model.inputs
        flat = _flattened(arrays) if self._is_nested else arrays
        if len(flat) != len(names):
            raise TypeError(f"the model's inputs are {names}, and {len(flat)} arrays were given")
        values = [each.asnumpy() if hasattr(each, "asnumpy") else each for each in flat]
        outputs = self._run(values, self._sampled) if self._sampled else self._run_untyped(values)
        return outputs[0] if len(outputs) == 1 else outputs

    def _are_ready(self, arrays: Sequence[Any]) -> bool:
        """Whether the region takes these as they are."""
        dtypes = [
            each.dtype if type(each) is np.ndarray and each.ndim and each.flags.c_contiguous else 0
            for each in arrays
        ]
        return tuple(dtypes) in self._ready

    def _run_untyped(self, values: list[Any]) -> list[np.ndarray]:
        """Without samples, integers stay integers if the model takes them so."""
        given = tuple(map(_own_dtype, values))
        if given not in self._dtypes:
            with _turn:
                dtypes, fallback = self._candidates(given)
            if dtypes != fallback:
                with contextlib.suppress(RuntimeError, mx.MXNetError):  # an operator wants reals
                    outputs = self._run(values, dtypes)
                    self._dtypes[given] = dtypes
                    return outputs
            outputs = self._run(values, fallback)
            self._dtypes[given] = fallback
            return outputs
        return self._run(values, self._dtypes[given])

    def _candidates(self, given: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The dtypes to try, and those that the model asks for or else float32."""
        model = self._model
        wanted = variable_dtypes(model.symbol, model.params) or {}
        fallback = [wanted.get(name, np.float32) for name in model.inputs]
        if list(given) == fallback:
            return fallback, fallback
        arrays = {name: np.empty(0, dtype) for name, dtype in zip(model.inputs, given)}
        fits = variable_dtypes(model.symbol, {**model.params, **arrays}) is not None
        return list(given) if fits else fallback, fallback

    def _run(self, values: list[Any], dtypes: Sequence[Any]) -> list[np.ndarray]:
        given = {
            name: converted(name, value, dtype)
            for name, value, dtype in zip(self._model.inputs, values, dtypes)
        }
        if self._region is None:
            return self._through_mxnet(given)
        results = self._region([given[name] for name in self._order])
        self._ready.add(tuple(map(np.dtype, dtypes)))
        return [results[index] for index in self._outputs]

    def _through_mxnet(self, given: dict[str, np.ndarray]) -> list[np.ndarray]:
        with _turn, mx.autograd.pause():
            arrays = {
                **self._model.params,
                **{name: mx.nd.array(each, dtype=each.dtype) for name, each in given.items()},
            }
            results = self._op(*(arrays[name] for name in self._order))
            return [each.asnumpy() for each in runtime.as_list(results)]


def _own_dtype(value: Any) -> Any:
    is_integer = isinstance(value, np.ndarray) and value.dtype.kind in "biu"
    return np.dtype(nearest_in_mxnet(value.dtype)).type if is_integer else np.float32


def _flattened(value: Any) -> list[Any]:
    """The arrays in a block's arguments."""
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in _flattened(each)]
    return [] if value is None else [value]


# One lock for all predictors, since MXNet's front end is not safe for two threads at once.
_turn = threading.Lock()
os.register_at_fork(
    before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
)
