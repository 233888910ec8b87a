"""The Open Inference Protocol's messages over HTTP, with its binary tensor extension."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from ...serving.arrays import converted
from ..models import Model

HEADER_LENGTH = "Inference-Header-Content-Length"
_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{u}INT{n}": np.dtype(f"{u.lower()}int{n}") for u in ("", "U") for n in (8, 16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class Reply(NamedTuple):
    body: bytes
    content_type: str
    headers: Mapping[str, str] = {}


def metadata(name: str, model: Model) -> dict[str, Any]:
    def tensor(port: Any) -> dict[str, Any]:
        shape = [None] if port.shape is None else port.shape
        sizes = [-1 if size is None else size for size in shape]
        return {"name": port.name, "datatype": _NAMES.get(port.dtype, "FP32"), "shape": sizes}

    inputs, outputs = (list(map(tensor, ports)) for ports in (model.inputs, model.outputs))
    about = {"name": name, "versions": ["1"], "platform": "mxnet"}
    return {**about, "inputs": inputs, "outputs": outputs}


def parse_json(text: memoryview) -> Any:
    try:
        return json.loads(bytes(text))  # unlike orjson, it takes the NaN that Python's clients send
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the body is not JSON: {error}") from None


def to_json(value: Any) -> bytes:
    """JSON has no NaN or infinity, so they become null."""
    return orjson.dumps(value, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)


def numbers(name: str, data: Any) -> np.ndarray:
    """From JSON's nested lists."""
    try:  # as objects, or one long string would make every element as long
        values = np.array(data, object)
        if (
            set(map(type, values.flat)) <= {int, float, bool}
            and (array := np.array(data)).dtype.kind in "biuf"
        ):
            return array
    except (ValueError, RuntimeError):
        pass
    raise ValueError(
        f"the input '{name}' must be numbers of at most 64 bits, in lists of equal lengths"
    )


def _field(entry: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(entry, dict):
        raise ValueError(f"expected a JSON object with '{key}'")
    value = default if entry.get(key) is None else entry[key]
    if not isinstance(value, kind):
        raise ValueError(f"'{key}' is missing, or is not of the type {kind.__name__}")
    return value


class Request:
    def __init__(
        self, name: str, model: Model, body: memoryview, headers: Mapping[str, str]
    ) -> None:
        self._name, self._model = name, model
        length = headers.get(HEADER_LENGTH, str(len(body)))
        if not length.isdecimal() or int(length) > len(body):
            raise ValueError(f"{HEADER_LENGTH} is not a size within the body's {len(body)} bytes")
        message, self._rest = parse_json(body[: int(length)]), body[int(length) :]
        self.arrays: dict[str, np.ndarray] = {}
        for entry in _field(message, "inputs", list):
            if (input_name := _field(entry, "name", str)) in self.arrays:
                raise ValueError(f"the input '{input_name}' is given twice")
            self.arrays[input_name] = self._tensor(input_name, entry)
        if self._rest:
            raise ValueError(f"{len(self._rest)} bytes follow the inputs' binary data")
        del self._rest  # it holds the whole body, of which JSON needs nothing more
        self._id = _field(message, "id", str, "")
        is_binary = _field(
            _field(message, "parameters", dict, {}), "binary_data_output", bool, False
        )
        names = [port.name for port in model.outputs]
        self._wanted: dict[int, bool] = {}
        for entry in _field(message, "outputs", list, []) or [{"name": each} for each in names]:
            if _field(entry, "name", str) not in names:
                raise ValueError(f"the model's outputs are {names}, not '{entry['name']}'")
            parameters = _field(entry, "parameters", dict, {})
            if unknown := {"classification", "shared_memory_region"} & parameters.keys():
                raise ValueError(f"the output parameter '{min(unknown)}' is not supported")
            self._wanted[names.index(entry["name"])] = _field(
                parameters, "binary_data", bool, is_binary
            )

    def _tensor(self, name: str, entry: Any) -> np.ndarray:
        shape, datatype = _field(entry, "shape", list), _field(entry, "datatype", str)
        if len(shape) > 16 or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
            raise ValueError(f"the shape of '{name}' is not a list of sizes")
        if datatype not in _DTYPES:
            raise ValueError(f"the datatype of '{name}' is not one of {', '.join(_DTYPES)}")
        dtype, parameters = _DTYPES[datatype], _field(entry, "parameters", dict, {})
        if "binary_data_size" in parameters:
            size = _field(parameters, "binary_data_size", int)
            if size != math.prod(shape) * dtype.itemsize or size > len(self._rest):
                raise ValueError(
                    f"'{name}' needs {math.prod(shape) * dtype.itemsize} bytes; its "
                    f"binary_data_size is {size}, and the body has {len(self._rest)} left"
                )
            values, self._rest = np.frombuffer(self._rest[:size], dtype), self._rest[size:]
            return (values.view(np.uint8) != 0 if dtype.kind == "b" else values).reshape(shape)
        values = numbers(name, _field(entry, "data", list))
        if values.size != math.prod(shape):
            raise ValueError(f"'{name}' has {values.size} numbers, and the shape {shape}")
        return converted(name, values, dtype).reshape(shape)

    def reply(self, outputs: Sequence[np.ndarray]) -> Reply:
        entries, binary = [], []
        for at, is_binary in self._wanted.items():
            name, array = self._model.outputs[at].name, outputs[at]
            entry = {"name": name, "datatype": _NAMES[array.dtype], "shape": array.shape}
            if is_binary:
                binary.append(array.tobytes())
                entries.append({**entry, "parameters": {"binary_data_size": array.nbytes}})
            else:
                entries.append({**entry, "data": array.ravel()})
        text = to_json(
            {"model_name": self._name, "model_version": "1", "id": self._id, "outputs": entries}
        )
        if not binary:
            return Reply(text, "application/json")
        headers = {HEADER_LENGTH: str(len(text))}
        return Reply(b"".join([text, *binary]), "application/octet-stream", headers)
