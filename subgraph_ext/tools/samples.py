"""The samples and calibration data that the command line names: shapes, and .npy files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..api.dtypes import as_array, variable_dtypes
from ..api.model import Model
from ..host.array_files import SHAPE, read_array, split_name
from ..serving.arrays import converted


def read_samples(texts: Sequence[str]) -> list[Any]:
    """Arrays in order, or one dict of them by name."""
    random = np.random.default_rng(0)
    pairs = [split_name(text) for text in texts]
    names = [name for name, _ in pairs if name]
    if names and len(names) != len(pairs):
        raise ValueError("name all the inputs, or none")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the input '{twice[0]}' is given twice")
    samples = [_sample(value, random) for _, value in pairs]
    return [dict(zip(names, samples))] if names else samples


def _sample(text: str, random: np.random.Generator) -> np.ndarray:
    if SHAPE.fullmatch(text.strip()):
        return random.random([int(size) for size in re.findall(r"\d+", text)], np.float32)
    if not text.lower().endswith(".npy"):
        raise ValueError(f"an input is a shape such as 1,3,224,224 or a .npy file, not '{text}'")
    return read_array(Path(os.path.expanduser(text)))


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
