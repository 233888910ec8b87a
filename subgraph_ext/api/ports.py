"""A model's inputs and outputs, as far as MXNet can infer them."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import mxnet as mx
import numpy as np

from ..graph import Spec
from ..host import inference, runtime
from ..serving.engine import Port
from .dtypes import variable_dtypes
from .model import Model
from .sizes import Shapes, fixed_sizes


def describe(model: Model) -> tuple[list[Port], list[Port]]:
    found = variable_dtypes(model.symbol, model.params) or {}
    found.update({name: sample.dtype for name, sample in model.samples.items()})
    dtypes = {name: np.dtype(found.get(name, np.float32)) for name in model.inputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs, outputs = _shapes(model)
    return (
        list(map(Port, model.inputs, dtypes.values(), inputs)),
        list(map(Port, model.symbol.list_outputs(), _output_dtypes(model, dtypes), outputs)),
    )


def _output_dtypes(model: Model, inputs: dict[str, np.dtype[Any]]) -> list[Any]:
    graph = runtime.to_graph(model.symbol)
    specs = {name: Spec(None, dtype.name, "default") for name, dtype in inputs.items()}
    specs.update({name: runtime.spec_of(array) for name, array in model.arrays.items()})
    with contextlib.suppress(TypeError, ValueError):
        inference.annotate(graph, specs)
    return [
        None if ref.dtype in (None, "bfloat16") else np.dtype(ref.dtype) for ref in graph.outputs
    ]


def _shapes(model: Model) -> tuple[list[Any], list[Any]]:
    used = set(model.symbol.list_inputs())
    weights = {name: array.shape for name, array in model.params.items()}
    seen: list[list[Any]] = []  # the outputs' shapes in each trial that the model accepts

    def accepts(shapes: Shapes) -> bool:
        given = {name: shape for name, shape in zip(model.inputs, shapes) if name in used}
        try:
            seen.append(inference.infer_shapes(model.symbol, {**weights, **given}))
        except mx.MXNetError:
            return False
        return True

    sample = [model.samples[name].shape for name in model.inputs if name in model.samples]
    if not (sample and accepts(sample)):
        return [None] * len(model.inputs), [None] * len(model.symbol.list_outputs())
    return fixed_sizes(sample, accepts), list(map(_in_common, zip(*seen)))


def _in_common(shapes: tuple[Any, ...]) -> tuple[int | None, ...] | None:
    if None in shapes or len(set(map(len, shapes))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))
