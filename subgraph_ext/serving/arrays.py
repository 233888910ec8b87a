"""The arrays that callers give: inputs to convert, and outputs to write into."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..native import Type
from ..signature.arguments import is_sparse
from .sparse import Csr

_LARGEST_EXACT_FLOAT = 2**24
_MOST_IN_ALL_SUBSETS = 5


def nearest_in_mxnet(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biuf":
        raise TypeError(f"an array must hold real numbers, not {dtype}")
    if dtype.kind == "f":
        return "float16" if dtype.itemsize == 2 else "float32"  # as mx.nd.array would
    wider = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
    return wider.get(dtype.name, dtype.name)


def as_integers(values: np.ndarray, wanted: np.dtype[Any] | None) -> tuple[str, int] | None:
    """Of integers that an input could keep: their dtype, and how much it needs to. That is 2 if
    float32 would round them, 1 if it has no dtype of its own, and else 0."""
    if (
        is_sparse(values)
        or values.dtype.kind not in "biu"
        or not (wanted is None or wanted == np.float32)
    ):
        return None
    would_round = (
        values.itemsize > 2
        and values.size > 0
        and max(int(values.max()), -int(values.min())) > _LARGEST_EXACT_FLOAT
    )
    return nearest_in_mxnet(values.dtype), 2 if would_round else int(wanted is None)


def integer_choices(inputs: Sequence[tuple[str, int] | None], usual: Sequence[Any]) -> list[Any]:
    """Dtypes for all inputs, of which some stay integers, the best first. One that is added to an
    id must stay an integer with it, and one that is scaled must not."""
    found = {at: each for at, each in enumerate(inputs) if each}
    needs = {at: need for at, (_, need) in found.items()}
    sizes = range(1, len(found) + 1) if len(found) <= _MOST_IN_ALL_SUBSETS else (1, len(found))
    groups = [group for size in sizes for group in itertools.combinations(found, size)]
    groups += [tuple(at for at in found if needs[at] >= least) for least in (1, 2)]
    groups.sort(key=lambda group: [-[needs[at] for at in group].count(each) for each in (2, 1)])
    choices = []
    for group in filter(lambda group: any(needs[at] for at in group), groups):
        own = {at: np.dtype(found[at][0]) for at in group}
        for kept in (own, dict.fromkeys(own, np.result_type(*own.values()))):
            dtypes = (kept.get(at, each) for at, each in enumerate(usual))
            choices.append(
                tuple(np.dtype(nearest_in_mxnet(e)) if e.kind != "f" else e for e in dtypes)
            )
    return list(dict.fromkeys(choices))


def converted(name: str, values: Any, dtype: Any) -> Any:
    """A contiguous array of `dtype`, or a `Csr` of float32. Real numbers may round, but an integer
    must hold exactly."""
    if is_sparse(values):
        if dtype == np.float32:
            return Csr(values)
        values = values.toarray() if hasattr(values, "toarray") else values.asnumpy()
    values = np.asarray(values)
    if values.dtype.kind not in "biufO":
        raise TypeError(f"the input '{name}' must hold real numbers, not {values.dtype}")
    if np.dtype(dtype).kind == "f" or values.dtype == dtype:
        return np.asarray(values, dtype, order="C")
    with np.errstate(invalid="ignore"):
        result = np.asarray(values, dtype, order="C")
    if not np.array_equal(result, values):
        raise ValueError(f"the input '{name}' is {result.dtype}, which cannot hold these values")
    return result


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


def delivered(outputs: list[np.ndarray], out: Any) -> list[np.ndarray]:
    """The outputs, or the caller's arrays with their values."""
    if out is None:
        return outputs
    targets = as_targets(out, [(each.shape, each.dtype) for each in outputs])
    for target, output in zip(targets, outputs):
        np.copyto(target, output)
    return targets
