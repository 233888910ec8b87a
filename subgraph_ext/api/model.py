"""A model in any form that the tools accept: a block, a symbol with params, or saved files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..graph import Graph, Spec
from ..host import eager, inference, runtime, signatures, subgraphs
from ..host.calibration import batches
from ..host.compiling.recompiling import reconfigured
from ..host.compiling.storage import settle_storage
from ..host.compiling.symbols import optimize_symbol
from ..host.gluon import internals, tracing
from ..host.gluon.building import as_block
from ..serving.paths import BYTES
from ..signature.arguments import leaves
from . import saving
from .dtypes import as_arguments, as_arrays, variable_dtypes
from .inputs import guess_inputs, require_complete, require_known, training_hint, variable_names
from .labels import cut_labels
from .outputs import Choice, choose_outputs
from .saved import read_model
from .widening import widen


@dataclass(frozen=True)
class Model:
    symbol: Any
    params: dict[str, Any]  # NDArrays
    inputs: list[str]
    samples: dict[str, Any]  # NDArrays, by input
    nesting: tuple[Any, Any] | None = None  # how a block's arguments and results are nested
    flags: Mapping[str, Any] = field(default_factory=dict)  # that a block was hybridized with
    refusal: str | None = None  # why optimizing took nothing, if the model has no region at all
    arguments: Sequence[str] = ()  # the inputs, with those that the chosen outputs do not need

    @property
    def arrays(self) -> dict[str, Any]:
        return {**self.params, **self.samples}

    def optimized(self, backend: str, options: Mapping[str, Any]) -> tuple[Model, dict[str, str]]:
        """The new model, and why nodes were left to MXNet."""
        used = set(self.symbol.list_inputs())
        arrays = {name: array for name, array in self.arrays.items() if name in used}
        graph = reconfigured(self.symbol, backend, options)
        symbol = self.symbol if graph is None else runtime.to_symbol(graph, like=self.symbol)
        options = {**options, "inputs": [name for name in self.inputs if name in used]}
        arguments = self.arguments or self.inputs
        result = optimize_symbol(symbol, backend, arrays, options, arguments=arguments)
        arrays = {**self.params, **result.changed}
        inputs = set(self.inputs)
        params = {name: arrays[name] for name in result.symbol.list_inputs() if name not in inputs}
        refusal = result.refusal if not any(subgraphs.contents(result.symbol)) else None
        signatures.record(result.symbol, self.inputs, self._input_specs())
        return replace(self, symbol=result.symbol, params=params, refusal=refusal), result.reasons

    def _input_specs(self) -> dict[str, Spec]:
        """Float32 is what an input is taken for anyway, and integers may then serve as well."""
        if self.samples:
            return {name: runtime.spec_of(sample) for name, sample in self.samples.items()}
        dtypes = variable_dtypes(self.symbol, self.params) or {}
        return {
            name: Spec(None, runtime.dtype_name(dtypes[name]))
            for name in self.inputs
            if dtypes.get(name, np.float32) != np.float32
        }

    def with_data_read(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Options that serve for any number of compilations, of this model or of its parts."""
        if options.get("calibration") is None:
            return dict(options)
        specs = {name: runtime.spec_of(array) for name, array in self.arrays.items()}
        arguments = self.arguments or self.inputs
        data = batches.read(options["calibration"], self.graph(), arguments, specs)
        return {**options, "calibration": data}

    def graph(self) -> Graph:
        """With the shapes of the samples."""
        graph = runtime.to_graph(self.symbol)
        graph.params = {
            name: runtime.view(array)
            for name, array in self.params.items()
            if array.stype == "default"
        }
        inference.annotate(
            graph, {name: runtime.spec_of(array) for name, array in self.arrays.items()}
        )
        return graph

    def run(self) -> list[np.ndarray]:
        return runtime.evaluate(self.symbol, self.arrays)

    def reference(self) -> list[np.ndarray]:
        """MXNet's answer with nothing fused."""
        graph = runtime.to_graph(self.symbol)
        if any(map(eager.has_open_size, graph.nodes)):
            return self.run()
        return eager.stepwise(graph)(self.arrays)

    def block(self) -> Any:
        return as_block(self.symbol, self.params, self.inputs, self.nesting, self.flags)

    def save(self, prefix: str | os.PathLike[str], epoch: int = 0) -> tuple[Path, Path]:
        """Both files are read back whole before either takes its place."""
        files = saving.model_files(prefix, epoch)
        signatures.complete(self.symbol, self.params)
        saving.save(self.symbol, self.params, *files)
        return files


