"""Runs backends on a symbol. Every way in comes through `optimize_symbol`."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mxnet as mx
import numpy as np

from ... import native
from ...backend import HOST_BACKENDS, PROPERTY_SUFFIX, Backend, owner_name
from ...graph import Graph, Spec
from ...graph.serial import collector_paused
from ...options import resolve
from ...partition.rewrite import ARTIFACT
from .. import notices, runtime, subgraphs
from ..libraries import loading, names
from ..libraries.native_backend import LibraryBackend, optimize_in_host
from ..python_operators import callbacks
from . import fidelity, variables

_CHUNK = 8 << 20


@dataclass
class Optimized:
    result: Any  # a Graph, until someone needs MXNet to read it, or a symbol
    changed: dict[str, Any]  # the NDArrays of parameters that are new or were replaced
    reasons: dict[str, str]  # why nodes were left to MXNet, by name
    params: Collection[str]  # the variables that were taken for parameters
    refusal: str | None = None  # why the backend changed nothing
    calibration: Any = None  # the data, once it has been read
    like: Any = None  # a symbol of the class that `symbol` takes
    warnings: Sequence[str] = ()

    @functools.cached_property
    def symbol(self) -> Any:
        is_graph = isinstance(self.result, Graph)
        return runtime.to_symbol(self.result, like=self.like) if is_graph else self.result

    @functools.cached_property
    def graph(self) -> Graph:
        return self.result if isinstance(self.result, Graph) else runtime.to_graph(self.result)


@dataclass
class _Source:
    """What one backend is given."""

    symbol: Any
    arrays: Mapping[str, Any]
    specs: Mapping[str, Spec]
    device: Any
    arguments: Sequence[str] | None


def optimize_symbol(
    symbol: Any,
    name: str,
    arrays: Mapping[str, Any],
    options: Mapping[str, Any],
    device: Any = None,
    hints: Mapping[str, Spec] | None = None,
    arguments: Sequence[str] | None = None,
) -> Optimized:
    """`name` may list several backends. `arrays` holds args and aux together, and is left as it
    is. `arguments` names the arrays in a batch of calibration data."""
    stages, data = names.options_of_each(name, options), options.get("calibration")
    for each, own in stages:  # before any of them has spent time
        if backend := names.python_backend(each):
            resolve(backend.name, backend.options, own)
    if data is not None and not names.python_backends(name):
        raise ValueError(f"backend '{name}' is not written in Python, and takes no calibration")
    for key, array in arrays.items():
        if not isinstance(array, mx.nd.NDArray):
            raise TypeError(f"'{key}' must be an NDArray, not {type(array).__name__}")
    device = device or next(map(runtime.device_of, arrays.values()), mx.cpu())
    source = _Source(symbol, arrays, hints or {}, device, arguments)
    results: list[tuple[str, Optimized]] = []
    for each, own in stages:
        if results:
            last = results[-1][1]
            used, data = set(last.symbol.list_inputs()), last.calibration or data
            present = {**source.arrays, **last.changed} if arrays else {}
            present = {key: array for key, array in present.items() if key in used}
            source = replace(source, symbol=last.symbol, arrays=present)
            if isinstance(own.get("inputs"), (list, tuple, set)):
                own["inputs"] = [key for key in own["inputs"] if key in used]
        if backend := names.python_backend(each):
            result = _run_python(backend, each, source, {**own, "calibration": data})
        else:
            result = _run_foreign(each, source, own)
        results.append((each, result))
    return _combined(results) if len(results) > 1 else result


def _combined(results: Sequence[tuple[str, Optimized]]) -> Optimized:
    symbol, changed = results[-1][1].symbol, {}
    reasons: dict[str, list[str]] = {}
    for name, result in results:
        changed.update(result.changed)
        for node, why in result.reasons.items():
            reasons.setdefault(node, []).append(f"{name}: {why}")
    refusals = [result.refusal or "" for _, result in results]
    return Optimized(
        symbol,
        {key: changed[key] for key in symbol.list_inputs() if key in changed},
        {node: "; ".join(each) for node, each in reasons.items()},
        {key for _, result in results for key in result.params if key not in changed},
        "; ".join(refusals) if all(refusals) else None,
    )


def _run_python(backend: Backend, name: str, source: _Source, given: dict[str, Any]) -> Optimized:
    def run(symbol: Any, unrounded: Mapping[str, str]) -> Optimized:
        own = dict(given)
        if symbol is not source.symbol and isinstance(own.get("inputs"), (list, tuple, set)):
            own["inputs"] = [key for key in own["inputs"] if key in symbol.list_inputs()]
        # Garbage must not pile up over any number of batches.
        with collector_paused() if own["calibration"] is None else contextlib.nullcontext():
            return _compile(backend, name, replace(source, symbol=symbol), own, unrounded)

    result = run(source.symbol, {})
    given["calibration"] = result.calibration  # an iterator is read only once
    if not backend.is_pure_speed_up(resolve(backend.name, backend.options, given)):
        from . import drift

        limit = given.get("max_error")
        if spared := drift.spared_layers(backend, source.symbol, source.arrays, result, run, limit):
            result = run(source.symbol, spared)
    for message in dict.fromkeys(result.warnings):
        notices.warn(message)
    return result


def _compile(
    backend: Backend,
    name: str,
    source: _Source,
    given: Mapping[str, Any],
    unrounded: Mapping[str, str],
) -> Optimized:
    from ..calibration import batches  # `import mxnet` need not pay for these
    from . import pipelines

    symbol, arrays, as_property = source.symbol, source.arrays, name.endswith(PROPERTY_SUFFIX)
    options = resolve(backend.name, backend.options, given)
    if as_property and given.get("freeze") is not None and options["freeze"]:
        raise ValueError(f"'{name}' keeps weights as inputs; use '{backend.name}' to freeze them")
    options["freeze"] &= not as_property
    if unrounded:
        options["unrounded"] = unrounded
    if not isinstance(backend, LibraryBackend):
        loading.show_to_host(backend.name)

    graph = fidelity.faithful_graph(symbol)
    graph.device = "gpu" if source.device.device_type == "gpu" else "cpu"
    specs = {**source.specs, **{key: runtime.spec_of(array) for key, array in arrays.items()}}
    params = variables.mark_params(graph, symbol.list_auxiliary_states(), arrays, specs, options)
    original = dict(graph.params)
    optimized_before = any(owner_name(node) == backend.name for node in graph.nodes)
    backend.validate(graph, options)
    if (data := options["calibration"]) is not None:
        inputs = variables.inputs_of(symbol, params, options["inputs"])
        unlabelled = [each for each in inputs if not each.endswith("label")]
        data = batches.read(data, graph, source.arguments or unlabelled or inputs, specs)
        options["calibration"] = data

    pipeline = pipelines.pipeline_for(backend, options, as_property, graph, arrays)
    graph = pipeline.run(graph, specs)
    callbacks.drain_if_needed(subgraphs.all_nodes(graph))
    changed = _take_new_params(backend, graph, original, source.device)
    reasons = {node.name: why for node, why in pipeline.reasons.items()}
    did_something = pipeline.regions_made or optimized_before or has_passes(backend)
    refusal = None if did_something else _took_nothing(name, reasons)
    return Optimized(graph, changed, reasons, params, refusal, data, symbol, pipeline.warnings)


def _run_foreign(name: str, source: _Source, given: Mapping[str, Any]) -> Optimized:
    ours = ("freeze", "inputs", "calibration", "samplers")
    options = {key: value for key, value in given.items() if key not in ours}
    symbol, arrays = source.symbol, source.arrays
    result, after = optimize_in_host(symbol, name, arrays, source.device, options)
    changed = {key: array for key, array in after.items() if array is not arrays.get(key)}
    params = set(arrays).difference(given.get("inputs") or arrays)
    same = not changed and runtime.to_json(result) == runtime.to_json(symbol)
    refusal = _took_nothing(name, {}) if same and name not in HOST_BACKENDS else None
    return Optimized(runtime.with_class_of(result, symbol), changed, {}, params, refusal)


def has_passes(backend: Backend) -> bool:
    return type(backend).before is not Backend.before or type(backend).after is not Backend.after


def _took_nothing(backend: str, reasons: Mapping[str, str]) -> str:
    message = f"backend '{backend}' took no node of this model"
    for why, _ in Counter(reasons.values()).most_common(1):
        return f"{message} ('{next(name for name in reasons if reasons[name] == why)}': {why})"
    return message


def _take_new_params(
    backend: Backend, graph: Graph, original: Mapping[str, Any], device: Any
) -> dict[str, Any]:
    """Empties `graph.params`, and gives those that the backend made as NDArrays."""
    values, graph.params, changed = graph.params, {}, {}
    for node in graph.variables:
        if (value := values.pop(node.name, None)) is None or value is original.get(node.name):
            continue
        if value.dtype.name not in native.DTYPES:
            raise TypeError(
                f"the parameter '{node.name}' is {value.dtype}, which MXNet does not have"
            )
        value = np.ascontiguousarray(value, value.dtype.name)  # in this machine's byte order
        array = mx.nd.empty(value.shape, mx.cpu(), value.dtype)
        # An artifact shrinks as it is copied, or the weights would be in memory three times over.
        # An `after` pass may have kept a view of it.
        may_shrink = ARTIFACT in node.attrs and type(backend).after is Backend.after
        while may_shrink and value.nbytes > _CHUNK:
            kept = value.nbytes - _CHUNK
            ctypes.memmove(runtime.data_address(array) + kept, value.ctypes.data + kept, _CHUNK)
            value.resize(kept // value.itemsize, refcheck=False)
        if value.nbytes:
            ctypes.memmove(runtime.data_address(array), value.ctypes.data, value.nbytes)
        changed[node.name] = array.as_in_context(device)
    return changed
