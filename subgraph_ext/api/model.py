"""A model in any form that the tools accept: a block, a symbol with params, or saved files."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..files import replacing
from ..graph import Graph, Node, Ref, Spec
from ..host import blocks, eager, inference, runtime, variables
from ..host.param_dicts import unprefixed
from ..host.symbols import optimize_symbol
from ..partition.rewrite import ARTIFACT, names_artifact
from .saved import find_files, read_params, read_symbol


@dataclass(frozen=True)
class Model:
    symbol: Any
    params: dict[str, Any]  # NDArrays
    inputs: list[str]
    samples: dict[str, Any]  # NDArrays, by input
    nesting: tuple[Any, Any] | None = None  # how a block's arguments and results are nested

    @property
    def arrays(self) -> dict[str, Any]:
        return {**self.params, **self.samples}

    def optimized(self, backend: str, options: Mapping[str, Any]) -> tuple[Model, dict[str, str]]:
        """The new model, and why nodes were left to MXNet."""
        used = set(self.symbol.list_inputs())
        arrays = {name: array for name, array in self.arrays.items() if name in used}
        device = runtime.device_of(next(iter(arrays.values()))) if arrays else None
        inputs = [name for name in self.inputs if name in used]
        result = optimize_symbol(
            self.symbol, backend, arrays, {**options, "inputs": inputs}, device
        )
        arrays = {**self.params, **result.changed}
        params = {
            name: arrays[name] for name in result.symbol.list_inputs() if name not in self.inputs
        }
        return replace(self, symbol=result.symbol, params=params), result.reasons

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
        return [output.asnumpy() for output in runtime.run_unfused(self.symbol, self.arrays)]

    def reference(self) -> list[np.ndarray]:
        """MXNet's answer with nothing fused."""
        graph = runtime.to_graph(self.symbol)
        # Zeros of unknown shape take it from their readers, which needs the whole graph.
        shapes = [
            node.attr("shape", (1,))
            for node in graph.nodes
            if not node.inputs and not node.is_variable
        ]
        if any(isinstance(shape, tuple) and min(shape, default=0) <= 0 for shape in shapes):
            return self.run()
        return eager.stepwise(graph, plain=True)(self.arrays)

    def block(self) -> Any:
        like = mx.sym.var("x").as_np_ndarray() if mx.npx.is_np_array() else None
        symbol = runtime.with_class_of(self.symbol, like)
        inputs = [runtime.with_class_of(mx.sym.var(name), like) for name in self.inputs]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cannot decide type")  # the arrays decide, below
            block = mx.gluon.SymbolBlock(symbol, inputs)
        for name, param in block.collect_params().items():
            blocks.adopt(param, self.params[name])
        if self.nesting:
            block._in_format, block._out_format = self.nesting
        elif (count := len(symbol.list_outputs())) > 1:
            block._out_format = [0] * count
        return block

    def save(self, prefix: str | os.PathLike[str], epoch: int = 0) -> tuple[Path, Path]:
        """Both files are written in full before either takes its place."""
        aux = set(self.symbol.list_auxiliary_states())
        named = {
            ("aux:" if name in aux else "arg:") + name: array for name, array in self.params.items()
        }
        paths = Path(f"{prefix}-symbol.json"), Path(f"{prefix}-{epoch:04d}.params")
        with replacing(paths[0]) as symbol_file, replacing(paths[1]) as params_file:
            symbol_file.write_text(runtime.to_json(self.symbol), encoding="utf-8")
            mx.nd.save(
                str(params_file), {name: array.as_nd_ndarray() for name, array in named.items()}
            )
        return paths


def _as_arrays(samples: Sequence[Any]) -> list[Any]:
    def convert(sample: Any) -> Any:
        if isinstance(sample, (list, tuple)):
            return [convert(each) for each in sample]
        if isinstance(sample, np.ndarray) and sample.dtype == np.float64:
            sample = sample.astype(np.float32)  # as mx.nd.array would
        if not (sample is None or isinstance(sample, (np.ndarray, mx.nd.NDArray))):
            raise TypeError(f"a sample input must be an array, not {type(sample).__name__}")
        return sample if sample is None else runtime.to_ndarray(sample)

    return convert(samples)


def _from_block(block: Any, samples: Sequence[Any]) -> Model:
    if not samples:
        raise ValueError("a block needs sample inputs")
    traced = blocks.trace(block, samples)
    flat = blocks.flatten(samples)
    names = [variable.name for variable in traced.runnable.inputs]
    if len(flat) != len(names):
        raise ValueError(f"the block takes {len(names)} inputs, and {len(flat)} samples were given")
    params = {name: param.data() for name, param in traced.runnable.params.items()}
    return Model(traced.runnable.symbol, params, names, dict(zip(names, flat)), traced.nesting)


