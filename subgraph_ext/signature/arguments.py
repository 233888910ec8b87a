"""From a call's arguments to one array for each input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import Input, Signature


def leaves(value: Any) -> list[Any]:
    """What nested lists and tuples hold, less None."""
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in leaves(each)]
    return [] if value is None else [value]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [mapped(function, each) for each in value]
    return None if value is None else function(value)


def by_name(
    signature: Signature, arguments: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """They come in order, by keyword or in one dict. Those of unused inputs may be left out."""
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        named = dict(**arguments[0], **named)
        arguments = []
    for inputs in (signature.used, signature.inputs):
        names = [each.name for each in inputs]
        values = _ungrouped(arguments, inputs, len(names) - len(named))
        if len(values) + len(named) == len(names) and set(named) == set(names[len(values) :]):
            return {**dict(zip(names, values)), **named}
    rest = names[len(values) :]
    fault = f"{len(values)} arrays were given"
    for name in rest if named else ():
        if name not in named:
            fault = f"'{name}' is missing"
    for name in named.keys() - rest:
        fault = f"'{name}' " + ("was given twice" if name in names else "is not one of them")
    raise TypeError(f"the model's inputs are {names}, and {fault}")


def _ungrouped(arguments: Sequence[Any], inputs: Sequence[Input], wanted: int) -> list[Any]:
    """A list may group inputs, as a block's states are grouped, or be one input's values."""
    values: list[Any] = []
    for argument in arguments:
        parts = leaves(argument) if _holds_arrays(argument) else [argument]
        if len(parts) == 1 and len(values) < len(inputs) and len(arguments) == wanted:
            sample = inputs[len(values)].sample
            if sample is None or len(sample) != getattr(parts[0], "ndim", None):
                parts = [argument]  # a batch of one
        values += parts
    return list(arguments) if len(arguments) == wanted != len(values) else values


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_holds_arrays, value))
    return value is None or hasattr(value, "shape")


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, or MXNet's in compressed rows."""
    return hasattr(value, "tocsr") or getattr(value, "stype", None) == "csr"


def as_numpy(entry: Input, value: Any, has_scalars: bool) -> Any:
    """In its own dtype. A sparse matrix stays as it is."""
    array = value
    if not is_sparse(value):
        array = value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)
    if array.ndim == 0 and (entry.sample == (1,) or not has_scalars):
        array = array.reshape(1)
    if entry.pinned is not None:
        require_traced(entry.name, array.shape, entry.pinned)
    return array


def require_traced(name: str, shape: Sequence[int], traced: Sequence[int | None]) -> None:
    if len(shape) != len(traced) or any(b not in (a, None) for a, b in zip(shape, traced)):
        raise ValueError(
            f"input '{name}' has the shape {shape}, and this model takes only {tuple(traced)}: "
            "its Python read those sizes when it was traced. Optimize the original block for this "
            "shape (optimize_for takes clear=True), or write it without them"
        )