def as_model(
    source: Any,
    samples: Sequence[Any] = (),
    params: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Choice | None = None,
) -> Model:
    """`samples` are arrays in the order of the inputs, or one dict of them by name."""
    if isinstance(source, mx.gluon.HybridBlock):
        source = _from_block(source, as_arguments(source, samples))
    if isinstance(source, Model):
        return source if outputs is None else _ending_at(source, outputs)
    if isinstance(source, (str, os.PathLike, *BYTES)):
        source, params = read_model(source, params)
    if not isinstance(source, mx.sym.Symbol):
        raise TypeError(
            f"expected a HybridBlock, a Symbol or a saved model's path, not {type(source).__name__}"
        )
    if len(samples) == 1 and isinstance(samples[0], Mapping):
        inputs, samples = list(samples[0]), list(samples[0].values())
    given = {runtime.unprefixed(name): value for name, value in (params or {}).items()}
    inputs = [inputs] if isinstance(inputs, str) else inputs
    return _from_symbol(source, given, leaves(samples), inputs, outputs)


def _from_block(block: Any, samples: list[Any]) -> Model:
    flat = leaves(samples)
    if not flat:
        raise ValueError("a block needs sample inputs")
    graph, nesting = tracing.trace(block, samples)
    names = [variable.name for variable in graph.inputs]
    params = {name: param.data() for name, param in graph.params.items()}
    if len(flat) != len(names):
        raise ValueError(f"the block takes {len(names)} inputs, and {len(flat)} samples were given")
    symbol, named = graph.symbol, dict(zip(names, flat))
    if _adapt(edited := runtime.to_graph(symbol), params, named):
        symbol = runtime.to_symbol(edited, like=symbol)
    return Model(symbol, params, names, named, nesting, internals.flags_of(block))


def _adapt(graph: Graph, params: dict[str, Any], samples: dict[str, Any]) -> bool:
    """Undoes what served only training, in place. Says whether the graph has changed."""
    return settle_storage(graph, params, samples) | widen(graph, params, samples)


def _ending_at(model: Model, outputs: Choice) -> Model:
    """Arguments keep their nesting unless one is no longer needed."""
    samples = [model.samples[name] for name in model.inputs if name in model.samples]
    part = _from_symbol(model.symbol, model.params, samples, model.inputs, outputs)
    nesting = (model.nesting[0], None) if model.nesting and part.inputs == model.inputs else None
    return replace(part, nesting=nesting, flags=model.flags)


def _from_symbol(
    symbol: Any,
    params: Mapping[str, Any],
    samples: Sequence[Any],
    inputs: Sequence[str] | None,
    outputs: Choice | None,
) -> Model:
    """With chosen outputs, the samples may be the whole model's or only those that are needed."""
    graph = runtime.to_graph(symbol)
    weights = {*params, *symbol.list_auxiliary_states()}
    saved = signatures.read(symbol)
    entries = saved.inputs if saved else ()
    if inputs is not None:
        unused = {each.name for each in entries if each.unused}
        require_known(graph, [name for name in inputs if name not in unused], params)
    names = guess_inputs(graph, weights, len(samples), saved) if inputs is None else list(inputs)
    if outputs is not None:
        choose_outputs(graph, outputs)
        if inputs is None and len(names) != len(samples):
            names = guess_inputs(graph, weights, len(samples), saved)
    used = variable_names(graph)
    needed = set(used).intersection(names)
    absent = require_complete(graph, {*params, *names})
    if len(samples) != len(names):
        names = [name for name in names if name in needed]
    if samples and len(samples) != len(names):
        lacking = inputs is None and len(names) > len(samples)
        raise ValueError(
            f"the model's inputs are {names}, and {len(samples)} samples were given"
            + (". If one is a weight, the params lack it" if lacking else "")
            + training_hint(graph)
        )
    named = {name: sample for name, sample in zip(names, samples) if name in needed}
    kept = {name: params[name] for name in used if name in params and name not in needed}
    doubles = [each.name for each in entries if each.dtype == "float64"]
    arrays = as_arrays(symbol, {**kept, **named}, doubles)
    named, kept = ({name: arrays[name] for name in some} for some in (named, kept))
    is_adapted = _adapt(graph, kept, named)
    if absent:  # cut off, so that callers need not make labels up
        cut_labels(graph, set(absent), {name: array.shape for name, array in arrays.items()})
        kept = {name: kept[name] for name in variable_names(graph) if name in kept}
    if absent or is_adapted or outputs is not None:
        symbol = runtime.to_symbol(graph, like=symbol)
        if saved:  # its holder may have been cut off
            signatures.write(symbol, saved)
    return Model(symbol, kept, [name for name in names if name in needed], named, arguments=names)