def _from_symbol(
    symbol: Any,
    params: Mapping[str, Any],
    samples: Sequence[Any] | Mapping[str, Any],
    inputs: Sequence[str] | None,
) -> Model:
    graph = runtime.to_graph(symbol)
    given = {unprefixed(name): value for name, value in params.items()}
    everything = list(dict.fromkeys(symbol.list_inputs()))
    labels = _labels(graph)
    if isinstance(samples, Mapping):
        inputs, samples = list(samples), list(samples.values())
    if inputs is None:
        weights = variables.likely_params(
            graph, symbol.list_auxiliary_states(), by_role_alone=False
        )
        # Gluon numbers its inputs; depth-first order need not be the order of the arguments.
        inputs = [name for name in everything if name not in {*given, *weights}]
        if all(re.fullmatch(r"data\d+", name) for name in inputs):
            inputs.sort(key=lambda name: int(name[4:]))
        if len(samples) != len(inputs):
            inputs = [name for name in inputs if name not in labels]
    if unknown := [name for name in inputs if name not in everything]:
        raise ValueError(
            f"the model has no input '{unknown[0]}'; it has {[n for n in everything if n not in given]}"
        )
    for name in everything:
        if name not in {*given, *inputs, *labels}:
            raise ValueError(_missing(graph, name, given))
    if samples and len(samples) != len(inputs):
        raise ValueError(
            f"the model's inputs are {list(inputs)}, and {len(samples)} samples were given"
        )
    named = dict(zip(inputs, _as_arrays(samples)))
    kept = {
        name: _as_arrays([given[name]])[0]
        for name in everything
        if name in given and name not in inputs
    }
    absent = [name for name in everything if name not in {*kept, *inputs}]
    return _without_labels(Model(symbol, _widened(graph, kept, named), list(inputs), named), absent)


def _labels(graph: Graph) -> set[str]:
    """Variables that only training heads read, as their second input."""
    return {
        node.name
        for node in graph.variables
        if graph.readers(node)
        and all(
            reader.op.endswith("Output") and reader.inputs[0].node is not node
            for reader in graph.readers(node)
        )
    }


def _without_labels(model: Model, labels: list[str]) -> Model:
    """Labels that nobody supplies are cut off, so that callers need not make them up."""
    if not labels:
        return model
    graph = runtime.to_graph(model.symbol)
    inference.annotate(graph, {name: Spec(each.shape) for name, each in model.arrays.items()})
    for node in graph.nodes:
        if any(ref.node.is_variable and ref.node.name in labels for ref in node.inputs):
            _drop_label(node)
    graph.refresh()
    return replace(model, symbol=runtime.to_symbol(graph, like=model.symbol))


def _drop_label(head: Node) -> None:
    """Turns a training head into the operator that it is at inference."""
    data = head.inputs[0]
    attrs: dict[str, str] = {}
    op = "sigmoid" if head.op == "LogisticRegressionOutput" else "_copy"
    if head.op == "SoftmaxOutput":
        if not (
            head.attr("multi_output") or head.attr("preserve_shape") or len(data.shape or ()) == 2
        ):
            # Its axis depends on the host and the rank, so it stays, with a label of the right shape.
            head.inputs[1] = Ref(Node("max", f"{head.name}_no_label", [data], {"axis": "-1"}))
            return
        op = "softmax"
        attrs = {"axis": "1" if head.attr("multi_output") else "-1"}
    head.op, head.attrs, head.inputs = op, attrs, [data]


def _missing(graph: Graph, name: str, given: Mapping[str, Any]) -> str:
    is_artifact = any(node.name == name and ARTIFACT in node.attrs for node in graph.variables)
    if is_artifact and any(map(names_artifact, given)):
        return f"the params belong to another model: they lack its frozen parameter '{name}'"
    return f"the weight '{name}' is missing from the params"


def _widened(graph: Graph, params: dict[str, Any], samples: Mapping[str, Any]) -> dict[str, Any]:
    """Weights stored as float16 for a model that computes in float32."""
    declared = [node.attrs.get(key) for node in graph.nodes for key in ("dtype", "__dtype__")]
    if {"float16", "2"}.intersection(declared) or any(
        each.dtype == np.float16 for each in samples.values()
    ):
        return params
    halves = {name for name, array in params.items() if array.dtype == np.float16}
    halves -= {node.name for node in graph.variables if ARTIFACT in node.attrs}
    return {
        name: array.astype("float32") if name in halves else array for name, array in params.items()
    }


def as_model(
    source: Any,
    samples: Sequence[Any] = (),
    params: Any = None,
    inputs: Sequence[str] | None = None,
) -> Model:
    """`samples` are arrays in the order of the inputs, or one dict of them by name."""
    inputs = [inputs] if isinstance(inputs, str) else inputs
    if isinstance(source, Model):
        return source
    if isinstance(source, mx.gluon.HybridBlock):
        return _from_block(source, _as_arrays(samples))
    if isinstance(source, (str, os.PathLike)):
        symbol_file, params_file = find_files(
            Path(source), None if isinstance(params, Mapping) else params
        )
        source = read_symbol(symbol_file)
        params = (
            params
            if isinstance(params, Mapping)
            else read_params(params_file)
            if params_file
            else {}
        )
    if not isinstance(source, mx.sym.Symbol):
        raise TypeError(
            f"expected a HybridBlock, a Symbol or a saved model's path, not {type(source).__name__}"
        )
    by_name = len(samples) == 1 and isinstance(samples[0], Mapping)
    return _from_symbol(source, params or {}, samples[0] if by_name else samples, inputs)


def load(
    path: str | os.PathLike[str], params: Any = None, inputs: Sequence[str] | None = None
) -> Any:
    """A saved model, compiled or not, as a block. `path` is its prefix or its symbol file."""
    return as_model(path, (), params, inputs).block()
