"""One model, called from many threads."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import signature
from ..native import Type
from ..signature import Input, Port, Signature, arguments, sizes
from .arrays import as_integers, converted, delivered, integer_choices, nearest_in_mxnet
from .executor import DTypes, Executor, NeedsMxnet
from .native_executor import NativeExecutor, UnknownSymbol
from .paths import BYTES, find_files

_BACKEND = "onednn_ext"
_PICKLE_FORMAT = 2
_MAX_SYMBOL_BYTES = 256 << 20  # as in lib_src/saved/symbol.h
_MOST_FORMS = 1024
_FLOAT32 = np.dtype(np.float32)

_form_of = operator.attrgetter("__class__", "shape", "dtype", "flags.c_contiguous")


class Predictor:
    """A saved, wholly compiled model, as a thread-safe function of NumPy arrays."""

    __slots__ = (
        *("_executor", "_signature", "_order", "_kept", "_ready", "_working_dtypes", "_seed"),
        *("__dict__", "__weakref__"),
    )

    def __init__(
        self,
        model: Any,
        *samples: Any,
        params: Any = None,
        inputs: Sequence[str] | None = None,
        outputs: str | int | Sequence[str | int] | None = None,
        backend: str = _BACKEND,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        self._open(model, samples, params, inputs, outputs, backend, options)
        self._draw_from(seed)

    def _draw_from(self, seed: int | None) -> None:
        self._seed = seed
        if seed is None:
            return
        if not isinstance(self._executor, NativeExecutor):
            raise ValueError(
                "this model runs in MXNet, so mx.random.seed takes the place of `seed`"
            )
        self._executor.draw_from(seed)

    def _open(
        self, model: Any, samples: Any, params: Any, inputs: Any, outputs: Any, backend: str,
        options: dict[str, Any],
    ) -> None:  # fmt: skip
        if not isinstance(model, (str, os.PathLike, *BYTES)) or isinstance(params, Mapping):
            raise NeedsMxnet("a model or params that are not given as a path or bytes need MXNet")
        if backend != _BACKEND:
            raise NeedsMxnet(f"the backend '{backend}' needs MXNet")
        if len(samples) == 1 and isinstance(samples[0], Mapping):
            inputs, samples = list(samples[0]), list(samples[0].values())
        if outputs is not None and not isinstance(outputs, (list, tuple)):
            outputs = [outputs]
        if outputs is not None and not outputs:
            raise ValueError("choose at least one output")
        executor = NativeExecutor(*_read_files(model, params), options)
        if outputs is not None and executor.regions > 1 and len(executor.input_names) > 1:
            raise NeedsMxnet("choosing among the outputs of several regions needs MXNet")
        chosen = _reordered(executor.signature, [inputs] if isinstance(inputs, str) else inputs)
        if samples := arguments.leaves(samples):
            chosen = _with_samples(chosen, samples, executor)
        self._start(executor, chosen, outputs, has_own_samples=bool(samples))

    def _restore(self, state: Mapping[str, Any]) -> Executor:
        return NativeExecutor(
            "the pickled model", state["symbol"], state["params"] or None, state["options"]
        )

    def _start(
        self, executor: Executor, chosen: Signature, outputs: Any = None, has_own_samples: bool = True
    ) -> None:  # fmt: skip
        self._executor, self._signature = executor, chosen
        self._kept = outputs and [_position(executor.output_names, each) for each in outputs]
        places = {each.name: at for at, each in enumerate(chosen.inputs)}
        self._order = [places[name] for name in executor.input_names]
        if self._order == list(range(len(places))):
            self._order = []
        self._ready: set[Any] = set()  # forms of arguments that need no conversion
        self._working_dtypes: dict[Any, DTypes] = {}
        if isinstance(executor, NativeExecutor):
            types = _sample_types(chosen, executor)
            executor.prepare(types if has_own_samples else None)

    def _described(self) -> Signature:
        """A saved signature has the sizes. Other samples, and older files, have them worked out."""
        known, executor = self._signature, self._executor
        if [each.name for each in known.outputs or ()] != executor.output_names:
            names = [each.name for each in known.used]
            order = [names.index(name) for name in executor.input_names]
            self._signature = sizes.completed(
                known,
                executor.output_names,
                lambda types: executor.output_types([types[at] for at in order]),
            )
        return self._signature

    @property
    def inputs(self) -> list[Port]:
        """The `name`, `dtype` and `shape` of each. None stands for a size that can vary."""
        return [Port(each.name, _dtype(each), each.shape) for each in self._described().inputs]

    @property
    def outputs(self) -> list[Port]:
        """The `name`, `dtype` and `shape` of each, as for `inputs`."""
        ports = list(self._described().outputs or ())
        return [ports[at] for at in self._kept] if self._kept else ports

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        """Takes inputs in order, by keyword or in one dict, and gives an array, or a list of them.

        `out` is an array for each output to be written into.
        """
        try:
            forms = None if named else tuple(map(_form_of, arrays))
        except AttributeError:
            forms = None
        if forms in self._ready:
            outputs = self._run([arrays[at] for at in self._order] if self._order else arrays, out)
        else:
            outputs = self._convert_and_run(arrays, named, forms, out)
        return outputs[0] if len(outputs) == 1 else outputs

    def _run(self, arrays: Sequence[np.ndarray], out: Any) -> list[np.ndarray]:
        if not self._kept:
            return self._executor.run(arrays, out)
        outputs = self._executor.run(arrays, None)
        repeats = len(set(self._kept)) < len(self._kept)
        return delivered([outputs[at].copy() if repeats else outputs[at] for at in self._kept], out)

    def _convert_and_run(
        self, positional: Sequence[Any], named: Mapping[str, Any], forms: Any, out: Any
    ) -> list[np.ndarray]:
        """The one rule: an input takes its dtype in the signature, or else float32. Integers that
        would round, or whose input has no dtype, stay integers if the model is exact in them."""
        executor, known = self._executor, {each.name: each for each in self._signature.inputs}
        given = arguments.by_name(self._signature, positional, named)
        entries = [known[name] for name in executor.input_names]
        values = [arguments.as_numpy(e, given[e.name], executor.has_scalars) for e in entries]
        usual = tuple(map(_dtype, entries))
        integers = tuple(as_integers(value, each.dtype) for value, each in zip(values, entries))
        choices: Iterable[DTypes] = [self._working_dtypes.get(integers, usual)]
        if integers not in self._working_dtypes:
            choices = executor.dtypes_to_try(integer_choices(integers, usual), usual)
        errors: dict[DTypes, Exception] = {}
        for dtypes in choices:
            try:
                arrays = list(map(converted, executor.input_names, values, dtypes))
                outputs = self._run(arrays, out)
            except (RuntimeError, ValueError) as error:
                errors[dtypes] = error
                continue
            self._working_dtypes[integers] = dtypes
            is_typed = all(e.dtype is None or e.dtype == d for e, d in zip(entries, dtypes))
            if forms and is_typed and self._are_as_given(arrays, positional):
                if len(self._ready) >= _MOST_FORMS:
                    self._ready.clear()
                self._ready.add(forms)
            errors.clear()
            return outputs
        try:
            raise errors.get(usual) or next(iter(errors.values()))
        finally:
            errors.clear()  # or the traceback would hold the caller's arrays in a cycle

    def _are_as_given(self, arrays: Sequence[np.ndarray], positional: Sequence[Any]) -> bool:
        if len(positional) != len(self._signature.inputs):
            return False
        given = [positional[at] for at in self._order] if self._order else positional
        return all(map(operator.is_, arrays, given))

    def __getstate__(self) -> dict[str, Any]:
        return {
            **self._executor.state(),
            "format": _PICKLE_FORMAT,
            "signature": self._signature.dumps(),
            "outputs": self._kept,
            "seed": self._seed,
            "vars": dict(vars(self)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(
                f"the pickled predictor has format {state['format']}, newer than this release's "
                f"{_PICKLE_FORMAT}; upgrade subgraph_ext"
            )
        vars(self).update(state["vars"])
        executor = self._restore(state)
        if state["format"] == 1:
            self._start(executor, _signature_of_format_1(state, executor), state["outputs"])
        else:
            self._start(executor, signature.loads(state["signature"]), state["outputs"])
        self._draw_from(state.get("seed"))


def _signature_of_format_1(state: Mapping[str, Any], executor: Executor) -> Signature:
    saved = {each.name: each for each in executor.signature.inputs}
    names = state["inputs"] or list(saved)
    entries = [saved.get(name, Input(name, unused=True)) for name in names]
    for at, (shape, dtype) in enumerate(state["samples"]):
        entries[at] = entries[at]._replace(dtype=np.dtype(dtype), sample=tuple(shape))
    return Signature(entries)


def _dtype(entry: Input) -> np.dtype[Any]:
    return _FLOAT32 if entry.dtype is None else entry.dtype


def _sample_types(known: Signature, executor: Executor) -> list[Type] | None:
    entries = {each.name: each for each in known.inputs}
    types: Any = [(entries[name].sample, _dtype(entries[name])) for name in executor.input_names]
    return None if any(shape is None for shape, _ in types) else types


def _reordered(known: Signature, names: Sequence[str] | None) -> Signature:
    if names is None:
        return known
    for inputs in (known.used, known.inputs):
        if sorted(names) == sorted(entries := {each.name: each for each in inputs}):
            return known._replace(inputs=[entries[name] for name in names])
    raise NeedsMxnet(f"the model's inputs are {list(entries)}, not {list(names)}")


def _with_samples(known: Signature, samples: Sequence[Any], executor: Executor) -> Signature:
    inputs = known.used if len(samples) == len(known.used) else known.inputs
    try:
        if len(samples) != len(inputs):
            raise ValueError(f"it takes {len(inputs)} inputs, not {len(samples)}")
        sampled = [_sampled(*pair, executor.has_scalars) for pair in zip(inputs, samples)]
        result = known._replace(inputs=sampled, outputs=None)
        executor.output_types(_sample_types(result, executor) or ())
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"the samples do not fit the model: {error}") from None
    return result


def _sampled(entry: Input, sample: Any, has_scalars: bool) -> Input:
    if arguments.is_sparse(sample):
        return entry._replace(shape=None, sample=tuple(sample.shape))
    if not (isinstance(sample, (np.ndarray, np.generic)) or hasattr(sample, "asnumpy")):
        raise TypeError(f"a sample input must be an array, not {type(sample).__name__}")
    dtype = np.dtype(sample.dtype)
    if not hasattr(sample, "asnumpy") and (entry.dtype is None or dtype != entry.dtype):
        dtype = np.dtype(nearest_in_mxnet(dtype))
    shape = tuple(sample.shape) if sample.shape or has_scalars else (1,)
    return entry._replace(dtype=dtype, shape=None, sample=shape)


def _position(outputs: list[str], wanted: Any) -> int:
    for name in (wanted, f"{wanted}_output"):
        if outputs.count(name) == 1:
            return outputs.index(name)
    if str(wanted).removeprefix("-").isdecimal() and -len(outputs) <= int(wanted) < len(outputs):
        return int(wanted) % len(outputs)
    raise NeedsMxnet(f"the model's outputs are {outputs}, not {wanted!r}")


def _read_files(model: Any, params: Any) -> tuple[str, bytes, Path | bytes | None]:
    """The symbol's name, its text in UTF-8 however an editor saved it, and the params."""
    if isinstance(params, BYTES):
        params = bytes(params)
    if isinstance(model, BYTES):
        name, text = "the symbol", bytes(model)
    else:
        path, params = find_files(Path(model), params)
        if (size := path.stat().st_size) > _MAX_SYMBOL_BYTES:
            raise UnknownSymbol(f"{path} has {size} bytes, and the limit is 256 MiB")
        name, text = str(path), path.read_bytes()
    if isinstance(params, (str, os.PathLike)) and not (params := Path(params)).is_file():
        raise FileNotFoundError(f"there is no params file {params}")
    return name, text.decode(json.detect_encoding(text), "replace").encode(), params
