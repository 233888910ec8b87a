"""Runs a wholly compiled model in the calling threads, through the library's C interface."""

from __future__ import annotations

import contextlib
import ctypes
import io
import itertools
import json
import numbers
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from .. import native, signature
from ..native import Type
from .arrays import as_targets
from .c_interface import File, Options, Tensor, Tensors, addresses_of, checked, last_error, library
from .executor import DTypes, NeedsMxnet

_MOST_SHAPES, _SHAPES_FOR_WORKERS = 1024, 8
_LAYOUTS = ("auto", "nhwc", "blocked")
_type_of = operator.attrgetter("shape", "dtype")


class UnknownSymbol(ValueError):
    """We cannot read the file, and it shows no sign of ours. MXNet may know better."""


class NativeExecutor:
    def __init__(
        self,
        name: str,
        symbol: bytes,
        params: Path | bytes | Mapping[str, np.ndarray] | None,
        options: Mapping[str, Any],
    ) -> None:
        self._symbol, self._options = symbol, dict(options)
        self._handle = _open(name, symbol, params, options)
        weakref.finalize(self, library().subgraph_ext_free, self._handle).atexit = False
        self._run: Any = library().subgraph_ext_run
        self._known: dict[tuple[Type, ...], tuple[Tensors, Tensors]] = {}
        self._samples: Tensors | None = None

        inputs = (Tensor * library().subgraph_ext_input_count(self._handle))()
        outputs = (Tensor * library().subgraph_ext_output_count(self._handle))()
        library().subgraph_ext_describe(self._handle, inputs, len(inputs), outputs, len(outputs))
        self.input_names = [each.label for each in inputs]
        self.output_names = [each.label for each in outputs]
        try:
            self._read(json.loads(symbol.decode(errors="replace"), strict=False))
        except (LookupError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"{name} is damaged, or not an MXNet symbol: {error!r}") from None
        _open_models.add(self)

    def _read(self, document: Any) -> None:
        nodes = document["nodes"]
        self.signature = signature.of_nodes(nodes, self.input_names)
        self.has_scalars = bool((document.get("attrs") or {}).get("is_np_shape", [0])[-1])
        plans = [each["attrs"]["plan"] for each in nodes if each["op"] == native.NATIVE_OPERATOR]
        self.regions = len(plans)
        # Parsing a plan takes a millisecond, which most starts can save.
        tuned = (plan for plan in plans if '"tuned":false' not in plan)
        if any(json.loads(plan)["options"].get("tuned") for plan in tuned):
            from .. import tuning_file

            tuning_file.load()

    def draw_from(self, seed: int) -> None:
        """Each call gets the next seed, whichever thread makes it. A forked worker gets others."""
        if not isinstance(seed, numbers.Integral):
            raise TypeError(f"the seed must be an integer, not {seed!r}")
        if seed < 0:
            raise ValueError(f"the seed must not be negative, and is {seed}")
        calls, parent = itertools.count(), os.getpid()

        def run(*arguments: Any) -> int:
            place = next(calls), abs(os.getpid() - parent)
            (own,) = np.random.SeedSequence(seed, spawn_key=place).generate_state(1, "u8")
            return library().subgraph_ext_run_seeded(*arguments, ctypes.c_uint64(own))

        self._run = run

    def run(self, arrays: Sequence[np.ndarray], out: Any) -> list[np.ndarray]:
        types = tuple(map(_type_of, arrays))
        if (known := self._known.get(types)) is None:
            known = Tensors(types), Tensors(self.output_types(types))
            if len(self._known) >= _MOST_SHAPES:
                self._known.clear()
            self._known[types] = known
        taken, given = known
        outputs = [*starmap(np.empty, given.types)] if out is None else as_targets(out, given.types)
        sources, targets = taken.at(addresses_of(arrays)), given.at(addresses_of(outputs))
        if self._run(self._handle, sources, taken.count, targets, given.count):
            raise RuntimeError(last_error())
        return outputs

    def output_types(self, inputs: Sequence[tuple[Any, Any]]) -> list[Type]:
        if any(shape is None for shape, _ in inputs):
            raise ValueError("an input's shape is unknown")
        taken, outputs = Tensors(inputs), (Tensor * len(self.output_names))()
        infer = library().subgraph_ext_infer
        checked(infer(self._handle, taken.at(), taken.count, outputs, len(outputs)))
        return [each.type for each in outputs]

    def dtypes_to_try(self, choices: Sequence[DTypes], usual: DTypes) -> list[DTypes]:
        return [*choices, usual]  # a step refuses the integers that it would not treat as reals

    def prepare(self, samples: Sequence[Type] | None) -> None:
        """Packs the weights for these, or for the file's. A call says what is wrong with them."""
        self._samples = None if samples is None else Tensors(samples)
        self._prepare(self._samples, for_fork=False)

    def prepare_for_workers(self) -> None:
        recent: list[Any] = list(self._known.values())[-_SHAPES_FOR_WORKERS:]
        for taken, _ in recent or [(self._samples, None)]:
            self._prepare(taken, for_fork=True)

    def _prepare(self, taken: Tensors | None, for_fork: bool) -> None:
        inputs, count = (taken.at(), taken.count) if taken else (None, 0)
        library().subgraph_ext_prepare(self._handle, inputs, count, for_fork)

    def state(self) -> dict[str, Any]:
        weights = {}
        for index in range(library().subgraph_ext_weight_count(self._handle)):
            tensor = Tensor()
            checked(library().subgraph_ext_weight(self._handle, index, ctypes.byref(tensor)))
            weights[f"arg:{tensor.label}"] = array = np.empty(*tensor.type)
            tensor.data = array.ctypes.data
            checked(library().subgraph_ext_weight(self._handle, index, ctypes.byref(tensor)))
        np.savez(file := io.BytesIO(), **weights)
        params = file.getvalue()
        return {"symbol": self._symbol, "params": params, "options": self._options, "flags": {}}


