"""What scoring and serving need to know of a model, beyond calling it."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..serving.paths import find_files
from ..serving.predictor import Predictor
from .photographs import Preparation, preparation_for


def version_of(*paths: Path) -> list[int]:
    """It changes when a file is written or replaced."""
    found = map(os.stat, paths)
    return [number for each in found for number in (each.st_ino, each.st_size, each.st_mtime_ns)]


def version_of_model(path: Path) -> list[int]:
    return version_of(*filter(None, find_files(path, None)))


class Model:
    """`flags` say how a photograph is prepared, where they differ from what the model saved."""

    def __init__(self, predictor: Predictor, flags: Mapping[str, Any]) -> None:
        self.predictor, signature = predictor, predictor._described()
        self.inputs = signature.used
        self._names = [each.name for each in signature.inputs]
        self.outputs = predictor.outputs
        names = [port.name for port in self.outputs]
        if len(set(names)) < len(names):
            self.outputs = [e._replace(name=f"{e.name}_{at}") for at, e in enumerate(self.outputs)]
        self._photographs = {**(signature.photographs or {}), **flags}

    def __call__(self, arrays: Mapping[str, Any]) -> list[np.ndarray]:
        if arrays.keys() == set(self._names):  # inputs in order take the predictor's quick path
            outputs = self.predictor(*map(arrays.get, self._names))
        else:
            outputs = self.predictor(arrays)
        return outputs if isinstance(outputs, list) else [outputs]

    def only_input(self, source: str) -> str:
        if len(self.inputs) != 1:
            names = [each.name for each in self.inputs]
            raise ValueError(f"the model's inputs are {names}, and {source} can fill only one")
        return self.inputs[0].name

    @functools.cached_property
    def preparation(self) -> Preparation:
        name = self.only_input("a photograph")
        return preparation_for(self._photographs, self.inputs[0].sample, lambda x: self({name: x}))

    def made_up_batch(self, items: int | None = None) -> dict[str, np.ndarray] | None:
        """Like the samples, if it has any. The values differ also as indices and as lengths."""
        random, batch = np.random.default_rng(0), {}
        for each in self.inputs:
            if not each.sample:
                return None
            shape = (items or each.sample[0], *each.sample[1:])
            dtype = np.float32 if each.dtype is None else each.dtype
            # Each item has a range of its own, or a whole batch's extremes would go unnoticed.
            share = np.linspace(0, 1, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
            batch[each.name] = random.uniform(1 + share, 2.5 + 1.5 * share, shape).astype(dtype)
        return batch

    def why_items_interact(self, batch: Mapping[str, np.ndarray]) -> str | None:
        """None if each item along the first axis gets the same answer alone as in this batch."""
        count = len(next(iter(batch.values())))
        try:
            joint = self(batch)
            alone = [self({k: v[at : at + 1] for k, v in batch.items()}) for at in range(count)]
        except (ValueError, RuntimeError):
            return "it does not take every size along the first axis of its inputs"
        for port, whole, parts in zip(self.outputs, joint, zip(*alone)):
            if whole.shape[:1] != (count,) or any(p.shape != whole[:1].shape for p in parts):
                return f"the first axis of '{port.name}' is not the batch"
            if not _agree(whole, parts):
                return f"an item's '{port.name}' depends on the other items"
        return None


def _agree(whole: np.ndarray, parts: Sequence[np.ndarray]) -> bool:
    joint, alone = whole.astype(np.float64), np.concatenate(parts).astype(np.float64)
    scale = np.abs(alone[np.isfinite(alone)]).max(initial=0)
    return bool(np.allclose(joint, alone, rtol=0, atol=1e-4 * scale, equal_nan=True))
