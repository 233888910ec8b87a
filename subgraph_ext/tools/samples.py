"""The samples and calibration data that the command line names: shapes, arrays and photographs."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..api.dtypes import as_array, variable_dtypes
from ..api.model import Model, as_model
from ..api.saved import read_symbol
from ..deploy import photographs
from ..host import signatures
from ..host.calibration.array_files import SHAPE, read_batch, split_name
from ..serving.arrays import converted
from ..serving.paths import find_symbol
from ..signature import Signature


class FileReader:
    """Reads a file as a batch. A photograph is prepared as `flags` say, or else as `model` saved."""

    def __init__(
        self,
        model: Path | None,
        flags: Mapping[str, Any],
        inputs: Sequence[str],
        params: Any = None,
    ) -> None:
        self._model, self._flags, self._params = model, flags, params
        shapes = [text for _, text in map(split_name, inputs) if SHAPE.fullmatch(text.strip())]
        self._sample = _sizes(shapes[0]) if shapes else None

    @functools.cached_property
    def _saved(self) -> Signature:
        saved = self._model and signatures.read(read_symbol(find_symbol(self._model)))
        return saved or Signature([])

    @property
    def settings(self) -> dict[str, Any]:
        return {**(self._saved.photographs or {}), **self._flags}

    @functools.cached_property
    def _prepare(self) -> photographs.Preparation:
        sample = self._sample or next((each.sample for each in self._saved.used), None)
        return photographs.preparation_for(self.settings, sample, self._try)

    def _try(self, sample: np.ndarray) -> list[Any]:
        return as_model(self._model, [sample], self._params).graph().outputs if self._model else []

    def __call__(self, path: Path) -> np.ndarray:
        return read_batch(path, lambda: self._prepare)

    def made_up_photograph(self) -> np.ndarray:
        return self._prepare.made_up()


def _sizes(text: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", text)]


def read_samples(texts: Sequence[str], read: Callable[[Path], Any], batch: Any) -> list[Any]:
    """Arrays in order, or one dict of them by name. `batch` is one of calibration data."""
    if batch is not None and not texts:
        return [batch]
    random = np.random.default_rng(0)
    pairs = [split_name(text) for text in texts]
    names = [name for name, _ in pairs if name]
    if names and len(names) != len(pairs):
        raise ValueError("name all the inputs, or none")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the input '{twice[0]}' is given twice")
    known = batch if isinstance(batch, dict) else {pairs[0][0] if pairs else "": batch}
    if not names:
        known = {"": next(iter(known.values())) if len(known) == len(pairs) == 1 else None}
    samples = [_sample(value, read, random, known.get(name)) for name, value in pairs]
    return [dict(zip(names, samples))] if names else samples


def _sample(
    text: str, read: Callable[[Path], Any], random: np.random.Generator, real: Any
) -> np.ndarray:
    """Random values may lie outside calibrated ranges, so a shape repeats or crops `real`."""
    if SHAPE.fullmatch(text.strip()):
        shape = _sizes(text)
        if real is None or real.ndim != len(shape):
            return random.random(shape, np.float32)
        return real[np.ix_(*(np.arange(size) % has for size, has in zip(shape, real.shape)))]
    if not text.lower().endswith((".npy", *photographs.SUFFIXES)):
        raise ValueError(
            f"an input is a shape such as 1,3,224,224, a photograph or a .npy file, not '{text}'"
        )
    return read(Path(os.path.expanduser(text)))


def fitted(model: Model) -> Model:
    """With its samples in dtypes that it takes: their own if possible, else what it computes in."""
    values = {name: sample.asnumpy() for name, sample in model.samples.items()}
    if not values or _accepts(model):
        return model
    wanted = variable_dtypes(model.symbol, model.params) or {}
    for real in (np.float32, np.float16):
        samples = {
            name: as_array(converted(name, each, wanted.get(name, _real_if_exact(each, real))))
            for name, each in values.items()
        }
        if _accepts(candidate := replace(model, samples=samples)):
            return candidate
    return model  # its error names the dtypes, or the shapes


def _real_if_exact(values: np.ndarray, real: Any) -> Any:
    with np.errstate(over="ignore"):
        is_exact = values.dtype.kind == "f" or np.array_equal(values.astype(real), values)
    return real if is_exact else values.dtype


def _accepts(model: Model) -> bool:
    if variable_dtypes(model.symbol, model.arrays) is None:
        return False
    if any(np.dtype(each.dtype).kind != "f" for each in model.samples.values()):
        try:
            model.run()  # many operators refuse integers only then
        except mx.MXNetError as error:
            return "type" not in str(error).lower()
    return True
