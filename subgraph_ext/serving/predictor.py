"""One model, called from many threads."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..native import Type
from .arrays import flattened, nearest_in_mxnet
from .engine import Contents, Engine, NeedsMxnet, Port
from .paths import find_files
from .standalone import Standalone, UnknownSymbol

_BACKEND = "onednn_ext"
_PICKLE_FORMAT = 1
_MAX_SYMBOL_BYTES = 256 << 20  # as in lib_src/saved/symbol.h


class Predictor:
    """A saved, wholly compiled model, as a thread-safe function of NumPy arrays."""

    def __init__(
        self,
        model: Any,
        *samples: Any,
        params: Any = None,
        inputs: Sequence[str] | None = None,
        outputs: str | int | Sequence[str | int] | None = None,
        backend: str = _BACKEND,
        **options: Any,
    ) -> None:
        self._engine = self._open(model, samples, params, inputs, outputs, backend, options)

    def _open(
        self, model: Any, samples: Any, params: Any, inputs: Any, outputs: Any, backend: str,
        options: dict[str, Any],
    ) -> Engine:  # fmt: skip
        if not isinstance(model, (str, os.PathLike)) or isinstance(params, Mapping):
            raise NeedsMxnet("a model or params that are not given by a path need MXNet")
        if backend != _BACKEND:
            raise NeedsMxnet(f"the backend '{backend}' needs MXNet")
        if len(samples) == 1 and isinstance(samples[0], Mapping):
            inputs, samples = list(samples[0]), list(samples[0].values())
        inputs = [inputs] if isinstance(inputs, str) else inputs
        if outputs is not None and not isinstance(outputs, (list, tuple)):
            outputs = [outputs]
        if outputs is not None and not outputs:
            raise ValueError("choose at least one output")
        symbol_file, params_file = find_files(Path(model), params)
        if params_file and not params_file.is_file():
            raise FileNotFoundError(f"there is no params file {params_file}")
        types = list(map(_type_of, flattened(samples)))
        symbol = _read_symbol(symbol_file)
        contents = Contents(
            symbol, b"", inputs and list(inputs), outputs, types, options, {}, False
        )
        return Standalone(contents, str(symbol_file), str(params_file or ""))

    def _restore(self, contents: Contents) -> Engine:
        return Standalone(contents, "the pickled model", "")

    @functools.cached_property
    def _ports(self) -> tuple[list[Port], list[Port]]:
        return self._engine.describe()

    @property
    def inputs(self) -> list[Port]:
        """The `name`, `dtype` and `shape` of each. None stands for a size that can vary."""
        return list(self._ports[0])

    @property
    def outputs(self) -> list[Port]:
        """Like `inputs`."""
        return list(self._ports[1])

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        """Takes inputs in order, by keyword or in one dict, and gives an array, or a list of them.

        `out` is an array for each output to be written into.
        """
        engine = self._engine
        outputs = None if named else engine.run_as_given(arrays, out)
        if outputs is None:
            values = self._in_order(arrays, named)
            outputs = engine.run_as_given(values, out) or engine.run(values, out)
        return outputs[0] if len(outputs) == 1 else outputs

    def _in_order(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = self._engine.input_names
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            named = dict(**arrays[0], **named)
            arrays = []
        values = list(arrays)
        wanted = len(names) - len(named)
        if self._engine.is_nested or len(values) < wanted:  # a file does not record the nesting
            values = _ungrouped(arrays, wanted)
        if named:
            rest = names[len(values) :]
            for name in named.keys() - rest:
                fault = "was given twice" if name in names else "is not one of them"
                raise TypeError(f"the model's inputs are {names}, and '{name}' {fault}")
            for name in rest:
                if name not in named:
                    raise TypeError(f"the model's inputs are {names}, and '{name}' is missing")
            values += [named[name] for name in rest]
        if len(values) != len(names):
            raise TypeError(f"the model's inputs are {names}, and {len(values)} arrays were given")
        return [each.asnumpy() if hasattr(each, "asnumpy") else each for each in values]

    def __getstate__(self) -> dict[str, Any]:
        contents = self._engine.contents()
        samples = [(shape, dtype.name) for shape, dtype in contents.samples]  # for any NumPy
        own = {key: value for key, value in vars(self).items() if key not in ("_engine", "_ports")}
        return {**contents._asdict(), "samples": samples, "format": _PICKLE_FORMAT, "vars": own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(
                f"the pickled predictor has format {state['format']}, newer than this release's "
                f"{_PICKLE_FORMAT}; upgrade subgraph_ext"
            )
        contents = Contents(*(state[name] for name in Contents._fields))
        samples = [(shape, np.dtype(dtype)) for shape, dtype in contents.samples]
        vars(self).update(state["vars"], _engine=self._restore(contents._replace(samples=samples)))


def _ungrouped(arguments: Sequence[Any], wanted: int) -> list[Any]:
    """A list may group inputs, as a block's states are grouped, or be one input's values."""
    values = []
    for argument in arguments:
        leaves = flattened(argument)
        values += leaves if all(hasattr(each, "shape") for each in leaves) else [argument]
    return list(arguments) if len(arguments) == wanted < len(values) else values


def _type_of(sample: Any) -> Type:
    if isinstance(sample, np.ndarray):
        return sample.shape or (1,), np.dtype(nearest_in_mxnet(sample.dtype))
    if not hasattr(sample, "asnumpy"):
        raise TypeError(f"a sample input must be an array, not {type(sample).__name__}")
    return sample.shape or (1,), np.dtype(sample.dtype)


def _read_symbol(path: Path) -> bytes:
    """In UTF-8, however an editor saved it."""
    if (size := path.stat().st_size) > _MAX_SYMBOL_BYTES:
        raise UnknownSymbol(f"{path} has {size} bytes, and the limit is 256 MiB")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), "replace").encode()