def _open(name: str, symbol: bytes, params: Any, options: Mapping[str, Any]) -> ctypes.c_void_p:
    request = Options(File(os.fsencode(name), symbol, len(symbol)), **_option_fields(options))
    if isinstance(params, Mapping):
        request.weights = tensors = (Tensor * len(params))()
        request.weight_count = len(params)
        for index, (key, array) in enumerate(params.items()):
            tensors[index] = Tensor.of(array.shape, array.dtype)
            tensors[index].name, tensors[index].data = key.encode(), array.ctypes.data
    elif isinstance(params, bytes):
        request.params = File(None, params, len(params))
    elif params is not None:
        request.params = File(os.fsencode(params))
    if handle := library().subgraph_ext_open(ctypes.byref(request)):
        return ctypes.c_void_p(handle)
    message = last_error()
    if library().subgraph_ext_needs_mxnet():
        raise NeedsMxnet(message)
    raise (ValueError if native.NATIVE_OPERATOR.encode() in symbol else UnknownSymbol)(message)


def _option_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that apply to a compiled model, as `subgraph_ext_options` has them."""
    codes: dict[str, dict[str, Any]] = {
        "threads": {str(count): count or -1 for count in range(1025)} if options else {},
        "layout": {name: name.encode() for name in _LAYOUTS},
        "winograd": {"True": 1, "False": -1},
    }
    for name, value in options.items():
        if str(value) not in codes.get(name, ()):
            raise NeedsMxnet(
                f"the option {name}={value!r} needs MXNet; without it there are threads "
                f"(0 to 1024), layout ({', '.join(_LAYOUTS)}) and winograd (True or False)"
            )
    return {name: codes[name][str(value)] for name, value in options.items()}


def _before_fork() -> None:
    with contextlib.suppress(RuntimeError):  # another thread is loading; the workers then pack
        for model in list(_open_models):
            model.prepare_for_workers()


_open_models: weakref.WeakSet[NativeExecutor] = weakref.WeakSet()
os.register_at_fork(before=_before_fork)
