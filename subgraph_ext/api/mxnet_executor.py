"""Runs a predictor's model where some of it is left to MXNet, or to another backend."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import mxnet as mx
import numpy as np

from ..host import notices, runtime, signatures
from ..host.calling.caller import Caller
from ..host.compiling.storage import CSR, STORAGE
from ..host.gluon import comparing
from ..partition.rewrite import is_copy, names_artifact
from ..serving.arrays import delivered
from ..serving.executor import DTypes, Executor, NeedsMxnet
from ..serving.native_executor import NativeExecutor, UnknownSymbol
from ..serving.sparse import Csr
from ..signature import Input, Signature
from . import mxnet_thread, regions
from .dtypes import as_arguments, as_csr_ndarray, variable_dtypes
from .integers import is_exact_in
from .model import Model, as_model
from .saved import read_model

T = TypeVar("T")


class MxnetExecutor:
    def __init__(self, model: Model) -> None:
        self._model, used = model, model.symbol.list_inputs()
        self.input_names = [name for name in model.inputs if name in used]
        self.output_names = model.symbol.list_outputs()
        saved = signatures.read(model.symbol)
        self.signature = (saved and saved.of_graph(self.input_names)) or Signature(
            list(map(Input, self.input_names))
        )
        self.has_scalars = mx.is_np_shape() or any(e.sample == () for e in self.signature.inputs)
        self._region = self._only_region()
        self._caller = None if self._region else Caller(model.symbol, model.params, model.flags)

    def _only_region(self) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]] | None:
        """A backend that has taken the whole model needs no turn in MXNet."""
        graph = runtime.to_graph(self._model.symbol)
        results = [ref.node.inputs[0] if is_copy(ref.node) else ref for ref in graph.outputs]
        node = results[0].node
        if any(ref.node is not node for ref in results):
            return None
        region = regions.open_region(node, self._model.params)
        sources = [ref.node for ref in region.inputs] if region else []
        if not region or not all(e.is_variable and e.name in self.input_names for e in sources):
            return None
        taken = [self.input_names.index(each.name) for each in sources]
        given = [ref.output for ref in results]

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            outputs = region([arrays[at] for at in taken])
            return [outputs[at] for at in given]

        return run

    def _in_mxnet(self, function: Callable[..., T], *arguments: Any) -> T:
        def call() -> T:
            with runtime.shape_semantics(self.has_scalars):
                return function(*arguments)

        return mxnet_thread.call(call)

    def run(self, arrays: Sequence[np.ndarray], out: Any) -> list[np.ndarray]:
        if self._region and not any(isinstance(each, Csr) for each in arrays):
            return delivered(self._region(arrays), out)
        return delivered(self._in_mxnet(self._forward, arrays), out)

    def _as_ndarray(self, name: str, value: Any) -> Any:
        if not isinstance(value, Csr):
            return mx.nd.array(value, dtype=value.dtype)
        return as_csr_ndarray(value) if name in self._sparse_inputs else mx.nd.array(value.dense())

    @functools.cached_property
    def _sparse_inputs(self) -> set[str]:
        variables = runtime.to_graph(self._model.symbol).variables
        return {node.name for node in variables if node.attrs.get(STORAGE) == CSR}

    def _forward(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        model = self._model
        self._caller = self._caller or Caller(model.symbol, model.params, model.flags)
        with mx.autograd.pause():
            given = dict(zip(self.input_names, map(self._as_ndarray, self.input_names, inputs)))
            results = self._caller.call([given[name] for name in self._caller.input_names])
            return [each.asnumpy() for each in results]

    def output_types(self, inputs: Sequence[tuple[Any, Any]]) -> Sequence[tuple[Any, Any]]:
        known = {name: (array.shape, array.dtype) for name, array in self._model.params.items()}
        known.update(zip(self.input_names, inputs))
        return self._in_mxnet(signatures.output_types, self._model.symbol, known)

    def dtypes_to_try(self, choices: Sequence[DTypes], usual: DTypes) -> Iterator[DTypes]:
        inexact = []
        for dtypes in choices:
            if is_exact := self._in_mxnet(self._is_exact_in, dtypes, usual):
                yield dtypes
            elif is_exact is not None:
                inexact.append(dtypes)
        yield from (usual, *inexact[:1])  # an operator may take nothing but integers

    def _is_exact_in(self, dtypes: DTypes, usual: DTypes) -> bool | None:
        """None if they contradict the graph."""
        model, names = self._model, self.input_names
        arrays = {name: np.empty(0, dtype) for name, dtype in zip(names, dtypes)}
        if variable_dtypes(model.symbol, {**model.params, **arrays}) is None:
            return None
        return is_exact_in(model, dict(zip(names, dtypes)), dict(zip(names, usual)))

    def state(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            files = self._in_mxnet(self._model.save, Path(folder, "pickled"))
            symbol, params = (file.read_bytes() for file in files)
        return {"symbol": symbol, "params": params, "options": {}, "flags": dict(self._model.flags)}


def optimized(
    source: Any, samples: Any, params: Any, inputs: Any, outputs: Any, backend: str,
    options: Mapping[str, Any],
) -> Executor:  # fmt: skip
    """The native executor takes the result if it can."""
    model = as_model(source, samples, params, inputs, outputs)
    if isinstance(source, mx.gluon.HybridBlock):
        comparing.require_convertible(source, as_arguments(source, samples))
    model = model.optimized(backend, options)[0]
    if model.refusal:
        notices.warn(model.refusal)
    if all(map(names_artifact, model.params)):  # live weights stay MXNet's arrays
        symbol = runtime.to_json(model.symbol).encode()
        weights = {name: runtime.view(array) for name, array in model.params.items()}
        with contextlib.suppress(NeedsMxnet, UnknownSymbol):
            return NativeExecutor("the model", symbol, weights, {})
    return MxnetExecutor(model)


def restored(state: Mapping[str, Any]) -> MxnetExecutor:
    symbol, saved = read_model(state["symbol"], state["params"])
    params = {runtime.unprefixed(name): array for name, array in saved.items()}
    inputs = [name for name in dict.fromkeys(symbol.list_inputs()) if name not in params]
    return MxnetExecutor(Model(symbol, params, inputs, {}, flags=state["flags"]))
