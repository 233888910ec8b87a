"""The option `calibration`: a user's data in any form, read once and checked against the model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from ...graph import Graph, Ref, Spec
from ...signature.arguments import leaves
from ...sparing import progress
from .. import inference, runtime
from .spool import Spool, SpoolFile


@dataclass(frozen=True)
class Batches:
    """Data that has been read."""

    spools: dict[str, Spool]  # by variable

    def __len__(self) -> int:
        return len(next(iter(self.spools.values())))

    def by_name(self) -> Iterator[dict[str, np.ndarray]]:
        for number in range(len(self)):
            yield {name: spool[number] for name, spool in self.spools.items()}


class FromFile(NamedTuple):
    """A batch, and where an error should say that it came from."""

    batch: Any
    origin: str


def read(data: Any, graph: Graph, arguments: Sequence[str], specs: Mapping[str, Spec]) -> Batches:
    """`arguments` name the arrays of a tuple; the graph need not use them all. `specs` are those
    of the weights, and of the samples if there are any."""
    if isinstance(data, Batches):
        return data
    reader = _Reader(graph, arguments, specs)
    items = _items(data)
    with progress(items, "reading calibration data", "batch") as each:
        spools = SpoolFile().write(map(reader.batch, each))
    if not spools:
        spent = "" if isinstance(items, Sized) else "; an iterator can be read only once"
        raise ValueError(f"the calibration data has no batch{spent}")
    reader.require_variety()
    return Batches(dict(zip([*reader.inputs, *reader.labels], spools)))


def _is_array(value: Any) -> bool:
    return isinstance(value, mx.nd.NDArray) or hasattr(value, "__array__")


def _items(data: Any) -> Iterable[Any]:
    if isinstance(data, mx.io.DataIter):
        data.reset()
        return (_unpadded(batch, getattr(data, "provide_data", None)) for batch in data)
    if _is_array(data) or isinstance(data, (Mapping, mx.io.DataBatch)):
        return [data]
    iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if not iterable or isinstance(data, (str, bytes, os.PathLike)):
        raise TypeError(f"option 'calibration' must be an iterable of batches, not {data!r}")
    return data


class _Described(NamedTuple):
    """A DataBatch's arrays. Their names are only "data" unless somebody chose them."""

    names: list[str]
    arrays: list[Any]


def _unpadded(batch: Any, descriptions: Any = None) -> _Described:
    descriptions = list(batch.provide_data or descriptions or ())
    arrays = list(batch.data or ())
    for index, array in enumerate(arrays if batch.pad else ()):
        layout = getattr(descriptions[index], "layout", None) if descriptions else None
        axis = max((layout or "N").find("N"), 0)
        kept = max(array.shape[axis] - batch.pad, 0)
        arrays[index] = _as_numpy(array).take(range(kept), axis)
    return _Described([each[0] for each in descriptions], arrays)


def _as_numpy(array: Any) -> np.ndarray:
    return array.asnumpy() if isinstance(array, mx.nd.NDArray) else np.asarray(array)


