"""The arrays that callers give: inputs to convert, and outputs to write into."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..native import Type


def nearest_in_mxnet(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biuf":
        raise TypeError(f"an array must hold real numbers, not {dtype}")
    if dtype.kind == "f":
        return "float16" if dtype.itemsize == 2 else "float32"  # as mx.nd.array would
    wider = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
    return wider.get(dtype.name, dtype.name)


def own_dtype(value: Any) -> Any:
    """Integers stay integers, and all else is float32."""
    is_integer = isinstance(value, np.ndarray) and value.dtype.kind in "biu"
    return np.dtype(nearest_in_mxnet(value.dtype)).type if is_integer else np.float32


def converted(name: str, values: Any, dtype: Any) -> np.ndarray:
    """A contiguous array of `dtype`. Real numbers may round, but an integer must hold exactly."""
    values = np.asarray(values)
    if values.dtype.kind not in "biufO":
        raise TypeError(f"the input '{name}' must hold real numbers, not {values.dtype}")
    if np.dtype(dtype).kind == "f" or values.dtype == dtype:
        return np.ascontiguousarray(values, dtype)
    with np.errstate(invalid="ignore"):
        result = np.ascontiguousarray(values, dtype)
    if not np.array_equal(result.reshape(values.shape), values):
        raise ValueError(f"the input '{name}' is {result.dtype}, which cannot hold these values")
    return result


def flattened(value: Any) -> list[Any]:
    """The arrays in a block's arguments."""
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in flattened(each)]
    return [] if value is None else [value]


def as_targets(out: Any, types: Sequence[Type]) -> list[np.ndarray]:
    """The caller's array or arrays, if they can take outputs of these types."""
    targets = list(out) if isinstance(out, (list, tuple)) else [out]
    if len(targets) != len(types):
        raise ValueError(f"the model has {len(types)} outputs, and `out` has {len(targets)} arrays")
    for index, (target, (shape, dtype)) in enumerate(zip(targets, types)):
        if not isinstance(target, np.ndarray):
            raise TypeError(f"`out` must hold NumPy arrays, not {type(target).__name__}")
        if target.shape != shape or target.dtype != dtype:
            raise ValueError(
                f"output {index} is {dtype} of the shape {shape}, and `out` has {target.dtype} of "
                f"the shape {target.shape}"
            )
        if not target.flags.carray:
            raise ValueError(f"output {index} needs a writable, contiguous and aligned array")
        for earlier in range(index):
            if np.may_share_memory(targets[earlier], target):
                raise ValueError(f"outputs {earlier} and {index} overlap")
    return targets
