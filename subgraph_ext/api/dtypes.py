"""Arrays in the dtypes that a model computes in."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import mxnet as mx
import numpy as np

from ..host import inference, runtime, signatures
from ..host.gluon import internals
from ..serving.arrays import nearest_in_mxnet
from ..serving.sparse import Csr
from ..signature.arguments import mapped


def as_array(value: Any, keeps_float64: bool = False) -> Any:
    """An NDArray of the kind that Gluon expects."""
    if isinstance(value, (np.ndarray, np.generic)):
        dtype = "float64" if keeps_float64 and _is_double(value) else nearest_in_mxnet(value.dtype)
        value = np.array(value, dtype, copy=False, ndmin=0 if mx.is_np_shape() else 1)
    elif hasattr(value, "tocsr"):
        value = as_csr_ndarray(Csr(value))
    elif not isinstance(value, mx.nd.NDArray):
        raise TypeError(f"a sample input must be an array, not {type(value).__name__}")
    return runtime.to_ndarray(value)


def as_csr_ndarray(matrix: Csr) -> Any:
    if not matrix.count:
        return mx.nd.sparse.zeros("csr", matrix.shape)
    return mx.nd.sparse.csr_matrix(tuple(matrix.checked_parts()), matrix.shape, dtype="float32")


def _is_double(value: Any) -> bool:
    is_real = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind == "f"
    return is_real and value.dtype.itemsize >= 8


def as_arrays(symbol: Any, values: Mapping[str, Any], doubles: Collection[str]) -> dict[str, Any]:
    """NumPy's float64 becomes float32, but in `doubles` and where the graph computes in float64."""
    arrays = {name: as_array(each) for name, each in values.items() if not _is_double(each)}
    wanted = (variable_dtypes(symbol, arrays) or {}) if len(arrays) < len(values) else {}
    doubles = {*doubles, *(name for name, dtype in wanted.items() if dtype == np.float64)}
    return {
        name: arrays[name] if name in arrays else as_array(each, name in doubles)
        for name, each in values.items()
    }


def as_arguments(block: Any, samples: Any) -> list[Any]:
    """A block's samples. NumPy's float64 stays where its graph, or else its weights, are so."""
    dtypes = [each.dtype for each in block.collect_params().values()]
    by_weights, is_double = any(each in ("float64", np.float64) for each in dtypes), []
    if traced := internals.graph_of(block):
        variables, symbol = traced
        saved, declared = signatures.read(symbol), variable_dtypes(symbol, {}) or {}
        declared.update(
            {e.name: e.dtype for e in (saved.inputs if saved else ()) if e.dtype is not None}
        )
        known = [declared.get(each.name) for each in variables]
        is_double = [by_weights if each is None else each == np.float64 for each in known]
    answers = iter(is_double)
    return mapped(lambda each: as_array(each, next(answers, by_weights)), samples)


def variable_dtypes(symbol: Any, arrays: Mapping[str, Any]) -> dict[str, Any] | None:
    """Those that the graph and these arrays decide; None if the arrays contradict the graph."""
    names = symbol.list_arguments()
    given = {name: arrays[name].dtype for name in names if name in arrays}
    try:
        found = inference.infer_dtypes(symbol, given)[0]
    except mx.MXNetError:
        return None
    return {name: dtype for name, dtype in zip(names, found) if dtype is not None}
