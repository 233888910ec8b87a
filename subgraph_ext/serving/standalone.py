"""A saved model that is wholly ours, run by the library alone (lib_src/abi/serving.cc)."""

from __future__ import annotations

import contextlib
import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_int, c_size_t, c_void_p
from itertools import starmap
from typing import Any

import numpy as np

from .. import native
from ..native import Layout, Type, addresses_of, call, type_of
from .arrays import as_targets, converted, own_dtype
from .engine import Contents, NeedsMxnet, Port

_LAYOUTS = ("auto", "nhwc", "blocked")
_SIGNATURES_FOR_WORKERS = 8
_LARGEST_EXACT_FLOAT = 2**24


class UnknownSymbol(ValueError):
    """We cannot read the file, and it shows no sign of ours. MXNet may know better."""


class Standalone:
    def __init__(self, contents: Contents, symbol_path: str, params_path: str) -> None:
        """The params are mapped from their path, if there is one."""
        self._contents = contents._replace(params=b"")
        self.is_nested = contents.is_nested
        self._handle = c_void_p()
        self._run = native.library().sx_saved_run
        self._layouts: dict[tuple[Type, ...], tuple[Layout, Layout]] = {}
        inputs, outputs, regions, is_tuned = self._open(contents, symbol_path, params_path)
        self._counts = inputs, outputs
        self._choose(contents, regions)
        if is_tuned:
            from .. import tuning_file

            tuning_file.load()
        self._set_samples(contents.samples)
        ports = self._ports(with_sizes=False)[0]
        self.input_names = [port.name for port in ports]
        self._sampled = [port.dtype for port in ports]
        _open_models.add(self)

    def _open(self, contents: Contents, symbol_path: str, params_path: str) -> list[int]:
        """The numbers of inputs, outputs and regions, and whether one was tuned."""
        symbol, params = contents.symbol, contents.params or None
        arguments = (
            *(os.fsencode(symbol_path), symbol, c_size_t(len(symbol))),
            os.fsencode(params_path or ("the pickled params" if params else "")),
            *(params, c_size_t(len(contents.params))),
            *_option_codes(contents.options),
        )
        try:
            answer = call("sx_saved_open", *arguments, ctypes.byref(self._handle))
        except RuntimeError as error:
            is_ours = native.NATIVE_OPERATOR.encode() in symbol
            raise (ValueError if is_ours else UnknownSymbol)(str(error)) from None
        if not self._handle:
            raise NeedsMxnet(answer)
        weakref.finalize(self, call, "sx_saved_close", self._handle).atexit = False
        return list(map(int, answer.split()))

    def _choose(self, contents: Contents, regions: int) -> None:
        inputs, outputs = ([port.name for port in ports] for ports in self._ports(with_sizes=False))
        wanted = inputs if contents.inputs is None else contents.inputs
        if sorted(wanted) != sorted(inputs):
            raise NeedsMxnet(f"the model's inputs are {inputs}, not {list(wanted)}")
        if (
            contents.outputs is not None and regions > 1 and len(inputs) > 1
        ):  # some may be left unused
            raise NeedsMxnet("choosing among the outputs of several regions needs MXNet")
        order = [inputs.index(name) for name in wanted]
        chosen = range(len(outputs)) if contents.outputs is None else contents.outputs
        kept = [_position(outputs, each) for each in chosen]
        self._counts = len(order), len(kept)
        call("sx_saved_choose", self._handle, *_integers(order), *_integers(kept))

    def _set_samples(self, samples: Sequence[Type]) -> None:
        layout = Layout(samples)
        try:
            call("sx_saved_samples", self._handle, _without_data(layout), layout.count)
        except RuntimeError as error:
            raise ValueError(f"the samples do not fit the model: {error}") from None

    def _ports(self, with_sizes: bool) -> tuple[list[Port], list[Port]]:
        ports = []
        for index in range(sum(self._counts)):
            answer = call("sx_saved_port", self._handle, c_size_t(index), with_sizes)
            dtype, sizes, name = answer.split("\n", 2)
            shape = tuple(int(size) if size.isdigit() else None for size in sizes.split())
            ports.append(
                Port(
                    name, None if dtype == "?" else np.dtype(dtype), None if "?" in sizes else shape
                )
            )
        return ports[: self._counts[0]], ports[self._counts[0] :]

    def describe(self) -> tuple[list[Port], list[Port]]:
        return self._ports(with_sizes=True)

    def contents(self) -> Contents:
        params = ctypes.create_string_buffer(int(call("sx_saved_params", self._handle, None)))
        call("sx_saved_params", self._handle, params)
        return self._contents._replace(params=params.raw)

    def run_as_given(self, arrays: Sequence[Any], out: Any) -> list[np.ndarray] | None:
        try:
            taken, given = self._layouts[tuple(map(type_of, arrays))]
            sources = addresses_of(arrays)
        except (KeyError, AttributeError, TypeError):
            return None
        return self._launch(taken, sources, given, out)

    def run(self, values: list[Any], out: Any) -> list[np.ndarray]:
        arrays, taken, given = self._prepared(values)
        return self._launch(taken, addresses_of(arrays), given, out)

    def _launch(self, taken: Layout, sources: list[int], given: Layout, out: Any) -> Any:
        outputs = [*starmap(np.empty, given.types)] if out is None else as_targets(out, given.types)
        targets = given.at(addresses_of(outputs))
        if self._run(self._handle, taken.at(sources), taken.count, targets, given.count) is None:
            raise native.failure()
        return outputs

    def _prepared(self, values: list[Any]) -> tuple[list[np.ndarray], Layout, Layout]:
        """Each input takes its sample's dtype. Integers that have none, or that float32 would
        round, stay integers if the model takes them so."""
        usual = [np.float32 if dtype is None else dtype for dtype in self._sampled]
        preferred = [
            own_dtype(value) if dtype is None or _would_round(value, dtype) else dtype
            for value, dtype in zip(values, self._sampled)
        ]
        if preferred != usual:
            with contextlib.suppress(RuntimeError):  # a step wants reals
                return self._converted(
                    values, preferred, remember=any(each is None for each in self._sampled)
                )
        return self._converted(values, usual)

    def _converted(
        self, values: list[Any], dtypes: Sequence[Any], remember: bool = True
    ) -> tuple[list[np.ndarray], Layout, Layout]:
        arrays = list(map(converted, self.input_names, values, dtypes))
        signature = tuple(map(type_of, arrays))
        if (layouts := self._layouts.get(signature)) is None:
            taken = Layout(signature)
            answer = call("sx_saved_types", self._handle, _without_data(taken), taken.count)
            layouts = taken, Layout.parse(answer)
            if len(self._layouts) >= native.MOST_SIGNATURES:
                self._layouts.clear()
            if remember:
                self._layouts[signature] = layouts
        return arrays, *layouts

    def prepare_for_workers(self) -> None:
        """The thread that forks goes on alone, and so may choose other algorithms."""
        recent = [taken for taken, _ in list(self._layouts.values())[-_SIGNATURES_FOR_WORKERS:]]
        for layout in recent or [Layout([])]:
            with contextlib.suppress(RuntimeError):  # the worker's own call will say so
                call("sx_saved_before_fork", self._handle, _without_data(layout), layout.count)