class _Reader:
    """Turns each item into the arrays that the model takes, or says what is wrong with it."""

    def __init__(self, graph: Graph, arguments: Sequence[str], specs: Mapping[str, Spec]) -> None:
        variables = {node.name: node for node in graph.variables}
        self._arguments = list(arguments)
        self.inputs = [name for name in arguments if name in variables]
        others = [name for name in variables if name not in self.inputs]
        # Inference ignores a training head's label, but needs one of the right shape.
        self.labels = [n for n in others if n.endswith("label") and not variables[n].is_param]
        self._weights = {n: specs[n].shape for n in others if n in specs and n not in self.labels}
        inference.annotate(graph, specs)
        self._dtypes = {name: node.dtype or "float32" for name, node in variables.items()}
        self._samples = {name: specs.get(name, Spec()).shape for name in self.inputs}
        self._symbol = runtime.to_symbol(
            graph, [*(Ref(variables[name]) for name in self.labels), *graph.outputs]
        )
        self._fitting: tuple[Any, list[Any]] = None, []  # the last shapes, and their labels'
        self._count = 0
        self._values: dict[str, Any] | None = {}  # of each input, while none has had two

    def batch(self, item: Any) -> list[np.ndarray]:
        title = f"calibration batch {self._count}"
        self._count += 1
        if isinstance(item, FromFile):
            item, title = item.batch, f"{title} ({item.origin})"
        try:
            given = self._named(item)
            arrays = {name: self._converted(name, given[name]) for name in self.inputs}
            labels = self._labels({name: array.shape for name, array in arrays.items()})
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{title}: {error}") from None
        self._watch(arrays)
        return [*arrays.values(), *labels]

    def _named(self, item: Any) -> Mapping[str, Any]:
        item = _unpadded(item) if isinstance(item, mx.io.DataBatch) else item
        if isinstance(item, _Described):
            named = set(self.inputs) <= set(item.names)
            item = dict(zip(item.names, item.arrays)) if named else item.arrays
        if isinstance(item, Mapping):
            if missing := [name for name in self.inputs if name not in item]:
                raise ValueError(
                    f"it lacks the input '{missing[0]}'; it has {list(item)}, and the model's "
                    f"inputs are {self.inputs}"
                )
            return item
        arrays = leaves(item)
        names = self._arguments if len(arrays) >= len(self._arguments) else self.inputs
        if len(arrays) < len(names):
            raise ValueError(
                f"the model's inputs are {names}, and it holds {len(arrays)} arrays. Give each "
                "batch as a tuple or a dict, in a list"
            )
        return dict(zip(names, arrays))

    def _converted(self, name: str, value: Any) -> np.ndarray:
        if not _is_array(value):
            raise TypeError(f"'{name}' must be an array, not {type(value).__name__}")
        values, sample = _as_numpy(value), self._samples[name]
        if values.dtype.kind not in "biuf":
            raise TypeError(f"'{name}' must hold real numbers, not {values.dtype}")
        if not values.size:
            raise ValueError(f"'{name}' is empty: its shape is {values.shape}")
        if sample is not None and values.ndim != len(sample):
            lacking = ". Does it lack the batch axis?" if values.ndim == len(sample) - 1 else ""
            raise ValueError(
                f"'{name}' has shape {values.shape}, and the model takes {len(sample)} "
                f"dimensions, as in {sample}{lacking}"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"'{name}' holds {'NaN' if np.isnan(values).any() else 'infinity'}")
        with np.errstate(all="ignore"):
            result = values.astype(self._dtypes[name], copy=False)
        if not np.all(np.isfinite(result) if result.dtype.kind == "f" else result == values):
            raise ValueError(f"the input '{name}' is {result.dtype}, which cannot hold its values")
        return result

    def _labels(self, shapes: dict[str, tuple[int, ...]]) -> list[np.ndarray]:
        """Asking MXNet for their shapes also shows whether the inputs' shapes fit."""
        if shapes != self._fitting[0]:
            try:
                found = inference.infer_shapes(self._symbol, {**self._weights, **shapes})
            except mx.MXNetError as error:
                sampled = f", whose samples have {self._samples}" * all(self._samples.values())
                raise ValueError(
                    f"the shapes {shapes} do not fit the model{sampled}: "
                    + inference.last_line(error)
                ) from None
            self._fitting = shapes, found
        pairs = zip(self.labels, self._fitting[1])
        return [np.zeros(shape or 1, self._dtypes[name]) for name, shape in pairs]

    def _watch(self, arrays: Mapping[str, np.ndarray]) -> None:
        values = self._values
        if values is not None and any(
            (array != values.setdefault(name, array.flat[0])).any()
            for name, array in arrays.items()
        ):
            self._values = None

    def require_variety(self) -> None:
        """One input may well be constant, as a mask or a first state is."""
        if self._values:
            values = " and ".join(f"'{name}' is {value:g}" for name, value in self._values.items())
            raise ValueError(
                f"the calibration data is constant: {values} throughout every batch. It must be "
                "like the data that the model will be given"
            )
