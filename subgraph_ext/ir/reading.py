"""Reads a plan back as typed steps (docs/formats.md)."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from . import kinds
from .steps import ALL_CHAINS, FusedOp, Program, Shared, Step
from .writing import FORMAT, Options


class DamagedPlan(ValueError):
    """It is not whole, or a newer release wrote it."""


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedPlan(f"the plan is damaged, or from a newer release: {error!r}") from None


class Plan:
    """The options and inputs are read at once, and the steps when they are first needed.

    With the `payload` of the frozen parameter, the frozen steps have their data.
    """

    def __init__(self, text: str, payload: np.ndarray | None = None) -> None:
        self._payload = payload
        with _reading():
            self._json = json.loads(text)
            if self._json["format"] > FORMAT:
                raise ValueError(f"format {self._json['format']}")
            self.options = Options(**{"winograd": False, "tuned": False, **self._json["options"]})
            self.inputs = [_input(**entry) for entry in self._json.get("inputs", ())]

    @property
    def steps(self) -> list[Step]:
        """In the plan's order, by which the runtime numbers them."""
        return self._read[0]

    def program(self) -> Program:
        return Program(list(self._read[1]))

    def text_with(self, options: Options) -> str:
        """The plan in its own format, with other options."""
        return json.dumps({**self._json, "options": options._asdict()}, separators=(",", ":"))

    @functools.cached_property
    def _read(self) -> tuple[list[Step], list[Step]]:
        steps, known = [], Shared()
        with _reading():
            values = [
                *self.inputs,
                *(self._tensor(**each) for each in self._json.get("tensors", ())),
            ]
            for entry in self._json.get("steps", ()):
                steps.append(step := _step(entry, values))
                values += known.results(step) if step.attrs.results() > 1 else [step]
            return steps, [values[at] for at in self._json["outputs"]]

    def _tensor(
        self,
        offset: int,
        shape: Any = (),
        name: str = "",
        int8: bool = False,
        dtype: str = "float32",
    ) -> Step:
        step = Step(kinds.Frozen(), [], (name,), constant=True, shape=tuple(shape), rank=len(shape))
        step.dtype = "int8" if int8 else dtype
        if self._payload is not None:
            flat = np.frombuffer(self._payload, step.dtype, math.prod(shape), 4 * offset)
            step.data = flat.reshape(shape)
        return step


def _input(name: str, weight: bool = False) -> Step:
    return Step(kinds.Input(), [], (name,), constant=weight, dtype="float32" if weight else None)


def _step(entry: Mapping[str, Any], values: list[Step]) -> Step:
    def value(at: int | None) -> Step | None:
        return None if at is None else values[at]

    def fused(a: Any = 0.0, b: Any = 0.0, operand: int | None = None, **others: Any) -> FusedOp:
        return FusedOp(a=float(a), b=float(b), operand=value(operand), **others)

    kind = _typed(kinds.KINDS[entry["kind"]], entry.get("attrs", {}))
    step = Step(kind, [*map(value, entry.get("inputs", ()))], tuple(entry.get("nodes", ())))
    for chain in ALL_CHAINS:
        if chain in entry:
            setattr(step, chain, tuple(fused(**each) for each in entry[chain]))
    step.infer()
    return step


def _typed(declared: Any, given: Mapping[str, Any]) -> Any:
    """A kind, or a part of one, from its attributes in JSON."""
    types = _field_types(declared)
    return declared(**{key: _attribute(types[key], value) for key, value in given.items()})


@functools.cache
def _field_types(declared: Any) -> dict[str, Any]:
    """The type of each attribute or of its items, where JSON lacks it: float, or a dataclass."""
    types = {}
    for each in fields(declared):
        name = str(each.type).removesuffix(" | None").removeprefix("tuple[").removesuffix(", ...]")
        part = getattr(kinds, name, None)
        types[each.name] = float if name == "float" else part if is_dataclass(part) else None
    return types


def _attribute(declared: Any, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_attribute(declared, item) for item in value)
    if value is None or declared is None:
        return value
    return float(value) if declared is float else _typed(declared, value)
