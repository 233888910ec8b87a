"""Arrays in the dtypes that a model computes in."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import mxnet as mx
import numpy as np

from ..graph import Graph
from ..host import runtime
from ..partition.rewrite import ARTIFACT
from ..serving.arrays import nearest_in_mxnet


def as_array(value: Any) -> Any:
    """An NDArray of the kind that Gluon expects. Lists keep their nesting, and None stays."""
    if isinstance(value, (list, tuple)):
        return [as_array(each) for each in value]
    if isinstance(value, np.ndarray):
        value = value.astype(nearest_in_mxnet(value.dtype), copy=False)
    elif not (value is None or isinstance(value, mx.nd.NDArray)):
        raise TypeError(f"a sample input must be an array, not {type(value).__name__}")
    return value if value is None else runtime.to_ndarray(value)


def widened(graph: Graph, params: dict[str, Any], samples: Mapping[str, Any]) -> dict[str, Any]:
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


def variable_dtypes(symbol: Any, arrays: Mapping[str, Any]) -> dict[str, Any] | None:
    """Those that the graph and these arrays decide; None if the arrays contradict the graph."""
    used = set(symbol.list_arguments())
    given = {
        name: array.dtype
        for name, array in arrays.items()
        if name in used and runtime.dtype_name(array.dtype) != "bfloat16"
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = symbol.infer_type_partial(**given)[0]
    except mx.MXNetError:
        return None
    pairs = zip(symbol.list_arguments(), found or ())
    return {name: dtype for name, dtype in pairs if dtype is not None}
