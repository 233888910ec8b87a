"""The bodies of SageMaker's /invocations: JSON, CSV, NumPy's files and photographs."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

import numpy as np

from .. import tables
from ..arrays import ArrayFile
from ..csv_reader import CsvReader
from ..models import Model
from .protocol import Reply, numbers, parse_json, to_json

_JSON, _CSV, _NPY, _NPZ = "application/json", "text/csv", "application/x-npy", "application/x-npz"
_PHOTOGRAPHS = ("image/", "application/x-image")


def _media_type(text: str) -> str:
    return text.partition(";")[0].strip().lower()


class Invocation:
    def __init__(
        self, name: str, model: Model, body: memoryview, headers: Mapping[str, str]
    ) -> None:
        self._names = [port.name for port in model.outputs]
        offered = (_JSON, _CSV, _NPZ, *[_NPY] * (len(self._names) == 1))
        accepted = [_media_type(each) for each in (headers.get("Accept") or "*/*").split(",")]
        accepted = [_JSON if each in ("*/*", "application/*") else each for each in accepted]
        if not (possible := [each for each in accepted if each in offered]):
            raise ValueError(f"Accept must allow one of {', '.join(offered)}")
        self._format = possible[0]
        kind = _media_type(headers.get("Content-Type", ""))
        if kind == _JSON:
            self.arrays = _of_json(model, body)
        elif kind == _CSV:
            self.arrays = _of_csv(model, body)
        elif kind == _NPY:
            self.arrays = {model.only_input("a .npy file"): _of_npy(body)}
        elif kind.startswith(_PHOTOGRAPHS):
            self.arrays = {model.inputs[0].name: model.preparation(bytes(body))[None]}
        else:
            known = f"{_JSON}, {_CSV}, {_NPY}, image/jpeg, image/png"
            raise ValueError(f"Content-Type must be one of {known}, not '{kind}'")

    def reply(self, outputs: Sequence[np.ndarray]) -> Reply:
        if self._format == _JSON:
            answer = outputs[0] if len(outputs) == 1 else dict(zip(self._names, outputs))
            return Reply(to_json(answer), _JSON)
        if self._format == _CSV:
            parts = [tables.number_cells(np.atleast_1d(each)) for each in outputs]
            if len(set(map(len, parts))) > 1:
                raise ValueError("the outputs have different numbers of rows, and make no table")
            lines = (",".join(cell for part in row for cell in part) + "\n" for row in zip(*parts))
            return Reply("".join(lines).encode(), _CSV)
        file = io.BytesIO()
        if self._format == _NPY:
            np.save(file, outputs[0])
        else:
            np.savez(file, **dict(zip(self._names, outputs)))
        return Reply(file.getvalue(), self._format)


def _of_json(model: Model, body: memoryview) -> dict[str, np.ndarray]:
    """Nested lists, or an object of them by input. Either may stand under "instances"."""
    data, names = parse_json(body), [each.name for each in model.inputs]
    if isinstance(data, dict) and list(data) in (["instances"], ["inputs"]) and list(data) != names:
        (data,) = data.values()
    if not isinstance(data, dict):
        data = {model.only_input("a list"): data}
    return {name: numbers(name, values) for name, values in data.items()}


def _of_csv(model: Model, body: memoryview) -> dict[str, np.ndarray]:
    lines, rows = io.StringIO(str(body, "utf-8-sig"), newline=""), []
    # SageMaker's tables have no header, but several inputs need their names.
    for row in CsvReader(lines, model.inputs, header=len(model.inputs) > 1):
        if isinstance(row.items, ValueError):
            raise row.items
        rows.append(row.items)
    if not rows:
        raise ValueError("the table has no rows")
    return {name: np.stack([each[name] for each in rows]) for name in rows[0]}


def _of_npy(body: memoryview) -> np.ndarray:
    file = ArrayFile(io.BytesIO(body))
    if file.dtype.kind not in "biuf":
        raise ValueError(f"it holds {file.dtype}, not real numbers")
    return file.view(body[file.start :], file.shape)