def _option_codes(options: Mapping[str, Any]) -> list[int]:
    """Those of the options that apply to a compiled model; -1 for one that is not given."""
    choices: dict[str, Sequence[Any]] = {
        "threads": range(1025),
        "layout": _LAYOUTS,
        "winograd": (False, True),
    }
    codes = dict.fromkeys(choices, -1)
    for name, value in options.items():
        spellings = list(map(str, choices.get(name, ())))
        if str(value) not in spellings:
            raise NeedsMxnet(
                f"the option {name}={value!r} needs MXNet; without it there are threads "
                f"(0 to 1024), layout ({', '.join(_LAYOUTS)}) and winograd (True or False)"
            )
        codes[name] = spellings.index(str(value))
    return list(codes.values())


def _position(outputs: list[str], wanted: Any) -> int:
    for name in (wanted, f"{wanted}_output"):
        if outputs.count(name) == 1:
            return outputs.index(name)
    if str(wanted).removeprefix("-").isdecimal() and -len(outputs) <= int(wanted) < len(outputs):
        return int(wanted) % len(outputs)
    raise NeedsMxnet(f"the model's outputs are {outputs}, not {wanted!r}")


def _integers(values: list[int]) -> tuple[Any, c_size_t]:
    return (c_int * len(values))(*values), c_size_t(len(values))


def _without_data(layout: Layout) -> bytes | None:
    return layout.at([0] * len(layout.types)) or None


def _would_round(value: Any, dtype: np.dtype[Any]) -> bool:
    if not (isinstance(value, np.ndarray) and value.dtype.kind in "iu" and dtype == np.float32):
        return False
    limit = _LARGEST_EXACT_FLOAT
    return value.itemsize > 2 and value.size > 0 and (value.max() > limit or value.min() < -limit)


def _before_fork() -> None:
    for model in list(_open_models):
        model.prepare_for_workers()


_open_models: weakref.WeakSet[Standalone] = weakref.WeakSet()
os.register_at_fork(before=_before_fork)
