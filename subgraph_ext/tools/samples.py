"""The samples and calibration data that the command line names: shapes, and .npy files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from ..api.dtypes import as_array, variable_dtypes
from ..api.model import Model
from ..host.batches import FromFile
from ..serving.arrays import converted

_SHAPE = re.compile(r"[(\[]?\s*[1-9]\d*(\s*[,xX×]\s*[1-9]\d*)*\s*,?\s*[)\]]?")  # noqa: RUF001


def read_samples(texts: Sequence[str]) -> list[Any]:
    """Arrays in order, or one dict of them by name."""
    random = np.random.default_rng(0)
    pairs = [_split(text) for text in texts]
    names = [name for name, _ in pairs if name]
    if names and len(names) != len(pairs):
        raise ValueError("name all the inputs, or none")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the input '{twice[0]}' is given twice")
    samples = [_sample(value, random) for _, value in pairs]
    return [dict(zip(names, samples))] if names else samples


class CalibrationFiles:
    """Each file is a batch. With several inputs, their files pair up in the order of their names."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._files: dict[str, list[Path]] = {}
        for name, value in map(_split, texts):
            self._files.setdefault(name, []).extend(_files_at(Path(os.path.expanduser(value))))
        if "" in self._files and len(self._files) > 1:
            raise ValueError("name the input of all the calibration files, or of none")
        counts = {name: len(files) for name, files in self._files.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the inputs have different numbers of calibration files: {counts}")

    def __len__(self) -> int:
        return len(next(iter(self._files.values())))

    def __iter__(self) -> Iterator[FromFile]:
        for paths in zip(*self._files.values()):
            arrays = dict(zip(self._files, map(_read, paths)))
            yield FromFile(arrays.get("", arrays), ", ".join(map(str, paths)))


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hidden ones are an archiver's notes, such as ._0.npy.
    files = sorted(path.glob("[!.]*.[nN][pP][yY]"))
    if not files:
        raise ValueError(f"the calibration folder {path} has no .npy file")
    return files


def _split(text: str) -> tuple[str, str]:
    """A path may hold "=" too, as in lr=0.1/x.npy."""
    name, found, value = text.partition("=")
    if not found or os.path.exists(os.path.expanduser(text)):
        return "", text
    names_a_value = _SHAPE.fullmatch(value.strip()) or os.path.exists(os.path.expanduser(value))
    return (name.strip(), value) if names_a_value or os.sep not in name else ("", text)


def _sample(text: str, random: np.random.Generator) -> np.ndarray:
    if _SHAPE.fullmatch(text.strip()):
        return random.random([int(size) for size in re.findall(r"\d+", text)], np.float32)
    if not text.lower().endswith(".npy"):
        raise ValueError(f"an input is a shape such as 1,3,224,224 or a .npy file, not '{text}'")
    return _read(Path(os.path.expanduser(text)))


def _read(path: Path) -> np.ndarray:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    try:
        # Mapped, so that a header which promises more than the file holds allocates nothing.
        values = np.lib.format.open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # NumPy passes on whatever parsing the header raised
        raise ValueError(f"{path} is truncated, or not a .npy file of numbers: {error}") from None
    if values.size == 0:
        raise ValueError(f"{path} is empty: its shape is {values.shape}")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {values.dtype}, not real numbers")
    # A model that does compute in float16 gets it back, exactly, in `fitted`.
    return np.array(values, np.float32 if values.dtype.kind == "f" else None, ndmin=1)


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
